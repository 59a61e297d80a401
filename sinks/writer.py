"""Commits merged rows, and the Kafka offsets that they came from, to the tables."""

import datetime as dt
import logging
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import pyarrow as pa
import pyarrow.compute as pc
from pyiceberg.exceptions import CommitFailedException, ValidationException
from pyiceberg.io.pyarrow import _dataframe_to_data_files
from pyiceberg.manifest import DataFile
from pyiceberg.table import Table, Transaction

from runreel.schemas.messages import Assembled
from runreel.sinks import tables
from runreel.sinks.files import Files
from runreel.sinks.lake import Lake
from runreel.sinks.merge import COMMIT_ORDER, Change, Stored, merge
from runreel.sinks.rows import Row

log = logging.getLogger("runreel.sink")
_OFFSET = "runreel.offset."
_ATTEMPTS = 5
Plan = Callable[[Stored], Mapping[str, Change]]


class StaleWriter(Exception):
    """Another writer has moved a partition's offset. Read again from the stored one."""


class _Overtaken(Exception):
    """Another commit touched the same runs or files, so the merge must be done again."""


@dataclass
class Progress:
    """A writer's place in Kafka. Partitions are named by any string."""

    stored: dict[str, dict[str, int]] = field(default_factory=dict)
    """Table -> partition -> the offset that this writer believes the table to hold."""
    reached: dict[str, int] = field(default_factory=dict)
    """Partition -> the offset to store with the next commit."""


class Writer:
    def __init__(self, lake: Lake) -> None:
        self._lake = lake
        self._files = Files()

    def progress(self) -> Progress:
        """What the tables hold now. Reading resumes at the offsets of `runs`, committed last."""
        return Progress({name: _offsets(self._lake.create(name)) for name in COMMIT_ORDER})

    def commit(self, arrived: Sequence[Assembled], progress: Progress | None = None) -> int:
        """On return the runs are stored, each row once. Returns how many runs are new or changed.

        After any exception it is safe to deliver the same again.
        """
        run_ids, settings = {piece.run_id for piece in arrived}, self._lake.settings
        return self.change(run_ids, lambda stored: merge(arrived, stored, settings), progress)

    def change(self, run_ids: Collection[str], plan: Plan, progress: Progress | None = None) -> int:
        """Apply what `plan` makes of these runs' rows. It is asked again if they have changed."""
        for attempt in range(1, _ATTEMPTS + 1):
            try:
                return self._attempt(run_ids, plan, progress or Progress())
            except (_Overtaken, CommitFailedException, ValidationException) as error:
                if attempt == _ATTEMPTS:
                    raise CommitFailedException("other writers keep getting in first") from error
        raise AssertionError

    def append(self, name: str, rows: list[Row]) -> None:
        """For `replays`, whose rows are never merged."""
        self._apply(name, self._lake.create(name), Change(rows), [], {}, lambda _: None)

    def _attempt(self, run_ids: Collection[str], plan: Plan, progress: Progress) -> int:
        # 1. Take one snapshot of each table, and stop if a partition has moved on without us.
        snapshots = {name: self._lake.create(name) for name in COMMIT_ORDER}
        for name, table in snapshots.items():
            _check_offsets(name, table, progress)

        # 2. Read what they hold of these runs. Usually the index says: nothing.
        holding = {name: self._files.holding(snapshots[name], run_ids) for name in COMMIT_ORDER}
        stored = {n: self._files.rows(snapshots[n], holding[n], run_ids) for n in COMMIT_ORDER}

        # 3. Merge.
        changes = plan(stored)

        # 4. Commit table by table, rows and offsets together. If PyIceberg has to retry on a newer
        #    snapshot, what steps 1 and 2 saw must still be true of it.
        for name in COMMIT_ORDER:

            def still_true(table: Table, name: str = name) -> None:
                _check_offsets(name, table, progress)
                if set(self._files.holding(table, run_ids)) != set(holding[name]):
                    raise _Overtaken

            moved = progress.reached.items() - progress.stored.get(name, {}).items()
            if changes[name].append or (name == "runs" and moved):
                change, table = changes[name], snapshots[name]
                replaced = self._files.holding(table, change.replace) if change.replace else []
                self._apply(name, table, change, replaced, progress.reached, still_true)
                progress.stored.setdefault(name, {}).update(progress.reached)
        return len(changes["runs"].append)

    def _apply(
        self,
        name: str,
        table: Table,
        change: Change,
        replaced: list[DataFile],
        offsets: Mapping[str, int],
        on_retry: Callable[[Table], None],
    ) -> None:
        with _GuardedTransaction(table, on_retry) as transaction:
            if offsets:
                transaction.set_properties({_OFFSET + key: str(at) for key, at in offsets.items()})
            if replaced:
                with transaction.update_snapshot().overwrite() as overwrite:
                    for file in replaced:
                        overwrite.delete_data_file(file)
                        kept = self._files.without(table, file, change.replace)
                        for rewritten in self._write(table, kept):
                            overwrite.append_data_file(rewritten)
            # Even an empty append matters: a commit of properties alone is checked against nothing.
            with transaction.update_snapshot().merge_append() as append:
                for file in self._write(table, _to_arrow(name, change.append)):
                    append.append_data_file(file)

    def _write(self, table: Table, rows: pa.Table) -> Iterator[DataFile]:
        """PyIceberg ignores sort orders, so rows are sorted here."""
        if not rows.num_rows:
            return
        order = [(c, "ascending") for c in ("run_id", "number") if c in rows.column_names]
        rows = rows.sort_by(order)
        files = list(_dataframe_to_data_files(table.metadata, rows, table.io))
        by_shard = {file.partition[0]: file for file in files}
        if len(by_shard) == len(files):
            for shard, file in by_shard.items():
                self._files.remember(file, rows["run_id"].filter(pc.equal(rows["shard"], shard)))
        yield from files


class _GuardedTransaction(Transaction):
    """PyIceberg retries any conflicting commit on the newer snapshot, a stale writer's too."""

    def __init__(self, table: Table, on_retry: Callable[[Table], None]) -> None:
        super().__init__(table)
        self._on_retry = on_retry

    def _rebuild_snapshot_updates(self) -> None:
        self._on_retry(self._table)
        super()._rebuild_snapshot_updates()


def _to_arrow(name: str, rows: Collection[Row]) -> pa.Table:
    now = dt.datetime.now(dt.UTC)
    shards = {run_id: tables.shard(run_id) for run_id in {row["run_id"] for row in rows}}
    stamped = [{"stored_at": now, "shard": shards[row["run_id"]]} | row for row in rows]
    return pa.Table.from_pylist(stamped, tables.SCHEMAS[name])


def _offsets(table: Table) -> dict[str, int]:
    """They live in the table's properties, because snapshot summaries expire."""
    return {
        key.removeprefix(_OFFSET): int(value)
        for key, value in table.properties.items()
        if key.startswith(_OFFSET)
    }


def _check_offsets(name: str, table: Table, progress: Progress) -> None:
    actual, expected = _offsets(table), progress.stored.get(name, {})
    for partition in progress.reached:
        if actual.get(partition) != expected.get(partition):
            raise StaleWriter(
                f"{name} is at offset {actual.get(partition)} of {partition}, "
                f"not at {expected.get(partition)}"
            )
