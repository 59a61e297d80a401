"""Sets a run beside another, sub-agents included, and says where they differ. Pure."""

from collections import Counter
from collections.abc import Hashable, Iterator

from runreel.replayer.matching.alignment import PLAYED_FROM
from runreel.schemas import deltas, reuse
from runreel.schemas.capture_kinds import is_read
from runreel.schemas.trajectory import RecordedStep, Trajectory
from runreel.viewer.compare import differences, pairing, rows
from runreel.viewer.compare.rows import Load, Side
from runreel.viewer.drawing import Data, Drawing, is_brief

_SUB_AGENTS = 25
"""How many pairs of sub-agents are read that ended alike, and how many that did not."""
_ROUGH = (
    "These runs differ over so many steps that those were paired by what they call, and not by "
    "their values. A missing call may be marked at another call to the same tool."
)
_UNREAD = (
    "These runs are too long to read every request again, so a model's tools and parameters, and "
    "the messages that a prompt repeats, were not compared."
)


def with_run(a: Drawing, b: Drawing, load: Load = lambda run_id: None) -> Data:
    """Two runs side by side, a row for each pair of steps.

    A sub-agent's rows follow the step that called it, if any of them differs. `limits` says
    in sentences what was left undone because the runs are long.
    """
    inputs = differences.of_input(a.run), differences.of_input(b.run)
    found = [{"title": "input"} | differences.between(*inputs)]
    limits: set[str] = set()
    found += _Comparison(a, b, load, Counter(), limits).rows()
    return {"a": a.summary(), "b": b.summary(), "rows": rows.drawn(found), "limits": sorted(limits)}


class _Comparison:
    """Two runs, or two of their sub-agents.

    `read` counts the sub-agents that were read so far, and `limits` gathers those that were met.
    """

    def __init__(
        self, a: Drawing, b: Drawing, load: Load, read: Counter[bool], limits: set[str]
    ) -> None:
        self._limits = limits
        self._a, self._b, self._load, self._read = a, b, load, read
        self._is_brief = is_brief(a.run) and is_brief(b.run)
        forward, backward = _played(a.run, b.run), _played(b.run, a.run)
        self._known = forward or {i: j for j, i in backward.items()}
        self._spare = _spare(a.run, b.run, forward), _spare(b.run, a.run, backward)

    def rows(self) -> list[Data]:
        """Those of the steps, and last the outcome's."""
        a, b = self._a, self._b
        left, right = _traits(a), _traits(b)
        needed = (
            [each for each in traits if each.number not in spare]
            for traits, spare in zip((left, right), self._spare, strict=True)
        )
        pairs, is_rough = pairing.paired(next(needed), next(needed), self._known)
        if is_rough:
            self._limits.add(_ROUGH)
        found: list[Data] = []
        is_first = True
        for i, j in pairing.in_rows(left, right, pairs):
            start = len(found)
            row = {"a": i and Side(a, i), "b": j and Side(b, j), "change": "path"}
            if i and j and left[i - 1].call == right[j - 1].call:
                found += self._of_one_call(row, i, j, is_first)
            elif note := self._spare[0].get(i or 0) or self._spare[1].get(j or 0):
                found.append(row | {"change": "same", "note": note})
            else:
                found.append(row)
            is_first = is_first and not any(map(rows.differs, found[start:]))
        outcomes = differences.of_outcome(a.run), differences.of_outcome(b.run)
        return [*found, {"title": "outcome"} | differences.between(*outcomes)]

    def _of_one_call(self, row: Data, i: int, j: int, is_first: bool) -> Iterator[Data]:
        """`is_first` says that no step before these has differed."""
        steps = self._a.run.steps[i - 1], self._b.run.steps[j - 1]
        # What a prompt adds depends on which lane came first, so equal requests settle it.
        asked = _asked(steps[0]) != _asked(steps[1])
        old = differences.of_step(steps[0], self._a.readings[i - 1], asked, self._is_brief)
        new = differences.of_step(steps[1], self._b.readings[j - 1], asked, self._is_brief)
        if asked and steps[0].kind == "model" and not self._is_brief:
            self._limits.add(_UNREAD)
        if asked and is_first and self._is_brief:  # later prompts repeat what differed before
            prompts = [each for step in steps if (each := differences.whole_prompt(step))]
            for content, prompt in zip((old, new), prompts, strict=True) if prompts[1:] else ():
                content.worded["input"] = prompt
        compared = differences.between(old, new)
        if compared["change"] == "text" and _rules(self._a.run, i) != _rules(self._b.run, j):
            compared["change"] = "path"
        children = [child for step in steps if (child := rows.child_of(step))]
        if len(children) < 2:
            yield row | compared
            return
        inner, note = self._sub_agents(*children, ended_alike=compared["change"] == "same")
        row = row | {"sub_agents": children, "remark": note}
        if not any(map(rows.differs, inner)):
            yield row | compared
            return
        # What it gave comes after its steps, which are the cause.
        inputs = (differences.Content({"input": c.formed.get("input")}, {}) for c in (old, new))
        yield row | differences.between(*inputs)
        yield from rows.inside(steps[0], inner)

    def _sub_agents(self, one: str, other: str, *, ended_alike: bool) -> tuple[list[Data], str]:
        """Their rows, and what to say of those."""
        self._read[ended_alike] += 1
        if self._read[ended_alike] > _SUB_AGENTS:
            return [], "Their steps were not compared here, since there are so many sub-agents."
        a, b = self._load(one), self._load(other)
        if not (a and b):
            return [], "Their steps were not compared, since a sub-agent's run is not stored."
        found = _Comparison(a, b, self._load, self._read, self._limits).rows()
        found[-1]["ends"] = [rows.outcome_of(a), rows.outcome_of(b)]
        if any(map(rows.differs, found)):
            return found, "Their steps differ, and follow below."
        unread = next((r["remark"] for r in found if "not compared" in r.get("remark", "")), None)
        return found, unread or "Their steps do not differ."


def _traits(drawing: Drawing) -> list[pairing.Traits]:
    """A model is known by the tools that it calls, so that a fork on a new model lines up."""
    found = []
    for step, reading in zip(drawing.run.steps, drawing.readings, strict=True):
        is_model = step.kind == "model"
        names = [call.name for call in reading.tool_calls] if is_model else [step.name]
        traits = (step.kind, *names), _asked(step), (reading.output, reading.error)
        found.append(pairing.Traits(step.number, step.event.lane, *map(hash, traits)))
    return found


def _asked(step: RecordedStep) -> Hashable:
    """Equal for equal requests, without rebuilding them. A model may be at any address."""
    event = step.event
    digest = event.delta.digest if event.delta else deltas.digest(step.request or b"")
    return digest, event.http.url if event.http and step.kind != "model" else None


def _rules(run: Trajectory, number: int) -> set[str]:
    return {flag.rule for flag in run.flags.values() if flag.step == number}


def _played(origin: Trajectory, fork: Trajectory) -> dict[int, int]:
    """Map each step of a run that answered its fork to the fork's step. Empty if it is no fork."""
    found: dict[int, int] = {}
    for step in fork.steps if fork.forked_from == origin.run_id else ():
        played = step.event.attributes.get(PLAYED_FROM, "")
        if played.isdecimal() and 0 < int(played) <= len(origin.steps):
            found.setdefault(int(played), step.number)
    return found


def _spare(origin: Trajectory, fork: Trajectory, played: dict[int, int]) -> dict[int, str]:
    """Say, by number, why a fork lacks those of its origin's steps that it had no need of."""
    if fork.forked_from != origin.run_id:
        return {}
    made = {(step.name, _asked(step)) for step in fork.steps}
    spare = {
        step.number: "A read or a set-up, which a fork need not make again"
        for step in origin.steps
        if is_read(step.event) or reuse.is_reusable(step.event)
        if (step.name, _asked(step)) not in made
    }
    # An older release's fork does not say what was played, but no tool ran if it has none inside.
    is_unsaid = not played and not rows.outermost(fork)
    return spare | {
        number: f"Inside step {tool}, which the recording answered whole"
        for number, tool in rows.outermost(origin).items()
        if tool in played or is_unsaid
    }
