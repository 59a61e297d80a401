"""Replaces data files with changed copies, a bounded number of bytes at a time.

A copy leaves out the rows that are deleted. It also remembers where each of its rows came from, so
that a row which is deleted before the copy is committed can be deleted in the copy too. A stream of
late labels therefore cannot starve a compaction or an erase.
"""

from collections.abc import Callable, Collection, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc
from pyroaring import BitMap

from runreel.sinks.iceberg import DataFile, Table, commits, datafiles, position_deletes
from runreel.sinks.iceberg.file_index import FileIndex
from runreel.sinks.iceberg.lake import Lake
from runreel.sinks.iceberg.position_deletes import Positions

_BYTES_A_COMMIT, _FILES_A_COMMIT, _READERS = 32 << 20, 100, 4
_ORIGIN = "runreel.origin"
_POSITION_BITS = 32
RowChange = Callable[[pa.Table], pa.Table]
"""It may drop rows and change values, and passes on the columns that it does not know."""


@dataclass(frozen=True)
class Copy:
    """New files, not yet committed, that are to take the place of `originals`."""

    originals: Sequence[DataFile]
    origins: dict[DataFile, pa.ChunkedArray]
    """New file -> for each row, its original's number in the high bits and its position there."""

    def moved(self, positions: Positions) -> Positions:
        """Where these rows of the originals are in the new files."""
        wanted = pa.concat_arrays(
            [_origins(n, positions.get(file, BitMap())) for n, file in enumerate(self.originals)]
        )
        return {
            file: BitMap(pc.indices_nonzero(pc.is_in(origins, wanted)).to_pylist())
            for file, origins in self.origins.items()
        }


def copy(
    table: Table, files: FileIndex, originals: Sequence[DataFile], change: RowChange, level: int
) -> Copy:
    """Write what `change` makes of these files' rows, at that level of compression.

    A file that another engine arranged, if it is given alone, keeps the order of its rows.
    """
    alone = len(originals) == 1 and datafiles.is_arranged(table, originals[0])
    like, origins = originals[0] if alone else None, {}
    for rows in map(change, _parts(table, originals, files.deleted(table, originals), alone)):
        order, start = datafiles.in_file_order(rows, _ORIGIN, like), 0
        for file in files.write(table, rows, level, like):
            origins[file] = order.slice(start, file.record_count)
            start += file.record_count
    return Copy(originals, origins)


def commit(table: Table, files: FileIndex, copies: Sequence[Copy], same_rows: bool = False) -> None:
    """Put the copies in their originals' place. Raises Conflict if one has left the table."""

    def moved(positions: Positions) -> Positions:
        return {file: rows for each in copies for file, rows in each.moved(positions).items()}

    added = [file for each in copies for file in each.origins]
    removed = [file for each in copies for file in each.originals]
    edit = commits.Edit(added, removed, same_rows=same_rows, moved=moved)
    commits.commit(table, files, edit, slow=True)


def rewrite(
    lake: Lake,
    files: FileIndex,
    name: str,
    run_ids: Collection[str],
    change: RowChange,
    stopped: Callable[[], bool] = lambda: False,
) -> bool:
    """Pass each file that holds any of the runs through `change`, perhaps more than once.

    A file that holds only deleted rows of theirs is copied too. False if it was stopped first.
    """
    done: set[DataFile] = set()

    def some() -> bool:
        table, copies, size = lake.create(name), [], 0
        for file in files.holding(table, run_ids):
            if file not in done and size < _BYTES_A_COMMIT:
                level = datafiles.FINAL if datafiles.is_final(file) else datafiles.TIGHT
                copies.append(copy(table, files, [file], change, level))
                size += max(datafiles.raw_bytes(file), _BYTES_A_COMMIT // _FILES_A_COMMIT)
        if copies:
            commit(table, files, copies)
            done.update(file for each in copies for file in each.origins)
        return bool(copies)

    while not stopped():
        if not commits.retry_on_conflict(some):
            return True
    return False


def _parts(
    table: Table, originals: Sequence[DataFile], deleted: Positions, in_parts: bool
) -> Iterator[pa.Table]:
    """The rows that are not deleted, with their origins. Another engine's file may be huge."""

    def numbered(number: int, rows: pa.Table, first: int = 0) -> pa.Table:
        origins = _origins(number, BitMap(range(first, first + rows.num_rows)))
        gone = deleted[originals[number]]
        return position_deletes.remaining(rows.append_column(_ORIGIN, origins), gone, first)

    if in_parts:
        first = 0
        for rows in datafiles.read_in_parts(table, originals[0]):
            yield numbered(0, rows, first)
            first += rows.num_rows
    else:
        with ThreadPoolExecutor(_READERS) as pool:
            read = pool.map(partial(datafiles.read, table), originals)
            yield pa.concat_tables(numbered(*each) for each in enumerate(read))


def _origins(number: int, positions: BitMap) -> pa.Int64Array:
    return pc.add(position_deletes.as_arrow(positions), number << _POSITION_BITS)
