"""Finds the good runs that are most like a given run."""

import re

from runreel.sinks.rows import Row
from runreel.viewer.filters import WHEN, equals
from runreel.warehouse.reader import Warehouse

_CANDIDATES = 300


def candidates(warehouse: Warehouse, run: Row) -> list[Row]:
    """Good runs of the same agent: those with the same input, then the nearest in time."""
    at = (run["started_at"] or run["stored_at"]).isoformat()
    return warehouse.rows(
        f"""
        SELECT run_id, version, tools, tags, left(input, 4000) AS input FROM runs
        WHERE {equals("service", run["service"])} AND {equals("agent", run["agent"])}
          AND status = 'ok' AND NOT failed AND forked_from IS NULL AND run_id != $1
          AND steps_deleted IS NOT TRUE
        ORDER BY runs.input IS DISTINCT FROM $2,
                 abs(epoch_us({WHEN}) - epoch_us(TIMESTAMPTZ '{at}')), run_id
        LIMIT {_CANDIDATES}
        """,
        [run["run_id"], run["input"]],
    )


def most_alike(run: Row, others: list[Row]) -> list[str]:
    """The others' ids, most alike first: by the input's words, then tools, tags and version."""

    def traits(row: Row) -> list[set[object]]:
        words = re.findall(r"\w+", (row["input"] or "")[:4000].lower())
        return [{*words}, {*(row["tools"] or ())}, {*(row["tags"] or {}).items()}, {row["version"]}]

    own = traits(run)

    def likeness(row: Row) -> float:
        pairs = zip((4, 2, 2, 1), own, traits(row), strict=True)
        return sum(weight * len(a & b) / len(a | b) for weight, a, b in pairs if a or b)

    return [row["run_id"] for row in sorted(others, key=likeness, reverse=True)]
