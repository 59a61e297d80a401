"""What the Compare page asks."""

from runreel.errors import RunreelError
from runreel.sinks.rows import Row
from runreel.viewer.compare import comparing, similar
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
    a, other, alike = sources.drawing(query.get("a", "")), query.get("b"), []
    if replay_id := query.get("replay"):
        found = [r for r in sources.replays(a.run.run_id) if r["replay_id"] == replay_id]
        if not found:
            raise RunreelError(f"run {a.run.run_id} is not in the replay {replay_id!r}")
        if not (other := other or found[0].get("fork_run_id")):
            return comparing.with_replay(a, found[0])
    if not other:
        run = sources.row(a.run.run_id)
        alike = similar.most_alike(run, similar.candidates(sources.sql, run))[:_ALTERNATIVES]
        if not alike:
            return {"a": a.summary()}
    compared = comparing.with_run(a, sources.drawing(other or alike[0]))
    return compared | {"alike": sources.listed(alike)}
