"""Replays stored runs, and keeps their verdicts in the `replays` table."""

import datetime as dt
import time
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import Any

from runreel.errors import RunreelError, needs_extra
from runreel.producers import ids
from runreel.replayer.cohorts import engines
from runreel.replayer.forks.borrowing import Lender
from runreel.replayer.plans import Plan
from runreel.replayer.reports.rows import as_row
from runreel.replayer.results import Result
from runreel.schemas.trajectory import IMPORTED
from runreel.sinks.rows import Row
from runreel.warehouse.reader import Warehouse, condition, without_forks

_ROWS_A_COMMIT, _SECONDS_A_COMMIT = 2000, 5.0


@dataclass(frozen=True)
class Cohort:
    """The runs that meet a condition, or else those named."""

    where: str | None = None
    run_ids: Sequence[str] = ()
    limit: int | None = None
    good: int = 0
    """How many good runs of the same agents and versions to replay beside them."""
    title: str | None = None
    """What stands for `where` in the stored text, if that is not fit to read."""

    def __str__(self) -> str:
        chosen = ", ".join(self.run_ids) if self.where is None else self.title or self.where
        extras = {"limit": self.limit, "good": self.good or None}
        return chosen + "".join(f" --{k} {v}" for k, v in extras.items() if v is not None)

    def query(self) -> tuple[str, list[Any]]:
        """Build the SQL, with its parameters, that gives `run_id`, `service` and `agent`.

        The sample of good runs is the same each time.
        """
        named = self.where is None
        where = "run_id IN (SELECT unnest(?))" if named else without_forks(self.where or "")
        sql = f"""
            WITH chosen AS (
                SELECT run_id, service, agent, version FROM runs WHERE {condition(where)}
                ORDER BY run_id LIMIT ?
            )
            SELECT run_id, service, agent FROM chosen UNION ALL (
                SELECT run_id, service, agent FROM runs
                WHERE status = 'ok' AND NOT failed AND forked_from IS NULL
                  AND (unreplayable IS NULL OR list_contains(?, unreplayable))
                  AND run_id NOT IN (SELECT run_id FROM chosen)
                  AND [service, agent, version] IN (SELECT [service, agent, version] FROM chosen)
                ORDER BY hash(run_id) LIMIT ?
            )
        """
        return sql, [
            *([list(self.run_ids)] if named else []),
            self.limit,
            list(IMPORTED),
            self.good,
        ]

    def ids(self, warehouse: Warehouse) -> list[str]:
        """List the runs' ids, the good sample's too, in order."""
        return sorted(row["run_id"] for row in warehouse.rows(*self.query()))


class CohortReplay:
    """One pass over a cohort. Given an earlier one's id, it goes on where that stopped."""

    def __init__(self, warehouse: Warehouse, cohort: Cohort, replay_id: str | None = None) -> None:
        self._warehouse, self._cohort, self._resumed = warehouse, cohort, replay_id is not None
        self.id = replay_id or ids.new_run_id()

    def count_remaining(self) -> dict[str, int]:
        """Count the runs that are left to replay, by service and agent."""
        rows = self._left("concat(service, '/', agent) AS agent, count(*) AS runs", "GROUP BY 1")
        return {row["agent"]: row["runs"] for row in rows}

    def earlier(self) -> Iterator[Row]:
        """Read the verdicts that a resumed replay has stored already."""
        sql = "FROM replays WHERE replay_id = ? ORDER BY run_id"
        return self._warehouse.query(sql, [self.id])[1] if self._resumed else iter(())

    def results(
        self, plan: Plan, engine: engines.Engine, code_version: str | None = None
    ) -> Generator[Result, None, None]:
        """Replay the runs that are left, yielding and storing their verdicts.

        Verdicts that were yielded are stored even if the caller stops early.
        """
        shared = {"replay_id": self.id, "cohort": str(self._cohort)}
        rows: list[Row] = []
        due = time.monotonic() + _SECONDS_A_COMMIT
        try:
            with closing(self._replay(plan, engine)) as results:
                for result in results:
                    own = {
                        "agent": result.agent,
                        "code_version": code_version or result.code_version,
                        "replayed_at": dt.datetime.now(dt.UTC),
                    }
                    rows.append(as_row(result) | shared | own)
                    yield result
                    if len(rows) >= _ROWS_A_COMMIT or time.monotonic() > due:
                        self._store(rows)
                        due = time.monotonic() + _SECONDS_A_COMMIT
        finally:
            self._store(rows)

    def _replay(self, plan: Plan, engine: engines.Engine) -> Generator[Result, None, None]:
        warehouse = self._warehouse
        run_ids = (row["run_id"] for row in self._left("run_id", "ORDER BY run_id"))
        if not engine.ray:
            lender = Lender(lambda: warehouse.packed(self._cohort.ids(warehouse)), warehouse.fetch)
            items = warehouse.packed(run_ids)
            return engines.replay(items, plan, warehouse.fetch, engine, lender.lend)
        with needs_extra("--engine ray"):
            from runreel.replayer.cohorts import on_ray
        return on_ray.replay(warehouse, run_ids, plan, engine)

    def _left(self, columns: str, ending: str) -> Iterator[Row]:
        sql, parameters = self._cohort.query()
        sql = f"SELECT {columns} FROM ({sql})"
        if self._resumed:
            sql += " WHERE run_id NOT IN (SELECT run_id FROM replays WHERE replay_id = ?)"
            parameters.append(self.id)
        return self._warehouse.query(f"{sql} {ending}", parameters)[1]

    def _store(self, rows: list[Row]) -> None:
        # Taken first: after Ctrl-C in mid-commit a verdict may be missing, but is never doubled.
        taken, rows[:] = list(rows), []
        if taken:
            with self._warehouse.lake.explained():
                self._warehouse.writer.append("replays", taken)


def latest(warehouse: Warehouse, cohort: Cohort, agent: str | None, part: str) -> str:
    """Find the id of this cohort's last replay through this agent, among ids containing `part`.

    Raises RunreelError if there is none.
    """
    sql = """
        SELECT replay_id FROM replays
        WHERE cohort = $1 AND contains(replay_id, $2) AND coalesce(agent = $3, $3 IS NULL)
        ORDER BY replayed_at DESC LIMIT 1
    """
    for row in warehouse.rows(sql, [str(cohort), part, agent]):
        return str(row["replay_id"])
    raise RunreelError("there is no earlier replay of this cohort through this agent to resume")
