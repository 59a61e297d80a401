"""DuckDB over the tables' data files, set up in one way for commands, Python and the viewer.

Each table is a view over the files of its current snapshot. Finding those asks the catalog and
reads manifests, so only the tables that a statement needs are refreshed.

A plain SELECT runs on a shared database, which keeps what it has fetched and is locked to the
tables' files. Any other SQL could change that database or read a file that changes. It gets a new
one for itself, or is refused if it comes from a page.
"""

import json
import threading
import weakref
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any

import duckdb
import pyarrow as pa

from runreel.errors import RunreelError, first_line
from runreel.sinks.iceberg import table_folder
from runreel.sinks.iceberg.file_index import FileIndex
from runreel.sinks.iceberg.lake import Lake
from runreel.sinks.tables import SCHEMAS
from runreel.warehouse.sql import s3_access, statements, views

Connection = duckdb.DuckDBPyConnection
_CACHED_BYTES, _REPLACED_FILES, _BATCH_ROWS = 256 << 20, 1000, 2048
_MEMORY_USED = "SELECT sum(memory_usage_bytes) FROM duckdb_memory()"
# httpfs copies these from the environment. The tables are reached through a secret instead.
_CREDENTIALS = ("s3_access_key_id", "s3_secret_access_key", "s3_session_token")


@dataclass(frozen=True)
class _Listing:
    """The data files of some tables at one moment, and how to reach them."""

    sources: dict[str, views.Source] = field(default_factory=dict)
    folders: set[str] = field(default_factory=set)
    strays: set[str] = field(default_factory=set)
    """Files that another engine put outside their table's data folders."""
    s3: dict[str, str] = field(default_factory=dict)


class Database:
    """Runs SQL on the tables as they are when it is called. Thread-safe, but not across a fork.

    It has a view for each of `tables`. `files` must not be used by another thread meanwhile.
    With `megabytes`, the shared database takes at most that much memory and never spills to disk.
    """

    def __init__(
        self,
        lake: Lake,
        files: FileIndex,
        tables: Collection[str] = SCHEMAS,
        megabytes: int | None = None,
    ) -> None:
        self._lake, self._files, self._tables, self._megabytes = lake, files, tables, megabytes
        self._lock = threading.Lock()
        self._parser = duckdb.connect(config={"enable_external_access": False, "threads": 1})
        self._shared: Connection | None = None
        self._reaches = _Listing()  # what the shared database may read, and its views' files
        self._replaced_files = 0
        self._cursors: list[weakref.ref[Connection]] = []  # replaced whole, to be read with no lock

    def parse(self, sql: str) -> statements.Tree:
        """DuckDB's syntax tree of the SQL, or its complaint. Nothing is run."""
        if "\0" in sql or sql != sql.encode(errors="replace").decode():
            raise RunreelError("the SQL holds a character that is not text")
        with explained(), self._parser.cursor() as cursor:
            ((text,),) = cursor.execute("SELECT json_serialize_sql(?)", [sql]).fetchall()
        try:
            tree: statements.Tree = json.loads(text)
        except RecursionError:
            return {
                "error": True,
                "error_type": "parser",
                "error_message": "it is nested too deeply",
            }
        return tree

    def execute(self, sql: str, parameters: Sequence[Any]) -> tuple[Connection, Any]:
        """Run any SQL, with the user's own access to files.

        Returns a connection that the caller closes, and a reader of the result as it is fetched.
        """
        tree = self.parse(sql)
        needed = statements.tables_needed(tree, self._tables)
        with explained():
            if tree.get("error_type") == "parser":
                with self._parser.cursor() as parser:
                    parser.extract_statements(sql)  # raises for a typo before any table is loaded
            # What the shared database does not know may be in an extension that it cannot load.
            unknown = duckdb.PermissionException, duckdb.CatalogException
            with suppress(statements.NotPlainSelect, *unknown):
                statements.check_plain_select(tree, self._tables)
                cursor = self.cursor(needed)
                return cursor, cursor.execute(sql, parameters).to_arrow_reader(_BATCH_ROWS)
            with self._lock:
                listing = self._list(needed)
            own = _connect(self._tables, listing)
            for name, source in listing.sources.items():
                views.point(own, name, source)
            if own.execute(sql, parameters) is None:
                raise RunreelError("the query is empty")
            return own, own.to_arrow_reader(_BATCH_ROWS)

    def select(self, sql: str, parameters: Sequence[Any], seconds: float) -> pa.Table:
        """The whole result of a plain SELECT from a page. Raises RunreelError for any other SQL."""
        tree = self.parse(sql)
        statements.check_plain_select(tree, self._tables)
        with explained(), self.cursor(statements.tables_needed(tree, self._tables)) as cursor:
            alarm = threading.Timer(seconds, cursor.interrupt)
            alarm.start()
            try:
                return cursor.execute(sql, parameters).to_arrow_table()
            except duckdb.InterruptException:
                limit = f"{seconds:g} s (runreel ui --query-seconds)"
                raise RunreelError(f"the query took more than {limit}") from None
            except duckdb.OutOfMemoryException:
                limit = f"{self._megabytes:,} MB (runreel ui --query-megabytes)"
                raise RunreelError(f"the query needs more than {limit}") from None
            except (duckdb.InternalException, duckdb.FatalException) as error:
                raise RunreelError(f"DuckDB failed; try again ({first_line(error)})") from error
            finally:
                alarm.cancel()
                alarm.join()

    def cursor(self, names: Collection[str]) -> Connection:
        """A connection to the shared, locked database, with these tables as they are now."""
        with self._lock:
            listing = self._list(names)
            if self._shared is None or not self._can_serve(self._shared, listing):
                folders = self._reaches.folders | listing.folders
                reaches = _Listing({}, folders, listing.strays, listing.s3)
                shared = _connect(self._tables, reaches)
                _lock_down(shared, reaches, self._megabytes)
                self._shared, self._reaches, self._replaced_files = shared, reaches, 0
            for name, source in listing.sources.items():
                if source != (before := self._reaches.sources.get(name, views.Source())):
                    views.point(self._shared, name, source)
                    self._replaced_files += len(before.deleted.keys() - source.deleted.keys())
                    self._reaches.sources[name] = source
            cursor = self._shared.cursor()
            self._cursors = [*(each for each in self._cursors if each()), weakref.ref(cursor)]
            return cursor

    def interrupt(self) -> None:
        """Make whatever is running on the shared database raise. It does not block."""
        for each in self._cursors:
            if cursor := each():
                with suppress(duckdb.ConnectionException):  # it has been closed
                    cursor.interrupt()

    def _list(self, names: Collection[str]) -> _Listing:
        with self._lake.explained():
            listing = _Listing(s3=self._lake.s3_properties())
            # `runs` is first in SCHEMAS, so that no run is seen without its steps.
            for name in (name for name in SCHEMAS if name in names):
                table = self._lake.table(name)
                source = views.source_of(table, self._files) if table else views.Source()
                listing.sources[name] = source
                if table and source.deleted:
                    folders = tuple(f"{each}/" for each in table_folder.data_folders(table))
                    listing.folders.update(folders)
                    listing.strays.update(p for p in source.deleted if not p.startswith(folders))
        return listing

    def _can_serve(self, shared: Connection, wanted: _Listing) -> bool:
        """Whether it reaches those files with today's keys, and is neither bloated nor broken."""
        has = self._reaches
        if not (wanted.folders <= has.folders and wanted.strays <= has.strays):
            return False
        if wanted.s3 != has.s3 or self._replaced_files >= _REPLACED_FILES:
            return False
        try:
            ((used,),) = shared.sql(_MEMORY_USED).fetchall()
        except duckdb.Error:  # after an internal error DuckDB refuses every query
            return False
        return self._megabytes is not None or used < _CACHED_BYTES  # a limit evicts by itself


@contextmanager
def explained() -> Iterator[None]:
    """Turn DuckDB's error into a RunreelError, without its echo of our own SQL."""
    try:
        yield
    except (duckdb.Error, OSError, OverflowError) as error:
        cause = str(error).partition("\n\nLINE ")[0].strip()
        raise RunreelError(f"the query failed: {cause}") from error


@contextmanager
def true_cause(database: Connection, sql: str, parameters: Sequence[Any]) -> Iterator[None]:
    """Raise a streamed query's real error, in place of an interruption.

    When one of DuckDB's threads fails in a streamed result, the reader may hear only that it was
    interrupted. The same query, run with its rows thrown away, raises the real error.
    """
    try:
        yield
    except (duckdb.Error, OSError) as error:
        if str(error).startswith("INTERRUPT") and _only_selects(database, sql):
            database.execute(f"EXPLAIN ANALYZE {sql}", parameters)
        raise


def _connect(tables: Collection[str], listing: _Listing) -> Connection:
    """A new database that can reach the listed places, with empty views. It downloads nothing."""
    database = duckdb.connect(config={"autoinstall_known_extensions": False})
    database.execute("SET GLOBAL TimeZone = 'UTC'")
    database.execute("SET GLOBAL python_enable_replacements = false")
    database.execute("SET enable_progress_bar = false")
    if any(place.startswith("s3://") for place in listing.folders | listing.strays):
        s3_access.grant(database, listing.s3)
    for name in tables:
        views.create(database, name)
    return database


def _lock_down(database: Connection, listing: _Listing, megabytes: int | None) -> None:
    """Confine the database for good to the listed places, whose files it may then cache."""
    known = {name for (name,) in database.sql("SELECT name FROM duckdb_settings()").fetchall()}
    limits = {} if megabytes is None else {"memory_limit": f"{megabytes}MB", "temp_directory": ""}
    for name, value in {
        **dict.fromkeys(known & set(_CREDENTIALS), ""),
        **limits,
        "autoload_known_extensions": False,
        # A data file never changes.
        "parquet_metadata_cache": True,
        "enable_http_metadata_cache": True,
        "validate_external_file_cache": "NO_VALIDATION",
        "allowed_directories": list(map(views.local, listing.folders)),
        "allowed_paths": list(map(views.local, listing.strays)),
        "enable_external_access": False,
        "lock_configuration": True,
    }.items():
        database.execute(f"SET GLOBAL {name} = ?", [value])


def _only_selects(database: Connection, sql: str) -> bool:
    kinds = [statement.type for statement in database.extract_statements(sql)]
    return kinds == [duckdb.StatementType.SELECT]
