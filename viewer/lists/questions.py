"""What the list of runs asks."""

from runreel.sinks.rows import Row
from runreel.viewer.filters import Query
from runreel.viewer.lists import listing
from runreel.viewer.sources import Questions, Sources
from runreel.warehouse.analysis import marks


def questions(sources: Sources) -> Questions:
    """The page's questions."""

    def runs(query: Query) -> Row:
        own = query.get("where", "").strip() or None
        with sources.sql.advising(own):
            found = listing.page(sources.sql, query)
        if own and not found["count"] and (meant := sources.sql.likelier(own)):
            found["likelier"] = meant.condition
        if cluster := query.get("cluster"):
            mark = marks.read(sources.sql.lake).get(cluster.lower())
            found["cause_name"] = mark and mark.name
        return found | {"runs": sources.listed(found.pop("run_ids"))}

    def neighbours(query: Query) -> Row:
        return listing.neighbours(sources.sql, query, sources.row(query.get("id", "")))

    return {
        "runs": runs,
        "neighbours": neighbours,
        "choices": lambda _: listing.choices(sources.sql),
    }
