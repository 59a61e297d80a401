"""The warehouse for SQL that arrives from a page: it can read the tables and nothing else."""

from collections.abc import Sequence
from typing import Any

import pyarrow as pa

from runreel.settings import Settings
from runreel.sinks.iceberg.file_index import FileIndex
from runreel.warehouse.reader import Warehouse, condition
from runreel.warehouse.sql import statements
from runreel.warehouse.sql.database import Database

_TABLES = ("runs", "steps", "replays", "proofs", "proof_trials", "explanations")


class ConfinedWarehouse(Warehouse):
    """A warehouse whose queries only select from the tables, within `seconds` and `megabytes`.

    There are two guards: a statement is judged before it runs, and the database is locked to the
    tables' files. Its queries and `check` may be called from many threads at once.
    """

    def __init__(self, settings: Settings, seconds: float, megabytes: int) -> None:
        super().__init__(settings)
        self._seconds = seconds
        self.database = Database(self.lake, FileIndex(), _TABLES, megabytes)

    def check(self, where: str) -> None:
        """Raises RunreelError unless this is one whole condition, which cannot leave brackets."""
        with self.advising(where):
            self._check(where)

    def _count(self, where: str) -> int:
        self._check(where)
        return super()._count(where)

    def _check(self, where: str) -> None:
        parse = self.database.parse
        statements.check_ends_with_where(parse(f"FROM runs WHERE {where}\n"))
        statements.check_plain_select(parse(f"FROM runs WHERE {condition(where)}"), _TABLES)

    def arrow(self, sql: str, parameters: Sequence[Any] = ()) -> pa.RecordBatchReader:
        """The result of a plain SELECT, all of which is fetched before this returns."""
        return self.database.select(sql, parameters, self._seconds).to_reader()
