"""Position delete files: which rows of a data file are no longer in the table.

Theory of operation

A data file never changes. To replace one row, a commit adds the new row in a file of its own, and a
delete file that names the old one by its file's path and its position there. Every engine's scan
leaves such rows out. A delete file counts for the data files of its own partition that are no newer
than it is. Compaction later copies a file without its deleted rows, which folds the deletes away.

Two things can go wrong between a writer's read and its commit, and `commits.commit` checks both.

A position means nothing once its file is rewritten, so the row that it was to delete would live on
beside its successor. The writer of a delete therefore starts again if its file has left the table.

A copy of a file has the rows that were deleted while it was made, so they would come back. Its
writer therefore deletes them again, at their positions in the copy, or else starts again.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pyiceberg.manifest import DataFile, DataFileContent, FileFormat, ManifestEntry
from pyiceberg.table import Table
from pyroaring import BitMap

from runreel.errors import RunreelError
from runreel.sinks import tables
from runreel.sinks.iceberg import file_io, file_names

Positions = Mapping[DataFile, BitMap]
"""Data file -> some of its rows, counted from 0."""
_PATH_ID, _POSITION_ID = 2147483546, 2147483545  # fixed by Iceberg's specification
_SCHEMA = pa.schema(
    pa.field(name, kind, nullable=False, metadata={"PARQUET:field_id": str(field_id)})
    for name, kind, field_id in [
        ("file_path", pa.string(), _PATH_ID),
        ("pos", pa.int64(), _POSITION_ID),
    ]
)


class DeleteManifest:
    """The delete files of one manifest, arranged by the data files that they may count for.

    Raises RunreelError on construction if one is of a kind that runreel does not read.
    """

    def __init__(self, table: Table, entries: Iterable[ManifestEntry]) -> None:
        self._by_scope: defaultdict[Hashable, list[ManifestEntry]] = defaultdict(list)
        for entry in entries:
            _refuse_if_unreadable(table, entry.data_file)
            low, high = _path_bounds(entry.data_file)
            self._by_scope[low if low and low == high else partition_of(entry.data_file)] += [entry]

    def possible_for(self, file: DataFile) -> Iterator[ManifestEntry]:
        """The entries of the delete files that may name rows of this data file."""
        path = file.file_path.encode()
        yield from self._by_scope.get(path, ())
        for entry in self._by_scope.get(partition_of(file), ()):
            low, high = _path_bounds(entry.data_file)
            if (low or path) <= path <= (high or path):
                yield entry


def are_enabled(properties: Mapping[str, str]) -> bool:
    """Whether a table with these properties has its rows replaced through delete files."""
    return properties.get(tables.DELETES_PROPERTY, "").lower() == "true"


def is_delete_file(file: DataFile) -> bool:
    """Whether the file takes rows out of the table, and holds none of its own."""
    return file.content != DataFileContent.DATA


def partition_of(file: DataFile) -> Hashable:
    """A key that is equal for the files of one partition of one partition spec."""
    return file.spec_id, *(file.partition[n] for n in range(len(file.partition)))


def read(table: Table, delete_file: DataFile) -> dict[str, BitMap]:
    """The positions that a delete file names, by the path of their data file."""
    content = file_io.read_range(table.io, delete_file.file_path, 0, delete_file.file_size_in_bytes)
    rows = pq.ParquetFile(pa.BufferReader(content)).read(_SCHEMA.names, use_threads=False)
    found: defaultdict[str, BitMap] = defaultdict(BitMap)
    for batch in rows.to_batches():
        same_path = pc.run_end_encode(batch["file_path"].cast(pa.string()))
        ends = same_path.run_ends.to_pylist()
        for path, start, end in zip(same_path.values.to_pylist(), [0, *ends], ends, strict=False):
            found[path].update(batch["pos"][start:end].to_pylist())
    return dict(found)


def write(table: Table, positions: Positions) -> Iterator[tuple[DataFile, dict[str, BitMap]]]:
    """Write one delete file for each partition, and yield each with what `read` gives for it."""
    partitions = defaultdict(list)
    for file in sorted(filter(positions.get, positions), key=lambda file: file.file_path):
        partitions[partition_of(file)].append(file)
    for files in partitions.values():
        named = {file.file_path: positions[file] for file in files}
        yield _write_file(table, named, files[0]), named


def as_arrow(positions: BitMap) -> pa.Int64Array:
    """The positions in ascending order."""
    buffers = [None, pa.py_buffer(positions.to_array())]
    return pa.Array.from_buffers(pa.uint32(), len(positions), buffers).cast(pa.int64())


def remaining(rows: pa.Table, deleted: BitMap, first: int = 0) -> pa.Table:
    """Those of a file's rows that are not deleted. `first` is the position of the first of them."""
    if not deleted:
        return rows
    kept = BitMap(range(first, first + rows.num_rows)) - deleted
    return rows.take(pc.subtract(as_arrow(kept), first))


def _write_file(table: Table, named: Mapping[str, BitMap], beside: DataFile) -> DataFile:
    rows = pa.concat_tables(
        pa.table([pa.repeat(path, len(positions)), as_arrow(positions)], schema=_SCHEMA)
        for path, positions in named.items()
    )
    buffer = pa.BufferOutputStream()
    pq.write_table(
        rows,
        buffer,
        compression="zstd",
        use_dictionary=["file_path"],
        write_statistics=False,
        store_schema=False,
    )
    content = buffer.getvalue()
    folder = table.specs()[beside.spec_id].partition_to_path(beside.partition, table.schema())
    name = f"{folder}/{file_names.delete_file(table)}".lstrip("/")
    path = table.location_provider().new_data_location(name)
    with table.io.new_output(path).create(overwrite=True) as output:
        output.write(content)
    file = DataFile.from_args(
        content=DataFileContent.POSITION_DELETES,
        file_path=path,
        file_format=FileFormat.PARQUET,
        partition=beside.partition,
        record_count=rows.num_rows,
        file_size_in_bytes=content.size,
        lower_bounds={_PATH_ID: min(named).encode()},
        upper_bounds={_PATH_ID: max(named).encode()},
    )
    file.spec_id = beside.spec_id
    return file


def _path_bounds(delete_file: DataFile) -> tuple[bytes | None, bytes | None]:
    low, high = delete_file.lower_bounds or {}, delete_file.upper_bounds or {}
    return low.get(_PATH_ID), high.get(_PATH_ID)


def _refuse_if_unreadable(table: Table, file: DataFile) -> None:
    if file.content == DataFileContent.EQUALITY_DELETES:
        kind = "equality deletes"
    elif file.file_format == FileFormat.PUFFIN:
        kind = "deletion vectors"
    elif file.file_format != FileFormat.PARQUET:
        kind = f"position deletes in {file.file_format.value}"
    else:
        return
    raise RunreelError(
        f"another engine left {kind} in {'.'.join(table.name())}, and runreel reads only position "
        "deletes in Parquet; have that engine rewrite the table's data files and drop those deletes"
    )
