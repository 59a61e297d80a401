"""Puts the watch in place, on each library as it is imported."""

from functools import cache

from runreel.producers.patching.imports import failed, when_imported

_LIBRARIES = {
    "files": ("io",),
    "programs": ("os", "subprocess", "gevent.subprocess", "multiprocessing.process", "uvloop"),
    "sockets": ("socket", "ssl", "gevent.socket", "gevent.ssl", "uvloop"),
    "variables": ("os",),
    "sqlite": ("sqlite3",),
    "drivers:watch_asyncpg": ("asyncpg",),
    "drivers:watch_confluent_kafka": ("confluent_kafka.cimpl",),
    "drivers:watch_duckdb": ("duckdb",),
    "drivers:watch_grpc": ("grpc._channel", "grpc.aio._channel"),
    "drivers:watch_mysqlclient": ("MySQLdb.connections",),
    "drivers:watch_psycopg": ("psycopg",),
    "drivers:watch_psycopg2": ("psycopg2",),
    "drivers:watch_pyodbc": ("pyodbc",),
}


@cache
def install() -> None:
    """Watch each library that is loaded, and the others as they load. Later calls do nothing."""
    for patcher, libraries in _LIBRARIES.items():
        for library in libraries:
            when_imported(library, f"runreel.producers.watch.{patcher}")


def is_installed() -> bool:
    """Whether the watch is in place, and its patch of files has worked."""
    return install.cache_info().currsize > 0 and "files" not in failed
