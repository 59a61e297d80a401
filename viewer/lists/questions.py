"""What the list of runs asks."""

from runreel.sinks.rows import Row
from runreel.viewer.filters import Query
from runreel.viewer.lists import listing
from runreel.viewer.sources import Questions, Sources


def questions(sources: Sources) -> Questions:
    """The page's questions."""

    def runs(query: Query) -> Row:
        found = listing.page(sources.sql, query)
        return found | {"runs": sources.listed(found.pop("run_ids"))}

    def neighbours(query: Query) -> Row:
        return listing.neighbours(sources.sql, query, sources.row(query.get("id", "")))

    return {
        "runs": runs,
        "neighbours": neighbours,
        "choices": lambda _: listing.choices(sources.sql),
    }
