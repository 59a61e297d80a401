"""What the page of one run asks and writes."""

from typing import Any

from cachetools import TTLCache

from runreel.errors import RunreelError
from runreel.sinks.rows import Row
from runreel.viewer import filters, stored
from runreel.viewer.drawing import Drawing
from runreel.viewer.filters import Query
from runreel.viewer.run import relatives
from runreel.viewer.sources import Questions, Sources, Writes, given_id

_OPEN_RUN_SECONDS, _REPLAYS = 120, 20
_OF_A_REPLAY = (
    *("replay_id", "replayed_at", "verdict", "agent", "code_version", "fork_run_id"),
    *("assumed", "rebuilt"),
)


def questions(sources: Sources) -> Questions:
    """The page's questions."""
    opened: TTLCache[str, Drawing] = TTLCache(4, _OPEN_RUN_SECONDS)

    def run(query: Query) -> Row:
        drawing = sources.drawing(query.get("id", ""))
        whole = drawing.whole()
        with sources.reading:
            opened[drawing.run.run_id] = drawing
        return sources.labels.applied(whole)

    def step(query: Query) -> Row:
        part = given_id(query.get("id", ""))
        with sources.reading:  # a trajectory's requests are rebuilt by one thread at a time
            if (drawing := opened.get(part)) is None:
                drawing = opened[part] = stored.drawing(sources.by_id, part)
            return drawing.detail(filters.whole_number(query, "step", 1, len(drawing.readings)))

    def related(query: Query) -> Row:
        row = sources.row(query.get("id", ""))
        found = relatives.relatives(sources.sql, row)
        verdicts = sources.replays(row["run_id"])[:_REPLAYS]
        return (
            found
            | {kind: sources.listed(found[kind]) for kind in ("turns", "children", "forks")}
            | {"replays": [{name: each.get(name) for name in _OF_A_REPLAY} for each in verdicts]}
        )

    return {"run": run, "step": step, "relatives": related}


def writes(sources: Sources) -> Writes:
    """The page's writes."""

    def label(given: Any) -> None:
        match given:
            case {"id": str(run_id), "success": bool(success)}:
                return sources.labels.give(sources.row(run_id, "events"), success)
        raise RunreelError('send application/json: {"id": RUN_ID, "success": true or false}')

    return {"label": label}
