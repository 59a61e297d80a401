"""Gives a DuckDB database the warehouse's way into S3."""

import importlib.util
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import duckdb

from runreel.warehouse.sql.statements import literal


def grant(database: duckdb.DuckDBPyConnection, s3: Mapping[str, str]) -> None:
    """Let the database read S3 as these `s3.` properties of PyIceberg say."""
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
