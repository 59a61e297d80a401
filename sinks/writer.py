"""Commits merged rows, and the Kafka offsets that they came from, to the tables.

Theory of operation

Iceberg commits one table at a time, and a run lies in several. Kafka may deliver a message twice,
two sinks may both believe that they own a partition, and maintenance or an erase may commit at any
moment. Even so, each row must be stored once. Four things see to that.

The merge is idempotent. It compares what arrived with what is stored and returns the difference,
so after a crash or a doubt the cure is always the same: read again and merge again.

The tables are committed in a fixed order, `runs` last. A run that can be seen therefore has its
steps. A crash in between leaves steps with no run, and the redelivery adds the rest.

Offsets go into a table's properties in the same commit as its rows, and reading resumes from those
of `runs`. A writer that finds other offsets than it left has been replaced, and stops.

Nothing is locked. A writer reads a snapshot, writes new files, and asks the catalog to make them
current if the table has not moved. If it has, the writer checks that its offsets and its runs'
rows are where it saw them, and that no sweep or erase has fenced it off. If so it offers the same
files again. If not it deletes them and starts from the top.

`Writer._commit_once` is the whole sequence. `iceberg/commits.py` has the retry and the fence, and
`iceberg/position_deletes.py` says how a row is replaced.
"""

import datetime as dt
import math
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import pyarrow as pa

from runreel.settings import RuleSettings
from runreel.sinks import prepared, tables
from runreel.sinks.iceberg import DataFile, Table, commits, datafiles, position_deletes, rewriting
from runreel.sinks.iceberg.file_index import FileIndex, Found, without
from runreel.sinks.iceberg.lake import Lake
from runreel.sinks.merge import COMMIT_ORDER, Change, Stored
from runreel.sinks.rows import Row

_A_SINKS_PATIENCE = 20.0  # seconds of conflicts, after which it tries a smaller batch
_OFFSET = "runreel.offset."
Plan = Callable[[Stored], Mapping[str, Change]]


class StaleWriter(Exception):
    """Another writer has moved a partition's offset. Read again from the stored one."""


@dataclass
class Progress:
    """A writer's place in Kafka. Partitions are named by any string."""

    stored: dict[str, dict[str, int]] = field(default_factory=dict)
    """Table -> partition -> the offset that this writer believes the table to hold."""
    reached: dict[str, int] = field(default_factory=dict)
    """Partition -> the offset to store with the next commit."""


class Writer:
    """Stores runs and labels, each row once. Any number of writers may work at the same time.

    `rules` prices and flags the runs that it merges. Its methods block on the storage and the
    catalog. Not thread-safe: it caches what it learns of the files.
    """

    def __init__(self, lake: Lake, rules: RuleSettings, files: FileIndex | None = None) -> None:
        self.lake, self._rules = lake, rules
        self._files = files or FileIndex()

    def progress(self) -> Progress:
        """What the tables hold now. Reading resumes at the offsets of `runs`, committed last."""
        return Progress({name: _offsets(self.lake.create(name)) for name in COMMIT_ORDER})

    def commit(self, arrived: Sequence[prepared.Arrived], progress: Progress | None = None) -> int:
        """Merge these runs into the tables, and return how many are new or changed.

        On return they are durable, with the offsets in `progress.reached`. After any exception it
        is safe to deliver the same again. Raises StaleWriter if another writer has moved those
        offsets.
        """
        run_ids = {piece.run_id for piece in arrived}
        origins = {run_id for piece in arrived for run_id in piece.origins}
        plan = partial(prepared.changes, arrived, settings=self._rules)
        return self.change(run_ids, plan, progress, origins, prepared.only_labelled(arrived))

    def change(
        self,
        run_ids: Collection[str],
        plan: Plan,
        progress: Progress | None = None,
        related: Collection[str] = (),
        without_steps: Collection[str] = (),
    ) -> int:
        """Apply what `plan` makes of these runs' rows. It is asked again if they have changed.

        It also sees which of them, and of the `related` runs, are erased. It sees no steps of the
        runs in `without_steps`, and must change none.
        """
        place = progress or Progress()
        wanted = {name: set(run_ids) for name in COMMIT_ORDER}
        wanted["steps"].difference_update(without_steps)
        attempt = partial(self._commit_once, wanted, related, plan, place)
        return commits.retry_on_conflict(attempt, _A_SINKS_PATIENCE if progress else math.inf)

    def append(self, name: str, rows: list[Row]) -> None:
        """Add rows to a table whose rows are never merged. Those of erased runs are dropped."""
        now, run_ids, again = dt.datetime.now(dt.UTC), {row["run_id"] for row in rows}, False
        stamped = [{"stored_at": now} | row for row in rows]

        def attempt() -> None:
            nonlocal again
            table = self.lake.create(name)
            commits.refuse_if_unwritable(table, self._files)
            erased = self._erased(run_ids)
            # The attempt that was given up may have landed after all.
            held = self._read(table, run_ids, ["run_id", "stored_at"]) if again else {}
            landed = {(i, row["stored_at"]) for i, found in held.items() for row in found}
            again = True
            wanted = [
                row
                for row in stamped
                if row["run_id"] not in erased and (row["run_id"], row["stored_at"]) not in landed
            ]
            if wanted:
                added = self._files.write(table, _to_arrow(name, wanted))
                commits.commit(table, self._files, commits.Edit(added))

        commits.retry_on_conflict(attempt)

    def _commit_once(
        self,
        wanted: Mapping[str, set[str]],
        related: Collection[str],
        plan: Plan,
        progress: Progress,
    ) -> int:
        # 1. Take one snapshot of each table, and stop if a partition has moved on without us.
        #    `runs` is first, so that no run is seen without its steps.
        snapshots = {name: self.lake.create(name) for name in reversed(COMMIT_ORDER)}
        for name, table in snapshots.items():
            _check_offsets(name, table, progress)
            commits.refuse_if_unwritable(table, self._files)

        # 2. Read what they hold of these runs. Usually the index says: nothing. `erased` is last:
        #    an erase that it does not show will fence those snapshots off.
        holding = {n: self._files.holding(snapshots[n], wanted[n]) for n in COMMIT_ORDER}
        found = {n: self._files.find(snapshots[n], holding[n], wanted[n]) for n in COMMIT_ORDER}
        stored = {name: found[name].rows(tables.SCHEMAS[name].names) for name in COMMIT_ORDER}
        stored["erased"] = self._erased({*wanted["runs"], *related})

        # 3. Merge. A fork or child of an erased run is noted as erased before anything else.
        changes = plan(stored)
        erased = set(stored["erased"])
        if "erased" in changes:
            self.append("erased", changes["erased"].append)
            erased.update(row["run_id"] for row in changes["erased"].append)

        for name in COMMIT_ORDER:
            table, change = snapshots[name], changes[name]
            moved = progress.reached.items() - progress.stored.get(name, {}).items()
            if not (
                change.append or change.columns or change.replace or (name == "runs" and moved)
            ):
                continue

            # 4. Write the table's new files: those that take out the rows that are replaced, and
            #    the new rows. No reader sees them yet.
            added, replaced = self._take_out(table, found[name], change.replace, erased)
            rows = _to_arrow(name, change.append, change.columns)
            added += self._files.write(table, _with_their_columns(table, rows, found[name]))

            # 5. Commit the files and the offsets together. If that has to be retried on a newer
            #    snapshot, what steps 1 and 2 saw must still be true of it.
            def still_true(newer: Table, name: str = name) -> None:
                _check_offsets(name, newer, progress)
                if set(self._files.holding(newer, wanted[name])) != set(holding[name]):
                    raise commits.Conflict
                if not found[name].stands(self._files.deleted(newer, holding[name])):
                    raise commits.Conflict

            offsets = {_OFFSET + key: str(at) for key, at in progress.reached.items()}
            edit = commits.Edit(added, replaced, offsets)
            commits.commit(table, self._files, edit, still_true, slow=bool(replaced))
            progress.stored.setdefault(name, {}).update(progress.reached)
        return len(changes["runs"].append)

    def _take_out(
        self, table: Table, found: Found, run_ids: set[str], erased: set[str]
    ) -> tuple[list[DataFile], list[DataFile]]:
        """Write the files that take these runs' rows out. Returns them, and those they replace.

        They are delete files if the table allows it, unless an erased run's bytes must go.
        """
        if not run_ids:
            return [], []
        if position_deletes.are_enabled(table.properties) and run_ids.isdisjoint(erased):
            return self._files.write_deletes(table, found.positions(run_ids)), []
        replaced, rest = self._files.holding(table, run_ids), partial(without, run_ids=run_ids)
        copies = [rewriting.copy(table, self._files, [f], rest, datafiles.QUICK) for f in replaced]
        return [file for each in copies for file in each.origins], replaced

    def _erased(self, run_ids: Collection[str]) -> dict[str, list[Row]]:
        table = self.lake.table("erased")
        return self._read(table, run_ids, ["run_id"]) if table else {}

    def _read(
        self, table: Table, run_ids: Collection[str], columns: Sequence[str]
    ) -> dict[str, list[Row]]:
        return self._files.rows(table, self._files.holding(table, run_ids), run_ids, columns)


def _to_arrow(name: str, rows: Collection[Row], columns: pa.Table | None = None) -> pa.Table:
    now, schema = dt.datetime.now(dt.UTC), tables.SCHEMAS[name]
    listed = pa.Table.from_pylist([{"stored_at": now} | row for row in rows], schema)
    if not columns:
        return listed
    stamps = pa.repeat(pa.scalar(now, schema.field("stored_at").type), len(columns))
    stamped = columns.append_column("stored_at", stamps)
    return pa.concat_tables([listed, stamped], promote_options="default")


def _with_their_columns(table: Table, rows: pa.Table, found: Found) -> pa.Table:
    """The rows, with what the rows that they replace have in columns that another engine added."""
    theirs = [each.name for each in table.schema().fields if each.name not in rows.schema.names]
    if not (theirs and found.parts):
        return rows
    old = pa.concat_tables(datafiles.with_table_schema(table, part) for _, _, part in found.parts)
    identity = [name for name in ("run_id", "source", "seq") if name in rows.schema.names]

    def identities(some: pa.Table) -> Iterator[tuple[Any, ...]]:
        return zip(*some.select(identity).to_pydict().values(), strict=True)

    places = {key: place for place, key in enumerate(identities(old))}
    sources = pa.array(map(places.get, identities(rows)), pa.int64())
    for name in theirs:
        rows = rows.append_column(name, old[name].take(sources))
    return rows


def _offsets(table: Table) -> dict[str, int]:
    """The table's Kafka offsets. They are properties, because snapshot summaries expire."""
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
