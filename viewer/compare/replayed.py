"""Sets a run beside its replay, from what the replay says that it matched. Pure."""

from collections.abc import Iterator, Mapping
from typing import Any

from runreel.replayer.matching.alignment import in_ranges
from runreel.replayer.reports.rows import STEP_LISTS
from runreel.schemas.trajectory import RecordedStep
from runreel.viewer.compare import differences, rows
from runreel.viewer.compare.rows import Load, Side
from runreel.viewer.drawing import Data, Drawing

Replay = Mapping[str, Any]
"""A row of the table `replays`."""

_SUB_AGENTS = 50
_NESTED = " in the nested agent "
_NEVER_RAN = ("unreplayable", "hung", "crashed")
_FATES = {
    "matched": ("same", "The same call"),
    "tolerated": ("text", "Its request was edited, and it kept the recorded answer"),
    "reordered": ("path", "Called, but after a later step"),
    "skipped": ("path", "Not called"),
    "unreached": ("unknown", "Not reached: the replay had stopped"),
    "spare": ("same", "Not compared: a replay need not make this call"),
    "unknown": ("unknown", "Not known"),
}


def with_replay(a: Drawing, replay: Replay, load: Load = lambda run_id: None) -> Data:
    """A run beside its replay. Each step's row has its `fate` there, and a `note` that says it.

    A sub-agent's rows follow the step that called it, if anything there was not as recorded.
    `unknown` says why the steps' fates are not known, if they are not.
    """
    found: list[Data] = [{"title": "input", "change": "same"}]
    if replay.get("alignment"):
        found += _Aligned(replay, load).rows(a)
        unknown = None
    else:
        found += _without_alignment(a, replay)
        unknown = _why_unknown(replay)
    shown = {name: value for name, value in replay.items() if name != "alignment"}
    return {"a": a.summary(), "replay": shown, "rows": rows.drawn(found), "unknown": unknown}


class _Aligned:
    """Makes the rows of a replay that has its alignment."""

    def __init__(self, replay: Replay, load: Load) -> None:
        self._replay, self._load = replay, load
        self._entries = {entry["run_id"]: entry for entry in replay["alignment"]}
        self._read = 0
        self._is_told = not replay["divergence"]
        """Whether the divergence has its row."""

    def rows(self, run: Drawing) -> list[Data]:
        """Those of the replayed run, with the outcome's last."""
        entry = self._entries.get(run.run.run_id, {})
        found = list(self._steps(run))
        if not self._is_told:  # in a sub-agent that cannot be shown
            found.append(self._divergence())
        outcome = _outcome(entry)
        if entry.get("outcome") == "different":
            new = {name: self._replay[name] for name in ("output", "error")}
            compared = differences.between(*map(differences.of_texts, (rows.outcome_of(run), new)))
            outcome |= compared if rows.differs(compared) else {}
        return [*found, outcome]

    def _steps(self, drawing: Drawing) -> Iterator[Data]:
        run, replay = drawing.run, self._replay
        entry, tools = self._entries.get(run.run_id, {}), rows.outermost(run)
        fates = {number: fate for fate in STEP_LISTS for number in in_ranges(entry.get(fate))}
        is_here = replay["divergence"] and replay["divergence_run_id"] == run.run_id
        after = replay["divergence_after"] if is_here else None
        at = replay["divergence_in_place_of"] if is_here else None
        before = min(
            (n for n in range((after or 0) + 1, len(run.steps) + 1) if n not in tools), default=0
        )
        for step in run.steps:
            number = step.number
            if after is not None and number == before:
                yield self._divergence()
            if number == at:
                yield {"a": Side(drawing, number), "fate": "diverged"} | self._divergence()
            elif number in tools and number not in fates:
                note = f"Inside step {tools[number]}, which does not run in a replay"
                yield _row(drawing, number, "spare") | {"note": note}
            else:
                yield from self._with_sub_agent(
                    _row(drawing, number, fates.get(number, "spare")), step
                )
        if after is not None and not before:
            yield self._divergence()

    def _with_sub_agent(self, row: Data, step: RecordedStep) -> Iterator[Data]:
        entry = self._entries.get(rows.child_of(step) or "")
        if entry is None:
            yield row
            return
        has_stopped_it = entry["run_id"] == self._replay["divergence_run_id"]
        self._read += 1
        child = self._load(entry["run_id"]) if self._read <= _SUB_AGENTS or has_stopped_it else None
        if child is None:
            why = "its run is not stored" if self._read <= _SUB_AGENTS else "there are too many"
            differs = has_stopped_it or entry["outcome"] == "different"
            differs = differs or any(entry[each] for each in ("skipped", "reordered", "tolerated"))
            remark = f"The sub-agent's steps are not shown, since {why}."
            yield row | {"change": "path" if differs else "unknown", "remark": remark}
            return
        yield row | {"remark": "The sub-agent's steps follow."}
        outcome = _outcome(entry) | {"ends": [rows.outcome_of(child), None]}
        yield from rows.inside(step, [*self._steps(child), outcome])

    def _divergence(self) -> Data:
        self._is_told = True
        return {"change": "path", "divergence": self._replay["divergence"]}


def _row(drawing: Drawing, number: int, fate: str) -> Data:
    change, note = _FATES[fate]
    return {"a": Side(drawing, number), "fate": fate, "change": change, "note": note}


def _outcome(entry: Mapping[str, Any]) -> Data:
    if entry.get("outcome") == "different":
        diff = entry["diff"].split("\n") if entry["diff"] else []
        return {"title": "outcome", "change": "text", "diff": diff, "lone": []}
    return {"title": "outcome", "change": entry.get("outcome") or "unknown"}


def _without_alignment(a: Drawing, replay: Replay) -> Iterator[Data]:
    """All that such a row shows is where it diverged, or that it was reproduced."""
    diverged, at = replay["divergence"], _diverged_step(a, replay)
    is_exact = _is_exact(replay)
    for step in a.run.steps:
        if step.number == at:
            yield {"a": Side(a, at), "fate": "diverged", "change": "path", "divergence": diverged}
        elif is_exact:
            yield _row(a, step.number, "matched") | {"note": "No call differed here"}
        else:
            yield _row(a, step.number, "unknown")
    if diverged and at is None:
        yield {"change": "path", "divergence": diverged}
    if is_exact or diverged or replay.get("rebuilt") or replay["verdict"] in _NEVER_RAN:
        yield {"title": "outcome", "change": "same" if is_exact else "unknown"}
    else:
        ends = rows.outcome_of(a), {name: replay[name] for name in ("output", "error")}
        yield {"title": "outcome"} | differences.between(*map(differences.of_texts, ends))


def _diverged_step(a: Drawing, replay: Replay) -> int | None:
    """For a divergence in a sub-agent, the step that called it, if only one step may have."""
    headline = (replay["divergence"] or "").partition("\n")[0]
    if _NESTED in headline:
        name = headline.rpartition(_NESTED)[2]
        callers = [
            step.number
            for step in a.run.steps
            if rows.child_of(step) and name.startswith(tuple(step.name + end for end in "),:"))
        ]
        return callers[0] if len(callers) == 1 else None
    number: int = replay["divergence_step"] or 0
    return number if headline and 0 < number <= len(a.run.steps) else None


def _is_exact(replay: Replay) -> bool:
    is_inexact = any(map(replay.get, ("assumed", "rebuilt", "resampled", "fork_run_id")))
    return replay["verdict"] == "reproduced" and not is_inexact


def _why_unknown(replay: Replay) -> str | None:
    if _is_exact(replay):
        return None
    if replay["verdict"] in _NEVER_RAN:
        return "This replay gave no account of its steps, so which of them it called is not known."
    if replay.get("fork_run_id"):
        return "The fork's own run is not stored, so what it did is not known."
    return (
        "An older runreel stored this replay, without which steps it called. There may be an "
        "earlier difference than is marked. Replay the run again to see it."
    )
