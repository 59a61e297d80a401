"""Merges each shard's small files, folds deletes into their files, and abridges steps that stay."""

import itertools
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress

import pyarrow as pa

from runreel.sinks import abridging
from runreel.sinks.iceberg import (
    DataFile,
    Table,
    commits,
    datafiles,
    position_deletes,
    rewriting,
    size_tiers,
)
from runreel.sinks.iceberg.file_index import FileIndex
from runreel.sinks.iceberg.lake import Lake

_FEWEST, _GROUPS_A_COMMIT = 4, 100
_SETTLED_SECONDS = 86_400
_WORTH_ABRIDGING = 256 << 10
WORTH_FOLDING = 0.1  # of a file's rows; so folding writes at most nine rows for each that went
_ROWS_AT_ONCE = 1024
Group = list[DataFile]


def target_bytes(name: str, buffer_bytes: int) -> int:
    """How much memory the rows of one merged file of this table may take.

    Without delete files a late label rewrites a whole file of `runs`, so those stay smaller.
    """
    return buffer_bytes // (4 if name == "steps" else 16)


def plan(
    table: Table, files: FileIndex, buffer_bytes: int, thorough: bool = False, fold: bool = False
) -> Iterator[list[Group]]:
    """For each commit, groups of files. Each group fits in memory and becomes one file.

    Steps are abridged once they are a day old, or at once if `thorough`. A file is copied for its
    deleted rows once they are a tenth of it. One is enough with `fold`, or if deletes are off.
    """
    target = target_bytes(table.name()[-1], buffer_bytes)
    share = 0 if fold or not position_deletes.are_enabled(table.properties) else WORTH_FOLDING
    deleted, shards = files.deleted(table, files.live(table)), defaultdict(list)
    groups: list[Group] = []
    for file in deleted:
        if not datafiles.is_arranged(table, file):
            shards[position_deletes.partition_of(file)].append(file)
    for found in shards.values():
        groups += _merges(table, found, target)

    def is_due(file: DataFile) -> bool:
        if deleted[file] and len(deleted[file]) >= share * file.record_count:
            return True
        return (
            _WORTH_ABRIDGING <= datafiles.raw_bytes(file) <= 2 * target
            and not datafiles.is_final(file)
            and _should_abridge(table, [file], thorough)
        )

    merged = set(itertools.chain(*groups))
    groups += [[file] for file in deleted if file not in merged and is_due(file)]
    return _batched(groups, target)


def compact(
    lake: Lake, files: FileIndex, name: str, groups: list[Group], thorough: bool = False
) -> tuple[int, int]:
    """Rewrite each group of files as one, and return how many files went and how many came.

    It commits only if every file that it read is still in the table, and what was deleted from them
    meanwhile stays deleted, so it brings no row back. Otherwise it goes on without the files that
    were replaced, so a busy writer cannot starve it.
    """
    for _ in range(sum(map(len, groups))):
        table = lake.create(name)
        live = set(files.live(table))
        left = ([file for file in group if file in live] for group in groups)
        groups = [new for new, old in zip(left, groups, strict=True) if new[1:] or new == old]
        if not groups:
            break
        with suppress(commits.Conflict, FileNotFoundError):
            copies = [_copy(table, files, group, thorough) for group in groups]
            rewriting.commit(table, files, copies, same_rows=True)
            return sum(map(len, groups)), sum(len(each.origins) for each in copies)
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


def _merges(table: Table, shard: Group, target: int) -> Iterator[Group]:
    """In tiers, but for one merge of all that is not yet final when the shard has gone quiet.

    Final files are left out of that one, or each late label would have the shard rewritten.
    """
    small = [file for file in shard if datafiles.raw_bytes(file) < target // 2]
    rest = [file for file in small if not datafiles.is_final(file)]
    if rest[1:] and _is_settled(table, rest) and sum(map(datafiles.raw_bytes, rest)) <= target:
        yield rest
        small = list(filter(datafiles.is_final, small))
    yield from size_tiers.groups(small, datafiles.raw_bytes, target, _FEWEST)


def _batched(groups: Iterable[Group], target: int) -> Iterator[list[Group]]:
    """Small groups share a commit, whose manifests would else outweigh their rows."""
    batch: list[Group] = []
    size = 0
    for group in groups:
        batch.append(group)
        size += max(sum(map(datafiles.raw_bytes, group)), target // _GROUPS_A_COMMIT)
        if size >= target // 2:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def _copy(table: Table, files: FileIndex, group: Group, thorough: bool) -> rewriting.Copy:
    if _should_abridge(table, group, thorough):
        return rewriting.copy(table, files, group, abridged, datafiles.FINAL)
    level = datafiles.FINAL if _is_settled(table, group) else datafiles.TIGHT
    return rewriting.copy(table, files, group, lambda rows: rows, level)


def _should_abridge(table: Table, group: Group, thorough: bool) -> bool:
    return (
        table.name()[-1] == "steps"
        and not datafiles.is_arranged(table, group[0])
        and (thorough or _is_settled(table, group))
    )


def _is_settled(table: Table, group: Group) -> bool:
    latest = max((datafiles.bounds(table, f, "stored_at")[1] or 0 for f in group), default=0)
    return 0 < latest / 1e6 < time.time() - _SETTLED_SECONDS
