"""A table as a DuckDB view: its data files, less their deleted rows, with the table's columns."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import duckdb
import pyarrow as pa
import pyarrow.compute as pc
from pyroaring import BitMap

from runreel.sinks.iceberg import Table, datafiles, position_deletes
from runreel.sinks.iceberg.file_index import FileIndex
from runreel.sinks.tables import SCHEMAS
from runreel.warehouse.sql.statements import literal

_POSITION_BITS = 32


@dataclass(frozen=True)
class Source:
    """What a view reads. Two are equal if they give the same view."""

    deleted: dict[str, BitMap] = field(default_factory=dict)
    """The path of each data file -> its deleted rows."""
    columns: pa.Schema | None = None
    keys: Sequence[int | str] = ()
    """What each column is known by in the files."""


def source_of(table: Table, files: FileIndex) -> Source:
    """The table's current snapshot. It blocks to read manifests and delete files."""
    deleted = files.deleted(table, files.live(table))
    # Only a table with a name mapping may have files whose columns carry no ids.
    by_name = table.name_mapping() is not None
    return Source(
        {file.file_path: positions for file, positions in deleted.items()},
        datafiles.arrow_schema(table),
        [each.name if by_name else each.field_id for each in table.schema().fields],
    )


def create(database: duckdb.DuckDBPyConnection, name: str) -> None:
    """Make a table's view, with no rows yet."""
    # The empty table supplies every column of ours, whatever the table has.
    database.from_arrow(SCHEMAS[name].empty_table()).create(f"_{name}")
    database.execute(f"CREATE VIEW {name} AS FROM _{name}")


def point(database: duckdb.DuckDBPyConnection, name: str, source: Source) -> None:
    """Have a table's view read this source. A query that has begun keeps the old one."""
    whole = [path for path, deleted in source.deleted.items() if not deleted]
    holed = [path for path, deleted in source.deleted.items() if deleted]
    selects = [f"FROM _{name}"]
    # Given the columns, DuckDB opens a file only when it comes to scan it.
    options = f"hive_partitioning = false, schema = {_columns(database, source)}"
    with database.cursor() as cursor:  # closing it rolls back what has failed
        cursor.begin()
        if whole:
            selects.append(f"FROM read_parquet({_listed(whole)}, {options})")
        if holed:  # the look-up costs more than the scan, so only these files have it
            places = [
                pc.add(position_deletes.as_arrow(source.deleted[path]), number << _POSITION_BITS)
                for number, path in enumerate(holed)
            ]
            cursor.execute(f"CREATE OR REPLACE TABLE _{name}_deleted (place BIGINT)")
            deleted = cursor.from_arrow(pa.table({"place": pa.concat_arrays(places)}))
            deleted.insert_into(f"_{name}_deleted")
            # Not an anti join, which DuckDB may turn round so that it holds the rows in memory.
            place = f"(file_index::BIGINT << {_POSITION_BITS}) + file_row_number"
            kept = f"{place} NOT IN (FROM _{name}_deleted)"
            selects.append(f"FROM read_parquet({_listed(holed)}, {options}) WHERE {kept}")
        cursor.execute(f"CREATE OR REPLACE VIEW {name} AS {' UNION ALL BY NAME '.join(selects)}")
        cursor.commit()


def _columns(database: duckdb.DuckDBPyConnection, source: Source) -> str:
    if source.columns is None:
        return "NULL"
    types = database.from_arrow(source.columns.empty_table()).types
    entries = (
        f"{literal(key) if isinstance(key, str) else key}: "
        f"{{name: {literal(name)}, type: {literal(str(kind))}, default_value: NULL}}"
        for key, name, kind in zip(source.keys, source.columns.names, types, strict=True)
    )
    return f"MAP {{{', '.join(entries)}}}"


def _listed(paths: Sequence[str]) -> str:
    return f"[{', '.join(literal(_unglobbed(local(path))) for path in paths)}]"


def local(path: str) -> str:
    """The path as DuckDB takes it: a local one without its scheme, however that is spelled."""
    return path.removeprefix("file://").removeprefix("file:")


def _unglobbed(path: str) -> str:
    return "".join(f"[{mark}]" if mark in "[*?" else mark for mark in path)
