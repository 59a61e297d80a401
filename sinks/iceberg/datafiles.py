"""Reads and writes whole Parquet files. Every data file of ours is written here."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pyiceberg.conversions import from_bytes, to_bytes
from pyiceberg.io.pyarrow import schema_to_pyarrow
from pyiceberg.manifest import DataFile, DataFileContent, FileFormat
from pyiceberg.table import Table
from pyiceberg.typedef import Record

from runreel.sinks import tables
from runreel.sinks.iceberg import file_io, file_names, footers

QUICK, TIGHT, FINAL = 3, 9, 12
"""Levels of zstd: for a commit that someone waits for, for a merge, and for a file that stays."""
# A row group is compressed on its own and read whole, so its size trades storage for look-up time.
_GROUP_BYTES = {"steps": 2 << 20}
_USUAL_GROUP_BYTES = 3 << 20
_GUESSED_RATIO = 10
_PART_BYTES, _ARRANGED_BYTES = 64 << 20, 256 << 10
_BOUNDED = ("run_id", "shard", "started_at", "stored_at", "failed", "steps_deleted")
_REPETITIVE = (*_BOUNDED, "service", "version", "agent", "status", "kind", "name", "model")
# What is read together lies together, so that it takes one request.
_FIRST = ("service", "version", "status", "failed", "forked_from", "started_at", "signature")
_LAST = ("events", "input", "output", "event")
_FIELD_ID = b"PARQUET:field_id"


def write(
    table: Table, rows: pa.Table, level: int = QUICK, like: DataFile | None = None
) -> Iterator[tuple[DataFile, footers.Hashes]]:
    """Write one file for each shard, sorted by run id, and yield each with its index.

    Rows from another engine's file, which is given as `like`, stay in the order that they have.
    """
    if not rows.num_rows:
        return
    rows = with_table_schema(table, rows)
    field = rows.schema.field("shard")
    shards = _shards(rows).cast(field.type)
    rows = rows.set_column(rows.schema.get_field_index("shard"), field, shards)
    rows, start = rows.sort_by(_sort_keys(rows, like)), 0
    for each in pc.value_counts(rows["shard"]).to_pylist():
        part = rows.slice(start, each["counts"])
        start += part.num_rows
        index = footers.hashed(pc.unique(part["run_id"]).drop_null().to_pylist())
        text = footers.index_text(index)
        yield _write_file(table, part, each["values"], level, text, like), index


def in_file_order(rows: pa.Table, column: str, like: DataFile | None = None) -> Any:
    """One column of the rows, in the order in which `write` would put them into its files."""
    rows = rows.drop_columns("shard").append_column("shard", _shards(rows))
    return rows[column].take(pc.sort_indices(rows, _sort_keys(rows, like)))


def read(table: Table, file: DataFile) -> pa.Table:
    """All rows of a file, deleted ones too, with the columns that the table has now."""
    size = file.file_size_in_bytes
    whole = pa.BufferReader(file_io.read_range(table.io, file.file_path, 0, size))
    return with_table_schema(table, pq.ParquetFile(whole).read(use_threads=False))


def read_in_parts(table: Table, file: DataFile) -> Iterator[pa.Table]:
    """As `read`, for a file that may not fit in memory."""
    count = math.ceil(file.record_count * _PART_BYTES / max(raw_bytes(file), _PART_BYTES))
    with table.io.new_input(file.file_path).open() as source:
        parquet = pq.ParquetFile(source, buffer_size=_USUAL_GROUP_BYTES, pre_buffer=False)
        for batch in parquet.iter_batches(max(count, 1), use_threads=False):
            yield with_table_schema(table, pa.Table.from_batches([batch]))


def read_columns(table: Table, path: str, columns: Sequence[str]) -> pa.Table:
    """All rows of a file, deleted ones too, with those of the columns that it has."""
    with table.io.new_input(path).open() as source:
        return pq.ParquetFile(source, pre_buffer=True).read(columns)


def raw_bytes(file: DataFile) -> int:
    """What the file's rows take in memory. For another engine's file it is a guess."""
    name = file_names.parse(file.file_path)
    return name.raw_bytes if name else file.file_size_in_bytes * _GUESSED_RATIO


def is_final(file: DataFile) -> bool:
    """Whether maintenance has already made the file as small as it can."""
    name = file_names.parse(file.file_path)
    return bool(name and name.final)


def is_arranged(table: Table, file: DataFile) -> bool:
    """Whether another engine chose the file's rows and their order, which are then kept.

    A small file of a table with no sort order is taken to be a mere insert.
    """
    if name := file_names.parse(file.file_path):
        return name.arranged
    return file.file_size_in_bytes >= _ARRANGED_BYTES or not table.sort_order().is_unsorted


def bounds(table: Table, file: DataFile, column: str) -> tuple[Any, Any]:
    """The least and the greatest value, a time in microseconds. None where it is not known."""
    if column not in table.schema().column_names:
        return None, None
    field = table.schema().find_field(column)
    low, high = (
        (known or {}).get(field.field_id) for known in (file.lower_bounds, file.upper_bounds)
    )
    if low is None or high is None:
        return None, None
    kind: Any = field.field_type
    return from_bytes(kind, low), from_bytes(kind, high)


def _shards(rows: pa.Table) -> Any:
    ids = pc.unique(rows["run_id"])
    shards = pa.array([tables.shard(run_id or "") for run_id in ids.to_pylist()], pa.large_string())
    return shards.take(pc.index_in(rows["run_id"], ids))


def _sort_keys(rows: pa.Table, like: DataFile | None) -> list[tuple[str, str]]:
    """Arrow's sort is stable, so the shard alone keeps the order that the rows have."""
    names = ("shard",) if like is not None else ("shard", "run_id", "number")
    return [(name, "ascending") for name in names if name in rows.schema.names]


def _write_file(
    table: Table, rows: pa.Table, shard: str, level: int, index: bytes, like: DataFile | None
) -> DataFile:
    name = file_names.data_file(table, rows.nbytes, level == FINAL, like is not None)
    group_bytes = _GROUP_BYTES.get(table.name()[-1], _USUAL_GROUP_BYTES)
    rows = rows.select(sorted(rows.schema.names, key=_column_rank))
    path = table.location_provider().new_data_location(f"shard={shard}/{name}")
    repetitive = [column for column in _REPETITIVE if column in rows.schema.names]
    buffer = pa.BufferOutputStream()
    with pq.ParquetWriter(
        buffer,
        rows.schema,
        compression="zstd",
        compression_level=level,
        use_dictionary=repetitive,
        write_statistics=repetitive,
        store_schema=False,
        data_page_size=group_bytes,
        data_page_version="1.0",  # Spark's vectorized reader refuses the booleans of 2.0
    ) as writer:
        for group in _row_groups(rows, group_bytes):
            writer.write_table(group)
        writer.add_key_value_metadata({footers.INDEX_KEY: index})
    content = buffer.getvalue()
    with table.io.new_output(path).create(overwrite=True) as output:
        output.write(content)
    file = DataFile.from_args(
        content=DataFileContent.DATA,
        file_path=path,
        file_format=FileFormat.PARQUET,
        partition=Record(shard),
        record_count=rows.num_rows,
        file_size_in_bytes=content.size,
        sort_order_id=None if like is None else like.sort_order_id,
        **_metrics(table, rows),
    )
    # Another engine may have changed the default spec.
    specs = table.specs().values()
    file.spec_id = next(s.spec_id for s in specs if [f.name for f in s.fields] == ["shard"])
    return file


def _column_rank(column: str) -> int:
    return -1 if column in _FIRST else _LAST.index(column) + 1 if column in _LAST else 0


def _row_groups(rows: pa.Table, most: int) -> Iterator[pa.Table]:
    """Split evenly until each is small, between runs where possible, so that a run is one read."""
    parts = min(math.ceil(rows.nbytes / most), rows.num_rows)
    if parts == 1 or rows.nbytes <= most * 1.1:
        yield rows
        return
    middle = rows.num_rows * (parts // 2) // parts
    first = pc.index(rows["run_id"], rows["run_id"][middle]).as_py()
    cut = first if first > middle // 2 else middle
    yield from _row_groups(rows.slice(0, cut), most)
    yield from _row_groups(rows.slice(cut), most)


def _metrics(table: Table, rows: pa.Table) -> dict[str, Any]:
    """A file's statistics, of a few columns only: manifests stay small, with no recorded text."""
    counts, nulls, lows, highs = {}, {}, {}, {}
    for field in table.schema().fields:
        if field.name in _BOUNDED:
            column, key = rows[field.name], field.field_id
            kind: Any = field.field_type
            counts[key], nulls[key] = len(column), column.null_count
            if column.null_count < len(column):
                plain = column.cast(pa.int64()) if pa.types.is_timestamp(column.type) else column
                ends = pc.min_max(plain).as_py()
                lows[key], highs[key] = (to_bytes(kind, ends[e]) for e in ends)
    return {
        "value_counts": counts,
        "null_value_counts": nulls,
        "lower_bounds": lows,
        "upper_bounds": highs,
    }


def arrow_schema(table: Table) -> pa.Schema:
    """The columns that the table has now, each with its id."""
    return schema_to_pyarrow(table.schema())


def with_table_schema(table: Table, rows: pa.Table) -> pa.Table:
    """The rows with exactly the table's columns, of which those that they lack are null.

    Columns are matched by id where they have one, as Iceberg does, and otherwise by name.
    """
    schema = arrow_schema(table)
    given = {
        (field.metadata or {}).get(_FIELD_ID, field.name): column
        for field, column in zip(rows.schema, rows.columns, strict=True)
    }
    columns = []
    for field in schema:
        column = given.get(field.metadata[_FIELD_ID], given.get(field.name))
        columns.append(pa.nulls(rows.num_rows, field.type) if column is None else column)
    return pa.Table.from_arrays(columns, schema=schema)
