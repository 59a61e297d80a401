"""Puts the watch in place, on each library as it is imported."""

from functools import cache

from runreel.producers.patching.imports import failed, when_imported

_DRIVERS = (
    *("MySQLdb.connections", "asyncpg", "confluent_kafka.cimpl", "duckdb", "grpc._channel"),
    *("grpc.aio._channel", "psycopg", "psycopg2", "pyodbc"),
)
_LIBRARIES = {
    "files": ("io",),
    "programs": ("os", "subprocess", "gevent.subprocess", "multiprocessing.process", "uvloop"),
    "sockets": ("socket", "ssl", "gevent.socket", "gevent.ssl", "uvloop"),
    "variables": ("os",),
    "sqlite": ("sqlite3",),
    "drivers": _DRIVERS,
}


@cache
def install() -> None:
    for patcher, libraries in _LIBRARIES.items():
        for library in libraries:
            when_imported(library, f"runreel.producers.watch.{patcher}")


def is_installed() -> bool:
    return install.cache_info().currsize > 0 and "files" not in failed
