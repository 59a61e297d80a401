"""Merges each shard's small files into larger ones, and makes files of steps that stay smaller."""

import itertools
import time
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial

import pyarrow as pa

from runreel.sinks import abridging
from runreel.sinks.iceberg import DataFile, Table, commits, datafiles, size_tiers
from runreel.sinks.iceberg.file_index import FileIndex
from runreel.sinks.iceberg.lake import Lake

_FEWEST, _READERS = 4, 4
_SETTLED_SECONDS = 86_400
_WORTH_ABRIDGING = 256 << 10
_ROWS_AT_ONCE = 1024


def target_bytes(name: str, buffer_bytes: int) -> int:
    """How much memory the rows of one merged file of this table may take.

    A late label rewrites a whole file of `runs`, so those stay smaller.
    """
    return buffer_bytes // (4 if name == "steps" else 16)


def plan(
    table: Table, files: FileIndex, buffer_bytes: int, thorough: bool = False
) -> Iterator[list[DataFile]]:
    """Groups of files, each of which fits in memory and becomes one file.

    Steps are abridged once they are a day old, or at once if `thorough`.
    """
    target = target_bytes(table.name()[-1], buffer_bytes)
    shards = defaultdict(list)
    for file in files.live(table):
        shards[file.spec_id, file.partition].append(file)
    for found in shards.values():
        small = [file for file in found if datafiles.raw_bytes(file) < target // 2]
        if (
            _is_settled(table, small)
            and small[1:]
            and sum(map(datafiles.raw_bytes, small)) <= target
        ):
            groups = [small]
        else:
            groups = list(size_tiers.groups(small, datafiles.raw_bytes, target, _FEWEST))
        yield from groups
        merged = set(itertools.chain(*groups))
        yield from (
            [file]
            for file in found
            if _WORTH_ABRIDGING <= datafiles.raw_bytes(file) <= 2 * target
            and not (file in merged or datafiles.is_final(file))
            and _should_abridge(table, [file], thorough)
        )


def compact(
    lake: Lake, files: FileIndex, name: str, group: list[DataFile], thorough: bool = False
) -> tuple[int, int]:
    """Rewrite a group of files as one, and return how many files went and how many came.

    It commits only if every file that it read is still in the table, so it brings no row back.
    Otherwise it goes on without those that were replaced, so a busy writer cannot starve it.
    """
    fewest = min(len(group), 2)
    for _ in range(len(group)):
        table = lake.create(name)
        live = set(files.live(table))
        if len(group := [file for file in group if file in live]) < fewest:
            break
        with suppress(commits.Conflict, FileNotFoundError):
            with ThreadPoolExecutor(_READERS) as pool:
                rows = pa.concat_tables(pool.map(partial(datafiles.read, table), group))
            if _should_abridge(table, group, thorough):
                added = files.write(table, rows := abridged(rows), datafiles.FINAL)
            else:
                added = files.write(table, rows, datafiles.TIGHT)
            del rows
            commits.commit(table, files, commits.Edit(added, group, same_rows=True), slow=True)
            return len(group), len(added)
    return 0, 0


def abridged(steps: pa.Table) -> pa.Table:
    """The steps, with events that leave out what their rows already hold.

    A run's rows that lie together may refer to each other, and from then on stay together.
    """
    batches = steps.select(abridging.COLUMNS).to_batches(_ROWS_AT_ONCE)
    rows = itertools.chain.from_iterable(batch.to_pylist() for batch in batches)
    runs = (list(run) for _, run in itertools.groupby(rows, lambda row: row["run_id"]))
    field = steps.field("event")
    events = pa.array([event for run in runs for event in abridging.abridged(run)], field.type)
    return steps.set_column(steps.schema.get_field_index("event"), field, events)


def _should_abridge(table: Table, group: list[DataFile], thorough: bool) -> bool:
    return table.name()[-1] == "steps" and (thorough or _is_settled(table, group))


def _is_settled(table: Table, group: list[DataFile]) -> bool:
    latest = max((datafiles.bounds(table, f, "stored_at")[1] or 0 for f in group), default=0)
    return 0 < latest / 1e6 < time.time() - _SETTLED_SECONDS
