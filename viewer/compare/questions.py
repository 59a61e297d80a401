"""What the Compare page asks."""

from runreel.errors import RunreelError, UnknownRun
from runreel.sinks.rows import Row
from runreel.viewer.compare import comparing, replayed, similar
from runreel.viewer.drawing import Drawing
from runreel.viewer.filters import Query
from runreel.viewer.sources import Questions, Sources

_ALTERNATIVES = 5


def questions(sources: Sources) -> Questions:
    """The page's questions."""

    def compare(query: Query) -> Row:
        compared = _compared(sources, query)
        return compared | {k: sources.labels.applied(compared[k]) for k in "ab" if k in compared}

    return {"compare": compare}


def _compared(sources: Sources, query: Query) -> Row:
    def load(run_id: str) -> Drawing | None:
        try:
            found = sources.drawing(run_id)
        except UnknownRun:
            return None
        return found if found.run.run_id == run_id else None

    a, other, alike = sources.drawing(query.get("a", "")), query.get("b") or None, []
    if replay_id := query.get("replay"):
        found = [r for r in sources.replays(a.run.run_id) if r["replay_id"] == replay_id]
        if not found:
            raise RunreelError(f"run {a.run.run_id} is not in the replay {replay_id!r}")
        # With --times a replay has several tries of one run, and `b` names the fork of one.
        replay = next((r for r in found if r.get("fork_run_id") == other), found[0])
        fork_id = replay.get("fork_run_id")
        if fork := load(fork_id) if fork_id and other in (None, fork_id) else None:
            return comparing.with_run(a, fork, load) | {"alike": [], "fork_replay": replay}
        if other in (None, fork_id):
            return replayed.with_replay(a, replay, load)
    if not other:
        run = sources.row(a.run.run_id)
        alike = similar.most_alike(run, similar.candidates(sources.sql, run))[:_ALTERNATIVES]
        if not alike:
            return {"a": a.summary()}
    compared = comparing.with_run(a, sources.drawing(other or alike[0]), load)
    return compared | {"alike": sources.listed(alike)}
