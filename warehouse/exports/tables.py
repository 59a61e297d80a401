"""A cohort's rows of `runs` or `steps`: as Arrow, Parquet or CSV."""

from collections.abc import Callable, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from runreel.errors import RunreelError
from runreel.sinks.tables import SCHEMAS
from runreel.warehouse.exports import spreadsheet
from runreel.warehouse.reader import Warehouse

_ORDER = {"runs": "run_id", "steps": "run_id, number"}
_INTERNAL = ("event", "events", "shard")
_GROUP_BYTES = 32 << 20


def cohort_rows(
    warehouse: Warehouse,
    table: str,
    where: str,
    parameters: Sequence[Any] = (),
    limit: int | None = None,
) -> pa.RecordBatchReader:
    """The rows in `table` of the first `limit` runs that meet `where`, in order of id."""
    if table not in _ORDER:
        raise RunreelError(f"the table is `runs` or `steps`, not {table!r}")
    columns = ", ".join(f'"{name}"' for name in SCHEMAS[table].names if name not in _INTERNAL)
    cohort = f"FROM runs WHERE {where} ORDER BY run_id LIMIT ?"
    if table == "steps":
        cohort = f"FROM steps WHERE run_id IN (SELECT run_id {cohort}) ORDER BY {_ORDER[table]}"
    return warehouse.arrow(f"SELECT {columns} {cohort}", [*parameters, limit])


def write_parquet(batches: pa.RecordBatchReader, file: Any, wrote: Callable[[int], None]) -> None:
    """Stream the batches into a Parquet file. `wrote` hears each one's number of rows."""
    with pq.ParquetWriter(file, batches.schema, compression="zstd") as writer:
        group, size = [], 0
        for batch in batches:
            group.append(batch)
            if (size := size + batch.nbytes) >= _GROUP_BYTES:
                writer.write_table(pa.Table.from_batches(group))
                group, size = [], 0
            wrote(batch.num_rows)
        if group:
            writer.write_table(pa.Table.from_batches(group))


def write_csv(batches: pa.RecordBatchReader, file: Any, wrote: Callable[[int], None]) -> None:
    """Stream the batches into CSV for a spreadsheet. `wrote` hears each one's number of rows."""
    file.write(spreadsheet.BYTE_ORDER_MARK + spreadsheet.lines([batches.schema.names]))
    for batch in batches:
        rows = batch.to_pylist(maps_as_pydicts="lossy")
        file.write(spreadsheet.lines(row.values() for row in rows))
        wrote(batch.num_rows)
