"""What the page of one run asks and writes."""

from functools import partial
from typing import Any

from cachetools import TTLCache

from runreel.errors import RunreelError
from runreel.sinks.rows import Row
from runreel.viewer import filters, stored
from runreel.viewer.drawing import Drawing, is_brief
from runreel.viewer.filters import Query
from runreel.viewer.run import relatives, replaying, why
from runreel.viewer.sources import Questions, Sources, Writes, given_id

_OPEN_RUN_SECONDS, _REPLAYS = 120, 20
_OF_A_REPLAY = (
    *("replay_id", "replayed_at", "verdict", "agent", "code_version", "fork_run_id"),
    *("assumed", "rebuilt", "failed"),
)


def questions(sources: Sources) -> Questions:
    """The page's questions."""
    opened: TTLCache[str, Drawing] = TTLCache(4, _OPEN_RUN_SECONDS)

    def run(query: Query) -> Row:
        drawing = sources.drawing(query.get("id", ""))
        whole = drawing.whole(background_later=not is_brief(drawing.run))
        whole["replay"] = replaying.offer(drawing.run, sources.settings)
        with sources.reading:
            opened[drawing.run.run_id] = drawing
            whole["why"] = why.finding(sources.by_id, drawing.run.run_id)
        return sources.labels.applied(whole)

    def reopened(query: Query) -> Drawing:
        part = given_id(query.get("id", ""))
        if (drawing := opened.get(part)) is None:
            drawing = opened[part] = stored.drawing(sources.by_id, part)
        return drawing

    def step(query: Query) -> Row:
        with sources.reading:  # a trajectory's requests are rebuilt by one thread at a time
            drawing = reopened(query)
            return drawing.detail(filters.whole_number(query, "step", 1, len(drawing.readings)))

    def parts(query: Query) -> Row:
        with sources.reading:
            drawing = reopened(query)
            first = filters.whole_number(query, "first", 1, len(drawing.readings))
            return {"parts": drawing.parts(first)}

    def ends(query: Query) -> Row:
        with sources.reading:
            return reopened(query).ends()

    def successful_answer(query: Query) -> Row:
        with sources.reading:
            run_id = sources.by_id.resolve(given_id(query.get("id", "")))
            return why.successful_answer(sources.by_id, run_id)

    def related(query: Query) -> Row:
        row = sources.row(query.get("id", ""))
        found = relatives.relatives(sources.sql, row)
        verdicts = sources.replays(row["run_id"])
        latest = [{name: each.get(name) for name in _OF_A_REPLAY} for each in verdicts[:_REPLAYS]]
        return (
            found
            | {kind: sources.listed(found[kind]) for kind in ("turns", "children", "forks")}
            | {"replays": latest, "replay_count": len(verdicts)}
        )

    return {
        "run": run,
        "step": step,
        "parts": parts,
        "ends": ends,
        "successful_answer": successful_answer,
        "relatives": related,
    }


def writes(sources: Sources) -> Writes:
    """The page's writes."""

    def label(given: Any) -> None:
        match given:
            case {"id": str(part), "success": bool(success)}:
                run_id = sources.row(part)["run_id"]  # a part may not stay unique
                return sources.labels.give(partial(sources.row, run_id, "events"), success)
        raise RunreelError('send application/json: {"id": RUN_ID, "success": true or false}')

    return {"label": label}
