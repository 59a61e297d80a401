"""Keeps a table's delete files few, and says whether runreel writes any to it."""

from collections import defaultdict
from functools import partial

from pyroaring import BitMap

from runreel.sinks import tables
from runreel.sinks.iceberg import DataFile, Table, commits, position_deletes, size_tiers
from runreel.sinks.iceberg.file_index import FileIndex
from runreel.sinks.iceberg.lake import Lake

_FEWEST = 4
_SMALLEST, _LARGEST = 1_000, 1_000_000  # positions; fewer weigh less than their file's own footer


def tidy(table: Table, files: FileIndex, strict: bool = False, dry_run: bool = False) -> int:
    """Merge each partition's delete files in tiers, and drop those whose data files have all gone.

    With `strict`, none is left that names any file that has gone: another engine may have put the
    deleted row's content beside its position. Returns how many fewer there are. Raises Conflict if
    one was replaced meanwhile.
    """
    if not (present := files.delete_files(table)):
        return 0
    deletions, partitions = files.deletions(table, files.live(table)), defaultdict(list)
    for file in deletions:
        partitions[position_deletes.partition_of(file)].append(file)

    def size(file: DataFile) -> int:
        return max(file.record_count, _SMALLEST)

    groups = [
        group
        for alike in partitions.values()
        for group in size_tiers.groups(alike, size, _LARGEST, _FEWEST)
    ]
    merged = {file for group in groups for file in group}
    groups += [
        [file]
        for file, positions in deletions.items()
        if strict and file not in merged and sum(map(len, positions.values())) < file.record_count
    ]
    removed = [file for file in present if file not in deletions]
    removed += [file for group in groups for file in group]
    if removed and not dry_run:
        added = []
        for group in groups:
            union: defaultdict[DataFile, BitMap] = defaultdict(BitMap)
            for data_file, positions in (p for file in group for p in deletions[file].items()):
                union[data_file] |= positions
            added += files.write_deletes(table, union)
        commits.commit(table, files, commits.Edit(added, removed, same_rows=True), slow=True)
    return len(removed) - len(groups)


def enable(lake: Lake, enabled: bool = True) -> list[str]:
    """Have rows replaced through delete files from now on, or no longer, in every table.

    Returns the tables that this changed. Writers that are at work start again in the new way.
    """
    files, wanted = FileIndex(), {tables.DELETES_PROPERTY: str(enabled).lower()}

    def switch(name: str) -> bool:
        table = lake.table(name)
        if table is None or position_deletes.are_enabled(table.properties) == enabled:
            return False
        commits.raise_fence(table, files, properties=wanted)
        return True

    return [name for name in tables.SCHEMAS if commits.retry_on_conflict(partial(switch, name))]


def tables_with_any(lake: Lake) -> list[str]:
    """The names of the tables that have delete files now."""
    found = {name: lake.table(name) for name in tables.SCHEMAS}
    return [name for name, table in found.items() if table and FileIndex().delete_files(table)]
