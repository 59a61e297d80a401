"""The rows of a comparison, from their first form to the data that the page draws. Pure.

A row has a `change`: `same`, `text` if only values differ, `path` if the course does, or `unknown`.
It has a step for each side, `a` and `b`, or else a `title`. One inside a sub-agent has `within`,
the names of the sub-agents that lead there, and that agent's outcome has its texts in `ends`.
"""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from runreel.replayer.matching.alignment import PLAYED_FROM
from runreel.schemas.trajectory import RecordedStep, Trajectory
from runreel.viewer.drawing import Data, Drawing, clipped

Load = Callable[[str], Drawing | None]
"""Gives a sub-agent's run by its id, or None if it is not stored."""

_TEXT_A_PAGE, _LEAST_TEXT, _MOST_TEXT = 1_000_000, 160, 20_000
_DIFFS = 300


class Side(NamedTuple):
    """A step that is yet to be drawn, since the room for its text depends on the other rows."""

    drawing: Drawing
    number: int


def differs(row: Data) -> bool:
    """Whether the row is known to hold a difference."""
    return row["change"] in ("text", "path")


def drawn(rows: list[Data]) -> list[Data]:
    """The rows with their steps as data. The more rows, the less of each text."""
    limit = min(max(_TEXT_A_PAGE // (2 * len(rows) + 1), _LEAST_TEXT), _MOST_TEXT)
    for row in [row for row in rows if row.get("diff")][_DIFFS:]:
        row |= {"diff": ["There are too many differences to spell this one out."], "lone": []}
    return [
        {key: _step(each, limit) if isinstance(each, Side) else each for key, each in row.items()}
        for row in rows
    ]


def inside(step: RecordedStep, rows: Iterable[Data]) -> Iterator[Data]:
    """Mark rows as those of the sub-agent that this step called."""
    name = clipped(step.name, 200)
    return (row | {"within": [name, *row.get("within", ())]} for row in rows)


def outcome_of(drawing: Drawing) -> Data:
    """A run's output and error, as texts."""
    summary = drawing.summary()
    return {"output": summary["output"], "error": summary["error"]}


def child_of(step: RecordedStep) -> str | None:
    """The id of the run of the sub-agent that a step called, if it did."""
    return step.event.attributes.get("child_run_id")


def outermost(run: Trajectory) -> dict[int, int]:
    """Map the number of each step that was made inside a tool to that of the outermost tool."""
    numbers = {(step.event.source, step.event.seq): step.number for step in run.steps}
    found: dict[int, int] = {}
    for step in run.steps:
        event = step.event
        if above := numbers.get((event.parent_source or event.source, event.parent_seq or -1)):
            found[step.number] = found.get(above, above)
    return found


def _step(side: Side, limit: int) -> Data:
    run, number = side.drawing.run, side.number
    own = {
        "run_id": run.run_id,
        "flags": [vars(flag) for flag in run.flags.values() if flag.step == number],
        "played": bool(run.forked_from) and PLAYED_FROM in run.steps[number - 1].event.attributes,
    }
    return side.drawing.step(number, limit) | {key: value for key, value in own.items() if value}
