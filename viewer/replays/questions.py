"""What the replays page asks."""

from runreel.viewer.replays import passes
from runreel.viewer.sources import Questions, Sources


def questions(sources: Sources) -> Questions:
    """The page's questions."""
    return {"replays": lambda query: passes.overview(sources.sql, query.get("id"))}
