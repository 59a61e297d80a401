"""Reads the tables: runs by id through the file index, and anything else through SQL."""

import itertools
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any

import pyarrow as pa

from runreel.errors import RunreelError, UnknownRun
from runreel.schemas import codec
from runreel.schemas.events import RunStarted
from runreel.schemas.trajectory import Trajectory
from runreel.settings import Settings
from runreel.sinks import embedded, rows
from runreel.sinks.iceberg.commits import retry_on_conflict
from runreel.sinks.iceberg.file_index import FileIndex
from runreel.sinks.iceberg.lake import Lake
from runreel.sinks.rows import Row
from runreel.sinks.writer import Writer
from runreel.warehouse.packed import Packed
from runreel.warehouse.sql import advice
from runreel.warehouse.sql.repairs import Repair

_RUNS_AT_ONCE = 200
_PACKED = ("run_id", "events", "flag_details", "score", "step_count", "steps_deleted")


class Warehouse:
    """Reads runs and runs SQL, always on the tables as they are now.

    Every method blocks, and raises RunreelError if the storage, the catalog or the query is at
    fault. Not thread-safe: it caches what it learns of the files.
    """

    def __init__(self, settings: Settings, lake: Lake | None = None) -> None:
        self.settings = settings
        self.lake = lake or Lake(settings)
        self.writer = Writer(self.lake, settings)
        self._files = FileIndex()
        # By process: a forked one can neither use its parent's database nor close it.
        self._databases: dict[int, Any] = {}

    def catch_up(self) -> int:
        """With no Kafka, take in what the spool holds. Returns how many runs are new or changed."""
        with self.lake.explained():
            return 0 if self.settings.kafka else embedded.ingest(self.settings, self.writer)

    def query(self, sql: str, parameters: Sequence[Any] = ()) -> tuple[list[str], Iterator[Row]]:
        """The result's column names, and its rows as they are fetched."""
        from runreel.warehouse.sql import database

        def found() -> Iterator[Row]:
            for batch in batches:
                with database.explained():  # such as a date that Python cannot hold
                    rows = batch.to_pylist(maps_as_pydicts="lossy")
                yield from rows

        batches = self.arrow(sql, parameters)
        return batches.schema.names, found()

    def arrow(self, sql: str, parameters: Sequence[Any] = ()) -> pa.RecordBatchReader:
        """The result as it is fetched. No two of its columns have one name."""
        from runreel.warehouse.sql import database

        if (pid := os.getpid()) not in self._databases:
            self._databases[pid] = database.Database(self.lake, self._files)
        cursor, batches = self._databases[pid].execute(sql, parameters)
        columns = _distinct(batches.schema.names)
        schema = pa.schema(map(pa.Field.with_name, batches.schema, columns))

        def fetch() -> Iterator[pa.RecordBatch]:
            with database.explained(), cursor, database.true_cause(cursor, sql, parameters):
                yield from (batch.rename_columns(columns) for batch in batches)

        return pa.RecordBatchReader.from_batches(schema, fetch())

    def rows(self, sql: str, parameters: Sequence[Any] = ()) -> list[Row]:
        """The whole result of the SQL, a dict for each row. `parameters` fill its `?` marks."""
        return list(self.query(sql, parameters)[1])

    def interrupt(self) -> None:
        """Make the plain SELECTs that are under way raise. Any thread may call it."""
        if database := self._databases.get(os.getpid()):
            database.interrupt()

    def cohort(self, where: str, limit: int | None = None) -> list[str]:
        """The ids of the runs that meet a SQL condition on `runs`, in the order they are stored."""
        sql = f"SELECT run_id FROM runs WHERE {condition(where)} ORDER BY run_id LIMIT ?"
        return [row["run_id"] for row in self.query(sql, [limit])[1]]

    @contextmanager
    def advising(self, where: str | None) -> Iterator[None]:
        """A block that uses this condition. If that is why it fails, it raises BadCondition."""
        try:
            yield
        except RunreelError as error:
            raise self.advised(where, error) from error.__cause__

    def advised(self, where: str | None, error: RunreelError) -> RunreelError:
        """A BadCondition that says what to type, if the condition is at fault. Else the error."""
        if where is None or not advice.is_of_the_sql(error):
            return error
        return advice.fault(where, self._columns(), self._count) or error

    def likelier(self, where: str) -> Repair | None:
        """What a condition that finds nothing may have meant, if that finds runs."""
        return advice.likelier(where, self._columns(), self._count)

    def _columns(self) -> pa.Schema:
        return self.arrow("FROM runs LIMIT 0").read_all().schema

    def _count(self, where: str) -> int:
        return int(self.rows(f"SELECT count(*) AS n FROM runs WHERE {condition(where)}")[0]["n"])

    def resolve(self, part: str) -> str:
        """The whole id of the one run whose id contains `part`."""
        if not part.isprintable():
            raise UnknownRun(f"{part!r} is not a run id")
        if self.known([part]):
            return part
        sql = "SELECT run_id FROM runs WHERE contains(run_id, ?) ORDER BY run_id LIMIT 4"
        found = [row["run_id"] for row in self.rows(sql, [part])]
        if not found and self.stored("erased", [part]):
            raise UnknownRun(f"the run {part} was erased")
        if not found:
            raise UnknownRun(f"no run has the id {part!r}; `runreel runs` lists those stored")
        if len(found) > 1:
            raise UnknownRun(f"{part!r} is part of several run ids, among them {', '.join(found)}")
        return str(found[0])

    def known(self, run_ids: Sequence[str]) -> set[str]:
        """Those of these runs that are stored."""
        return set(self.stored("runs", run_ids, ["run_id"]))

    def stored(
        self, name: str, run_ids: Sequence[str], columns: Sequence[str] | None = None
    ) -> dict[str, list[Row]]:
        """These runs' rows in one table, by run id."""

        def read() -> dict[str, list[Row]]:
            table = self.lake.table(name)
            if table is None or not run_ids:
                return {}
            return self._files.rows(table, self._files.holding(table, run_ids), run_ids, columns)

        with self.lake.explained():
            return retry_on_conflict(read)

    def trajectory(self, part: str) -> Trajectory:
        """The one run whose id is or contains `part`. Raises UnknownRun."""
        if part.isprintable():
            with suppress(UnknownRun):  # a whole id is the usual case, and needs no search
                return self.fetch(part).opened()
        return self.fetch(self.resolve(part)).opened()

    def fetch(self, run_id: str) -> Packed:
        """The run with this whole id, not yet decoded. Raises UnknownRun."""
        return next(self.packed([run_id]))

    def trajectories(self, run_ids: Iterable[str]) -> Iterator[Trajectory]:
        """The runs with these whole ids, in that order, read a few hundred at a time."""
        return (run.opened() for run in self.packed(run_ids))

    def packed(self, run_ids: Iterable[str]) -> Iterator[Packed]:
        """As `trajectories`, but not yet decoded. Raises UnknownRun on reaching a wrong id."""
        remaining = iter(run_ids)
        while some := list(itertools.islice(remaining, _RUNS_AT_ONCE)):
            runs = self.stored("runs", some, _PACKED)
            steps = self.stored("steps", list(runs), ["run_id", "event"])
            for run_id in some:
                if run_id not in runs:
                    raise UnknownRun(f"no run has the id {run_id!r}")
                row = runs[run_id][0]
                events = [*row["events"], *(step["event"] for step in steps.get(run_id, ()))]
                if rows.lost_steps(row, steps.get(run_id, ())):
                    events = [_without_steps(event) for event in row["events"]]
                yield Packed(run_id, events, rows.flags_of(row), row.get("score"))


def condition(where: str | None) -> str:
    """The user's own SQL, set apart so that a trailing comment swallows nothing of ours."""
    return "true" if where is None else f"({where}\n)"


def without_forks(where: str) -> str:
    """The condition, narrowed to leave forks out unless it mentions `forked_from`.

    A fork is an experiment and no recording of the fleet, so a cohort must ask for it.
    """
    asked = "forked_from" in where.lower()
    return where if asked else f"{condition(where)} AND forked_from IS NULL"


def _without_steps(encoded: bytes) -> bytes:
    """An event of a run whose steps are gone. Its start says so, for replays and exports alike."""
    event = codec.decode_event(encoded)
    if not isinstance(event, RunStarted):
        return encoded
    return codec.encode_event(replace(event, inexact=rows.STEPS_DELETED["unreplayable"]))


def _distinct(names: Sequence[str]) -> list[str]:
    """The column names, numbered where a join gave two the same, since a row is keyed by name."""
    distinct: list[str] = []
    for name in names:
        candidates = itertools.chain([name], (f"{name}_{n}" for n in itertools.count(1)))
        distinct.append(next(each for each in candidates if each not in distinct))
    return distinct
