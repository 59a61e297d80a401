"""Notices the common clients whose traffic never passes through Python's sockets.

Each public function watches one driver. `patching/watched_libraries.py` lists their modules.
"""

import os
import sys
from types import ModuleType
from typing import Any

from runreel.producers.crossings.acts import Act
from runreel.producers.patching.rebinding import rebind
from runreel.producers.watch.files import absolute
from runreel.producers.watch.noticing import Describe, notice_methods, stand_in

_QUERIES = ("execute", "executemany")


def _server(host: Any, port: Any) -> list[Act]:
    return [Act("network", f"{host or 'localhost'}:{port}")]


def _named(name: str) -> Describe:
    return lambda *_, **__: [Act("network", name)]


def _postgres(given: dict[str, Any]) -> list[Act]:
    host = given.get("host") or given.get("hostaddr") or os.environ.get("PGHOST")
    return _server(host, given.get("port") or os.environ.get("PGPORT") or 5432)


def _used(connection: Any, *_: Any, **__: Any) -> list[Act]:
    return _server(connection.info.host, connection.info.port)


def _connecting(module: ModuleType, describe: Describe) -> None:
    rebind(module, {"connect": stand_in(module.connect, describe, module.__name__)})


def watch_psycopg(module: ModuleType) -> None:
    """Watch psycopg 3's connections, and each wait for their server."""

    def connect(_: type, conninfo: str = "", **options: Any) -> list[Act]:
        return _postgres(module.conninfo.conninfo_to_dict(conninfo) | options)

    for connection in (module.Connection, module.AsyncConnection):
        notice_methods(connection, ["connect"], connect)
        notice_methods(connection, ["wait"], _used)
    rebind(module, {"connect": module.Connection.connect})


def watch_psycopg2(module: ModuleType) -> None:
    """Watch psycopg2's connections, queries, copies and commits."""

    def connect(dsn: str | None = None, *_: Any, **options: Any) -> list[Act]:
        return _postgres(module.extensions.parse_dsn(dsn or "") | options)

    _connecting(module, connect)
    methods = (*_QUERIES, "callproc", "copy_expert", "copy_from", "copy_to")
    notice_methods(module.extensions.cursor, methods, lambda of, *_, **__: _used(of.connection))
    notice_methods(module.extensions.connection, ["commit", "lobject"], _used)


def watch_asyncpg(module: ModuleType) -> None:
    """Watch asyncpg at the check that each query makes first, since on uvloop it sends from C."""

    def checked(connection: Any) -> list[Act]:
        frame = sys._getframe()
        while frame.f_back and not str(frame.f_globals.get("__name__")).startswith("asyncpg."):
            frame = frame.f_back
        sends = frame.f_code.co_name not in ("_reset", "cursor", "transaction")
        return _postgres_at(connection._addr) if sends else []

    notice_methods(module.Connection, ["_check_open"], checked)


def _postgres_at(address: Any) -> list[Act]:
    return _server(*address[:2]) if isinstance(address, tuple) else [Act("network", address)]


def watch_mysqlclient(module: ModuleType) -> None:
    """Watch mysqlclient's connections, queries and commits."""

    def connect(_: Any, host: Any = None, *args: Any, **options: Any) -> list[Act]:
        return _server(host, options.get("port") or 3306)

    def used(connection: Any, *_: Any) -> list[Act]:
        return _server(connection.get_host_info().partition(" ")[0], connection.port)

    notice_methods(module.Connection, ["__init__"], connect)
    notice_methods(module.Connection, ["query", "commit"], used)


def watch_pyodbc(module: ModuleType) -> None:
    """Watch pyodbc's connections, queries and commits."""
    _connecting(module, _named("odbc"))
    for owner in (module.Connection, module.Cursor):
        notice_methods(owner, [*_QUERIES, "commit"], _named("odbc"))


def watch_duckdb(module: ModuleType) -> None:
    """Watch the opening of a DuckDB file."""

    def connect(database: Any = "", read_only: bool = False, *_: Any, **__: Any) -> list[Act]:
        if str(database)[:1] in ("", ":"):
            return []
        return [Act("database" if read_only else "write", absolute(database))]

    _connecting(module, connect)


def watch_grpc(module: ModuleType) -> None:
    """Watch the calls on a gRPC channel."""

    def called(method: Any, *_: Any, **__: Any) -> list[Act]:
        target = getattr(method, "_target", b"grpc").decode()
        return [Act("network", target.rpartition("/")[2])]

    for name, owner in vars(module).items():
        if name.endswith("MultiCallable") and name.lstrip("_").startswith(("Unary", "Stream")):
            notice_methods(owner, ["__call__", "future", "with_call"], called)


def watch_confluent_kafka(module: ModuleType) -> None:
    """Watch confluent-kafka's producers and consumers."""
    notice_methods(module.Producer, ["produce", "produce_batch"], _named("kafka"))
    notice_methods(module.Consumer, ["commit", "consume", "poll"], _named("kafka"))
