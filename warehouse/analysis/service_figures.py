"""Measures each service for `runreel cost`: its rate, cost, duration and stored bytes."""

import json
from collections import Counter
from dataclasses import dataclass

from runreel.schemas.events import RunEnded
from runreel.sinks.iceberg.file_index import FileIndex
from runreel.sinks.rows import Row, events_of
from runreel.warehouse.reader import Warehouse, condition

_CLOCK = ("time.", "datetime.", "date.")
_WORLD = "SELECT run_id FROM steps WHERE kind != 'model'"


@dataclass(frozen=True)
class Measured:
    """One service's figures. Cost and seconds are means over the runs that have them."""

    service: str | None
    runs: int
    failures: int
    priced_runs: int
    run_cost: float | None
    run_seconds: float | None
    bytes_per_run: float
    world_failures: int
    """Those that called a tool or a URL, or read a value or the clock."""


def measure(warehouse: Warehouse, where: str | None) -> list[Measured]:
    """The figures of each service, over the runs that meet `where` and are not forks."""
    chosen = f"(FROM runs WHERE forked_from IS NULL AND {condition(where)})"
    # A file mixes services, so its size is shared out by the bytes of the events that it holds.
    rows = warehouse.rows(f"""
        WITH own AS (
            SELECT run_id, list_sum([octet_length(event) FOR event IN events]) AS size FROM runs
        ), stepped AS (
            SELECT run_id, sum(octet_length(event)) AS size, bool_or(kind != 'model') AS world
            FROM steps GROUP BY run_id
        )
        SELECT service, count(*) AS runs, count(*) FILTER (failed) AS failures,
               count(cost_usd) AS priced_runs, avg(cost_usd) AS run_cost,
               avg(epoch(ended_at) - epoch(started_at)) FILTER (ended_at >= started_at) AS seconds,
               avg(own.size) / (SELECT sum(size) FROM own) AS of_runs,
               avg(coalesce(stepped.size, 0)) / (SELECT sum(size) FROM stepped) AS of_steps,
               count(*) FILTER (failed AND world) AS world
        FROM {chosen} JOIN own USING (run_id) LEFT JOIN stepped USING (run_id)
        GROUP BY service ORDER BY service
    """)
    if not rows:
        return []
    # Reads of the clock are not steps: they are noted in a run's last event.
    others = f"SELECT service, events FROM {chosen} WHERE failed AND run_id NOT IN ({_WORLD})"
    clock = Counter(row["service"] for row in warehouse.query(others)[1] if _read_clock(row))
    runs, steps = _stored_bytes(warehouse, "runs"), _stored_bytes(warehouse, "steps")
    return [
        Measured(
            service=row["service"],
            runs=row["runs"],
            failures=row["failures"],
            priced_runs=row["priced_runs"],
            run_cost=row["run_cost"],
            run_seconds=row["seconds"],
            bytes_per_run=runs * (row["of_runs"] or 0) + steps * (row["of_steps"] or 0),
            world_failures=row["world"] + clock[row["service"]],
        )
        for row in rows
    ]


def _stored_bytes(warehouse: Warehouse, name: str) -> int:
    with warehouse.lake.explained():
        table = warehouse.lake.table(name)
        return sum(file.file_size_in_bytes for file in FileIndex().live(table)) if table else 0


def _read_clock(row: Row) -> bool:
    """Whether the agent's own code read the clock. A library's reads are under its own name."""
    notes = next((e.notes for e in events_of(row, ()) if isinstance(e, RunEnded)), None)
    try:
        names = [str(read[2]) for read in json.loads(notes or b"{}").get("reads", ())]
    except (ValueError, LookupError, TypeError, AttributeError):  # from another producer
        return False
    return any(name.startswith(_CLOCK) and name != "time.sleep" for name in names)
