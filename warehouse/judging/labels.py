"""Turns a judge's answer into labels, and reads labels back. Pure.

An answer to the question for the label `success` is stored as:

    success                  true or false, unless anyone else gives this label, earlier or later
    success.judge            true or false, whatever anyone else says
    success.judge.reason, success.judge.model, success.judge.question
"""

from runreel.schemas.events import JUDGE_SOURCE, Label, as_text, clean
from runreel.schemas.trajectory import Trajectory
from runreel.warehouse.judging.judges import Answer

_TRUTH = {
    **dict.fromkeys(("true", "1", "1.0"), True),
    **dict.fromkeys(("false", "0", "0.0"), False),
}


def events(
    name: str, answer: Answer, model: str, question: str, at_us: int, id_: str
) -> list[Label]:
    """The labels for an answer. `at_us` orders judges among themselves, and `id_` is unique."""
    source = f"{JUDGE_SOURCE}{at_us:020}:{id_}"
    given = {
        "": answer.answer,
        ".judge": answer.answer,
        ".judge.reason": answer.reason,
        ".judge.model": model,
        ".judge.question": question,
    }
    return [
        Label(source=source, seq=seq, name=clean(name + suffix), value=as_text(value))
        for seq, (suffix, value) in enumerate(given.items())
    ]


def stored_answer(run: Trajectory, name: str, model: str, question: str) -> Answer | None:
    """The run's latest answer for this label, if this model gave it to this question."""
    answer, reason, *asked = (
        run.labels.get(f"{name}.judge{suffix}", "")
        for suffix in ("", ".reason", ".model", ".question")
    )
    if asked != [model, question] or answer not in _TRUTH:
        return None
    return Answer(run.run_id, _TRUTH[answer], reason, reused=True)


def persons_answer(run: Trajectory, name: str) -> bool | None:
    """The label as anyone but a judge gave it. None if they did not, or it is not a yes or no."""
    if f"{name}.judged_by" in run.labels:
        return None
    return _TRUTH.get(run.labels.get(name, "").lower())
