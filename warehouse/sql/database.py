"""DuckDB over the data files of one snapshot of each table."""

import importlib.util
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import duckdb

from runreel.errors import RunreelError
from runreel.sinks.tables import SCHEMAS
from runreel.warehouse.sql.statements import literal

_KEPT_BYTES, _KEPT_FILES = 256 << 20, 1000
_MEMORY_USED = "SELECT sum(memory_usage_bytes) FROM duckdb_memory()"


def connect(files: Mapping[str, Sequence[str]], s3: Mapping[str, str]) -> duckdb.DuckDBPyConnection:
    """A database with one view for each table in `files`. It downloads nothing."""
    database = duckdb.connect(config={"autoinstall_known_extensions": False})
    database.execute("SET GLOBAL TimeZone = 'UTC'")
    database.execute("SET python_enable_replacements = false")
    database.execute("SET enable_progress_bar = false")
    if any(path.startswith("s3://") for paths in files.values() for path in paths):
        _reach_s3(database, s3)
    for name, paths in files.items():
        # The empty table supplies every column, whatever the files have.
        database.from_arrow(SCHEMAS[name].empty_table()).create(f"_{name}")
        define(database, name, paths)
    return database


def define(database: duckdb.DuckDBPyConnection, name: str, paths: Sequence[str]) -> None:
    """Point one of `connect`'s views at these files. A query that has begun keeps the old ones."""
    query = f"SELECT * FROM _{name}"
    if paths:
        listed = ", ".join(literal(_unglobbed(path.removeprefix("file://"))) for path in paths)
        scan = f"read_parquet([{listed}], hive_partitioning = false, union_by_name = true)"
        query += f" UNION ALL BY NAME SELECT * FROM {scan}"
    database.execute(f"CREATE OR REPLACE VIEW {name} AS {query}")


class Kept:
    """A database that outlives its queries, with the footers and columns that they fetched.

    It trusts no file to change, so it may read the warehouse alone, and only a SELECT runs on it.
    """

    def __init__(self, folder: str, s3: Mapping[str, str]) -> None:
        self._s3 = dict(s3)
        self._files: dict[str, Sequence[str]] = {name: [] for name in SCHEMAS}
        self._replaced = 0
        self._database = connect(self._files, s3)
        if folder.startswith("s3://"):
            _reach_s3(self._database, s3)
        for name, value in {
            "python_enable_replacements": False,
            "parquet_metadata_cache": True,
            "enable_http_metadata_cache": True,
            "validate_external_file_cache": "NO_VALIDATION",
            "allowed_directories": [folder.removeprefix("file://") + "/"],
            "enable_external_access": False,
        }.items():
            self._database.execute(f"SET GLOBAL {name} = ?", [value])

    def serves(self, s3: Mapping[str, str]) -> bool:
        """Not once the keys are renewed, nor when it has grown large or broken down."""
        if self._s3 != s3:
            return False
        try:
            ((used,),) = self._database.sql(_MEMORY_USED).fetchall()
        except duckdb.Error:  # after an internal error DuckDB refuses every query
            return False
        return bool(used < _KEPT_BYTES and self._replaced < _KEPT_FILES)

    def select(
        self, files: Mapping[str, Sequence[str]], sql: str, parameters: Sequence[Any]
    ) -> duckdb.DuckDBPyConnection | None:
        """A connection with the result. None if the SQL does more than select from the tables."""
        if not _only_selects(self._database, sql):
            return None
        try:
            for name, paths in files.items():
                if paths != self._files[name]:
                    define(self._database, name, paths)
                    self._replaced += len(set(self._files[name]).difference(paths))
                    self._files[name] = paths
            return self._database.cursor().execute(sql, parameters)
        except (duckdb.PermissionException, duckdb.CatalogException):
            return None


@contextmanager
def explained() -> Iterator[None]:
    try:
        yield
    except (duckdb.Error, OSError, OverflowError) as error:
        cause = str(error).partition("\n\nLINE ")[0].strip()
        raise RunreelError(f"the query failed: {cause}") from error


@contextmanager
def true_cause(
    database: duckdb.DuckDBPyConnection, sql: str, parameters: Sequence[Any]
) -> Iterator[None]:
    """When one of DuckDB's threads fails in a streamed result, the reader may hear only that it
    was interrupted. The same query, run with its rows thrown away, raises the real error."""
    try:
        yield
    except (duckdb.Error, OSError) as error:
        if str(error).startswith("INTERRUPT") and _only_selects(database, sql):
            database.execute(f"EXPLAIN ANALYZE {sql}", parameters)
        raise


def _only_selects(database: duckdb.DuckDBPyConnection, sql: str) -> bool:
    kinds = [statement.type for statement in database.extract_statements(sql)]
    return kinds == [duckdb.StatementType.SELECT]


def _unglobbed(path: str) -> str:
    return "".join(f"[{mark}]" if mark in "[*?" else mark for mark in path)


def _reach_s3(database: duckdb.DuckDBPyConnection, s3: Mapping[str, str]) -> None:
    wheel: Any = importlib.util.find_spec("duckdb_extension_httpfs")
    database.load_extension(str(next(Path(wheel.origin).parent.rglob("httpfs.duckdb_extension"))))
    endpoint = urlsplit(s3.get("s3.endpoint", ""))
    options = {
        "KEY_ID": s3.get("s3.access-key-id"),
        "SECRET": s3.get("s3.secret-access-key"),
        "SESSION_TOKEN": s3.get("s3.session-token"),
        "REGION": s3.get("s3.region"),
        "ENDPOINT": endpoint.netloc,
        "URL_STYLE": "path" if endpoint.netloc else None,
        "USE_SSL": "false" if endpoint.scheme == "http" else None,
    }
    given = "".join(f", {name} {literal(value)}" for name, value in options.items() if value)
    database.execute(f"CREATE SECRET (TYPE s3{given})")
