"""What the replays page asks."""

from runreel.sinks.rows import Row
from runreel.viewer import filters
from runreel.viewer.filters import Query
from runreel.viewer.replays import passes, proofs
from runreel.viewer.sources import Questions, Sources


def questions(sources: Sources) -> Questions:
    """The page's questions."""

    def replays(query: Query) -> Row:
        return passes.overview(sources.sql, query.get("id")) | {
            "proofs": proofs.latest(sources.sql),
            "command": filters.replay_command({"outcome": "failed"}, sources.settings),
        }

    def proof(query: Query) -> Row:
        found = proofs.one(sources.sql, query.get("id", ""))
        listed = sources.listed([each["run_id"] for each in found["tried"]])
        inputs = {run["run_id"]: run["input"] for run in listed}
        for each in found["tried"]:
            each |= {"input": inputs.get(each["run_id"]), "is_stored": each["run_id"] in inputs}
        return found

    return {"replays": replays, "proof": proof}
