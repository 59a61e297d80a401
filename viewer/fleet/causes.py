"""The clusters that the fleet page shows, and the marks that it sends."""

from typing import Any

from runreel.errors import RunreelError
from runreel.sinks.rows import Row
from runreel.viewer import filters
from runreel.viewer.filters import Query
from runreel.viewer.fleet.tallies import at_any_time
from runreel.warehouse.analysis import clusters, marks, survey
from runreel.warehouse.reader import Warehouse

_MARK = ("name", "state", "fixed_in")


def shown(warehouse: Warehouse, query: Query) -> Row:
    """The period's clusters as `clusters.find` orders them, with the ignored apart.

    `returned` and `debuts`, the causes that a newest version brought, are whole at any period.
    """
    where, always = filters.where(query), filters.where(at_any_time(query))
    wheres = list(dict.fromkeys((where, always)))
    surveyed = survey.read(warehouse, marks.read(warehouse.lake), wheres)
    found = clusters.ranked(surveyed[0])
    heeded = [row for row in found if row["state"] != "ignored"]
    listed = heeded[: None if query.get("all") else clusters.IN_VIEW] + found[len(heeded) :]
    listed = clusters.with_samples(warehouse, listed, where)
    news = [row for row in surveyed[-1] if row["new_in"] is not None or row["state"] == "returned"]
    news.sort(key=lambda row: (row["state"] == "ignored", -row["runs"], row["cluster"]))
    news = clusters.with_samples(warehouse, news, always)
    return {
        "count": len(found),
        "clusters": [row for row in listed if row["state"] != "ignored"],
        "debuts": [row for row in news if row["new_in"] is not None],
        "returned": [row for row in news if row["state"] == "returned"],
        "ignored": [row for row in listed if row["state"] == "ignored"],
        "runs": sum(row["runs"] for row in found),
    }


def mark(warehouse: Warehouse, given: Any) -> None:
    """Stores the mark that a page sent. Raises RunreelError for any other JSON."""
    said = dict(given) if isinstance(given, dict) else {}
    cluster = said.pop("cluster", None)
    known = all(name in _MARK and isinstance(text, str | None) for name, text in said.items())
    if not (known and isinstance(cluster, str)):
        raise RunreelError(
            'send application/json: {"cluster": ID}, with text for "name", "state" or "fixed_in"'
        )
    clusters.mark(warehouse, cluster, **said)
