"""Finds runs: a page of a cohort, a run's neighbours and relatives, and good runs like it."""

import re

from runreel.sinks.rows import Row
from runreel.viewer import filters
from runreel.viewer.filters import WHEN, Query, equals, literal
from runreel.warehouse.reader import Warehouse

PAGE = 50
LISTED = (
    *("run_id", "service", "version", "agent", "started_at", "ended_at", "stored_at", "status"),
    *("failed", "flag_details", "signature", "step_count", "cost_usd", "labels", "tags", "input"),
)
_PLACE = f"{{'at': epoch_us({WHEN}), 'id': run_id}}"
_MAX_PAGES, _CHOICES, _RELATIVES, _CANDIDATES = 2000, 200, 200, 300


def page(warehouse: Warehouse, query: Query) -> Row:
    """One page of the filtered runs, newest first, and their counts.

    One scan both counts and picks, since a search has to read every text.
    """
    number = filters.whole_number(query, "page", 1, _MAX_PAGES)
    (found,) = warehouse.rows(f"""
        SELECT count(*) AS count, count(*) FILTER (failed) AS failures,
               max({_PLACE}, {number * PAGE})[{(number - 1) * PAGE + 1}:] AS places
        FROM runs WHERE {filters.where(query)}
    """)
    return {
        "count": found["count"],
        "failures": found["failures"],
        "page": number,
        "page_size": PAGE,
        "run_ids": [place["id"] for place in found["places"] or ()],
        "command": filters.replay_command(query),
    }


def choices(warehouse: Warehouse) -> Row:
    """The commonest values of each filter."""
    rows = warehouse.rows("SELECT service, version, flags, count(*) AS n FROM runs GROUP BY ALL")
    rows.sort(key=lambda row: -row["n"])
    values = {
        "service": [row["service"] for row in rows],
        "version": [row["version"] for row in rows],
        "flag": [flag for row in rows for flag in row["flags"] or ()],
    }
    return {k: sorted([*dict.fromkeys(filter(None, v))][:_CHOICES]) for k, v in values.items()}


def neighbours(warehouse: Warehouse, query: Query, run: Row) -> Row:
    """The runs before and after this one in the list, even if a label has taken it out."""
    at = (run["started_at"] or run["stored_at"]).isoformat()
    here = f"{{'at': epoch_us(TIMESTAMPTZ '{at}'), 'id': {literal(run['run_id'])}}}"
    (found,) = warehouse.rows(f"""
        SELECT (max(place) FILTER (place < {here})).id AS next,
               (min(place) FILTER (place > {here})).id AS previous
        FROM (SELECT {_PLACE} AS place FROM runs WHERE {filters.where(query)})
    """)
    return found


def relatives(warehouse: Warehouse, run: Row) -> Row:
    """The turns of its conversation, its sub-agents and its forks, each oldest first."""
    kinds = {
        "children": equals("parent_run_id", run["run_id"]),
        "forks": equals("forked_from", run["run_id"]),
    }
    if run["conversation_id"] is not None:
        # A sub-agent inherits the conversation, and is no turn of it.
        kinds["turns"] = equals("conversation_id", run["conversation_id"])
    rows = warehouse.rows(f"""
        SELECT run_id, parent_run_id, {", ".join(f"{sql} AS {k}" for k, sql in kinds.items())}
        FROM runs WHERE {" OR ".join(kinds.values())} ORDER BY {WHEN}, run_id LIMIT {_RELATIVES}
    """)
    turns = {row["run_id"] for row in rows if row.get("turns")}
    for row in rows:
        row["turns"] = row.get("turns") and row["parent_run_id"] not in turns
    found = {k: [row["run_id"] for row in rows if row[k]] for k in ("turns", "children", "forks")}
    return found | {"more": len(rows) == _RELATIVES}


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
