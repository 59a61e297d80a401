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
        query = f"SELECT * FROM _{name}"
        if paths:
            listed = ", ".join(literal(_unglobbed(path.removeprefix("file://"))) for path in paths)
            scan = f"read_parquet([{listed}], hive_partitioning = false, union_by_name = true)"
            query += f" UNION ALL BY NAME SELECT * FROM {scan}"
        database.execute(f"CREATE VIEW {name} AS {query}")
    return database


def literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


@contextmanager
def explained() -> Iterator[None]:
    try:
        yield
    except (duckdb.Error, OSError, OverflowError) as error:
        cause = str(error).partition("\n\nLINE ")[0].strip()
        raise RunreelError(f"the query failed: {cause}") from error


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
