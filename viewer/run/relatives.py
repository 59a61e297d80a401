"""Finds a run's relatives."""

from runreel.sinks.rows import Row
from runreel.viewer.filters import WHEN, equals
from runreel.warehouse.reader import Warehouse

_RELATIVES = 200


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
