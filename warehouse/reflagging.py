"""Applies today's readers, prices and rules to stored runs. Their events do not change."""

from collections.abc import Iterator
from dataclasses import dataclass

from runreel.sinks import merge
from runreel.sinks.rows import Row
from runreel.stream.rules import own
from runreel.warehouse.reader import Warehouse, condition

# A commit rewrites the files that it touches, so it takes as many runs as fit in memory.
_RUNS_A_COMMIT, _STEPS_A_COMMIT = 5_000, 30_000


@dataclass(frozen=True)
class Reflagged:
    """A run whose row changed. With no flag added or removed, a cost or a text did."""

    run_id: str
    added: list[str]
    """Rules that fire now and did not, or whose severity is another."""
    removed: list[str]
    was_failed: bool
    failed: bool


def reflag(
    warehouse: Warehouse, where: str | None, dry_run: bool = False
) -> Iterator[tuple[int, list[Reflagged]]]:
    """After each commit: how many runs it looked at, and those whose rows changed."""
    own.load_all(warehouse.settings)
    sql = f"SELECT run_id, step_count FROM runs WHERE {condition(where)} ORDER BY run_id"
    run_ids: list[str] = []
    steps = 0
    for row in warehouse.query(sql)[1]:
        run_ids.append(row["run_id"])
        steps += row["step_count"]
        if len(run_ids) >= _RUNS_A_COMMIT or steps >= _STEPS_A_COMMIT:
            yield len(run_ids), _commit(warehouse, run_ids, dry_run)
            run_ids, steps = [], 0
    if run_ids:
        yield len(run_ids), _commit(warehouse, run_ids, dry_run)


def _commit(warehouse: Warehouse, run_ids: list[str], dry_run: bool) -> list[Reflagged]:
    changed: list[Reflagged] = []

    def plan(stored: merge.Stored) -> dict[str, merge.Change]:
        changes = merge.rederive(stored, warehouse.settings)
        changed[:] = [
            _diff(stored["runs"][new["run_id"]][0], new) for new in changes["runs"].append
        ]
        return {name: merge.Change() for name in changes} if dry_run else changes

    with warehouse.lake.explained():
        warehouse.writer.change(run_ids, plan)
    return changed


def _diff(old: Row, new: Row) -> Reflagged:
    before, after = ({f["rule"]: f["severity"] for f in row["flag_details"]} for row in (old, new))
    added = [rule for rule in after if before.get(rule) != after[rule]]
    removed = [rule for rule in before if rule not in after]
    return Reflagged(new["run_id"], added, removed, old["failed"], new["failed"])
