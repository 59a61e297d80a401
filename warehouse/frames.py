"""A cohort or a query's result as a table in memory, for Python."""

from collections.abc import Sequence
from importlib.util import find_spec
from typing import Any

import pyarrow as pa

from runreel.errors import RunreelError
from runreel.producers.context import unrecorded
from runreel.warehouse.api import open_warehouse
from runreel.warehouse.exports.tables import cohort_rows
from runreel.warehouse.reader import condition, without_forks


def to_arrow(
    where: str | None = None,
    *,
    table: str = "runs",
    sql: str | None = None,
    parameters: Sequence[Any] = (),
) -> pa.Table:
    """A cohort's rows, or the result of a query, as an Arrow table in memory.

    Args:
        where: A SQL condition on `runs`, by default all of them. Forks are left out unless it
            mentions `forked_from`.
        table: "runs" or "steps", whose rows of those runs are returned.
        sql: A whole query, in place of `where` and `table`.
        parameters: Values for the `?` marks of `where` or `sql`.

    Raises:
        RunreelError: The query is bad, or the tables cannot be read.
    """
    if sql is not None and (where is not None or table != "runs"):
        raise RunreelError("give `sql`, or `where` and `table`, but not both")
    with unrecorded():
        warehouse = open_warehouse()
        if sql is not None:
            return warehouse.arrow(sql, parameters).read_all()
        cohort = condition(without_forks("true" if where is None else where))
        return cohort_rows(warehouse, table, cohort, parameters).read_all()


def to_pandas(
    where: str | None = None,
    *,
    table: str = "runs",
    sql: str | None = None,
    parameters: Sequence[Any] = (),
) -> Any:
    """A cohort's rows, or the result of a query, as a pandas DataFrame.

    `where`, `table`, `sql` and `parameters` are those of `to_arrow`. Tags and labels are dicts.
    Raises RunreelError, also if pandas is not installed.
    """
    if find_spec("pandas") is None:
        raise RunreelError("runreel.to_pandas needs pandas; install it, or use runreel.to_arrow")
    found = to_arrow(where, table=table, sql=sql, parameters=parameters)
    for at, field in enumerate(found.schema):
        if pa.types.is_decimal(field.type) and field.type.scale == 0:  # DuckDB's sums are 128-bit
            found = found.set_column(at, field.name, found.column(at).cast(pa.int64()))
    return found.to_pandas(maps_as_pydicts="lossy")
