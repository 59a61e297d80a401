"""Gives a DuckDB database the warehouse's way into S3."""

import importlib.util
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

import duckdb

from runreel.sinks.s3 import properties as s3
from runreel.warehouse.sql.statements import literal


def grant(database: duckdb.DuckDBPyConnection, properties: Mapping[str, str]) -> None:
    """Let the database reach S3 as `Lake.s3_properties` says. Nothing is requested yet."""
    wheel: Any = importlib.util.find_spec("duckdb_extension_httpfs")
    database.load_extension(str(next(Path(wheel.origin).parent.rglob("httpfs.duckdb_extension"))))
    endpoint = urlsplit(properties.get(s3.ENDPOINT, ""))
    in_path = endpoint.netloc and not s3.truth(properties, s3.VIRTUAL)
    options = {
        "KEY_ID": properties.get(s3.KEY_ID),
        "SECRET": properties.get(s3.SECRET),
        "SESSION_TOKEN": properties.get(s3.TOKEN),
        "REGION": properties.get(s3.REGION),
        "ENDPOINT": endpoint.netloc + endpoint.path.rstrip("/"),
        "URL_STYLE": "path" if in_path else "vhost",
        "USE_SSL": "false" if endpoint.scheme == "http" else "true",
        "KMS_KEY_ID": properties.get(s3.KMS_KEY),
    }
    if s3.PROXY in properties:
        proxy = urlsplit(properties[s3.PROXY])
        options |= {  # in the secret, since a page's query may read the settings
            "HTTP_PROXY": proxy.netloc.rpartition("@")[2],
            "HTTP_PROXY_USERNAME": unquote(proxy.username or ""),
            "HTTP_PROXY_PASSWORD": unquote(proxy.password or ""),
        }
    given = "".join(f", {name} {literal(value)}" for name, value in options.items() if value)
    database.execute(f"CREATE SECRET (TYPE s3{given})")
    limits = s3.DEFAULTS | dict(properties)
    for name, value in {
        "http_timeout": math.ceil(s3.seconds(limits, s3.REQUEST_TIMEOUT)),
        "http_retries": s3.count(limits, s3.NUM_RETRIES),
        "http_retry_wait_ms": 500,  # its own 100 gives a busy store no rest
        "ca_cert_file": properties.get(s3.CA_BUNDLE, ""),
    }.items():
        database.execute(f"SET GLOBAL {name} = ?", [value])
