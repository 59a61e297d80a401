"""The warehouse for SQL that arrives from a page: it can read the tables and nothing else."""

import json
import threading
from collections.abc import Collection, Sequence
from typing import Any

import duckdb
import pyarrow as pa

from runreel.errors import RunreelError
from runreel.settings import Settings
from runreel.sinks.iceberg.file_index import FileIndex
from runreel.warehouse.reader import Warehouse, condition
from runreel.warehouse.sql import database as connection
from runreel.warehouse.sql import statements

_TABLES = ("runs", "steps", "replays")
# httpfs copies these from the environment. The tables are reached through a secret instead.
_CREDENTIALS = ("s3_access_key_id", "s3_secret_access_key", "s3_session_token")


class ConfinedWarehouse(Warehouse):
    """Its queries and `check` may be called from many threads at once.

    There are two fences: the statement is judged before it runs, and the database is locked to the
    tables' files. It outlives a snapshot, since most of a query's time is reading file footers.
    """

    def __init__(self, settings: Settings, seconds: float, megabytes: int) -> None:
        super().__init__(settings)
        self._seconds, self._megabytes = seconds, megabytes
        self._lock, self._listings = threading.Lock(), FileIndex()
        self._parser = duckdb.connect(config={"enable_external_access": False, "threads": 1})
        self._database: duckdb.DuckDBPyConnection | None = None
        self._opened_with: object = None
        self._paths: dict[str, list[str]] = {name: [] for name in _TABLES}
        self._folders: dict[str, str] = {}

    def check(self, where: str) -> None:
        """Raises RunreelError unless this is one whole condition, which cannot leave brackets."""
        statements.check_ends_with_where(self._parse(f"FROM runs WHERE {where}\n"))
        statements.tables_read(self._parse(f"FROM runs WHERE {condition(where)}"), _TABLES)

    def arrow(self, sql: str, parameters: Sequence[Any] = ()) -> pa.RecordBatchReader:
        """The whole result is fetched before this returns."""
        names = statements.tables_read(self._parse(sql), _TABLES)
        with connection.explained(), self.cursor(names) as cursor:
            alarm = threading.Timer(self._seconds, cursor.interrupt)
            alarm.start()
            try:
                found = cursor.execute(sql, parameters).to_arrow_table()
            except duckdb.InterruptException:
                limit = f"{self._seconds:g} s (runreel ui --query-seconds)"
                raise RunreelError(f"the query took more than {limit}") from None
            except duckdb.OutOfMemoryException:
                limit = f"{self._megabytes:,} MB (runreel ui --query-megabytes)"
                raise RunreelError(f"the query needs more than {limit}") from None
            except (duckdb.InternalException, duckdb.FatalException) as error:
                with self._lock:
                    self._database = None  # DuckDB would refuse every later query
                cause = str(error).partition("\n")[0]
                raise RunreelError(f"DuckDB failed; try again ({cause})") from error
            finally:
                alarm.cancel()
                alarm.join()
            return found.to_reader()

    def cursor(self, names: Collection[str]) -> duckdb.DuckDBPyConnection:
        """A connection to the locked database, with these tables as they are now."""
        with self._lock:
            paths = dict(self._paths)
            with self.lake.explained():
                # `runs` is first, so that no run is seen without its steps.
                for name in (name for name in _TABLES if name in names):
                    table = self.lake.table(name)
                    paths[name] = [f.file_path for f in self._listings.live(table)] if table else []
                    if table:
                        self._folders[name] = f"{table.location()}/data/"
                s3 = self.lake.s3_properties()
            folders = tuple(self._folders[name] for name in _TABLES if paths[name])
            strays = [p for each in paths.values() for p in each if not p.startswith(folders)]
            if self._database is None or self._opened_with != (folders, strays, s3):
                self._database = self._locked(connection.connect(paths, s3), folders, strays)
                self._opened_with = folders, strays, s3
            else:
                for name in (name for name in _TABLES if paths[name] != self._paths[name]):
                    connection.define(self._database, name, paths[name])
            self._paths = paths
            return self._database.cursor()

    def _locked(
        self, database: duckdb.DuckDBPyConnection, folders: Sequence[str], strays: Sequence[str]
    ) -> duckdb.DuckDBPyConnection:
        known = {name for (name,) in database.sql("SELECT name FROM duckdb_settings()").fetchall()}
        for name, value in {
            **dict.fromkeys(known & set(_CREDENTIALS), ""),
            "python_enable_replacements": False,
            "autoload_known_extensions": False,
            "memory_limit": f"{self._megabytes}MB",
            "temp_directory": "",
            # A data file never changes.
            "parquet_metadata_cache": True,
            "enable_http_metadata_cache": True,
            "allowed_directories": [folder.removeprefix("file://") for folder in folders],
            "allowed_paths": [path.removeprefix("file://") for path in strays],
            "enable_external_access": False,
            "lock_configuration": True,
        }.items():
            database.execute(f"SET GLOBAL {name} = ?", [value])
        return database

    def _parse(self, sql: str) -> statements.Tree:
        if "\0" in sql or sql != sql.encode(errors="replace").decode():
            raise RunreelError("the SQL holds a character that is not text")
        with connection.explained(), self._parser.cursor() as cursor:
            ((text,),) = cursor.execute("SELECT json_serialize_sql(?)", [sql]).fetchall()
        try:
            tree: statements.Tree = json.loads(text)
        except RecursionError:
            raise RunreelError("the SQL is nested too deeply") from None
        return tree
