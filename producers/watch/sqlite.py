"""Notices queries on a SQLite file. For a replay it asks SQLite whether each one would write."""

import functools
import re
import sqlite3
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from types import ModuleType
from typing import Any
from urllib.parse import unquote, urlsplit

from runreel.producers.crossings.acts import Act
from runreel.producers.patching.rebinding import rebind
from runreel.producers.patching.stand_ins import set_method
from runreel.producers.watch.files import absolute
from runreel.producers.watch.noticing import is_replay, looking, notice_methods, stand_in

_execute = sqlite3.Cursor.execute
_ATTACHED = re.compile(r"""\battach\s+(?:database\s+)?['"]([^'":][^'"]*)""", re.IGNORECASE)
_COMMENTS = re.compile(r"--[^\n]*|/\*.*?\*/|[\s;]", re.DOTALL)
_WAL = 5  # among the journal modes of SQLite's bytecode, where -1 only asks


def patch(module: ModuleType) -> None:
    """Watch the connections, statements, backups and blobs of `sqlite3`."""
    for owner in (module.Connection, module.Cursor):
        notice_methods(owner, ["execute"], _executed)
        notice_methods(owner, ["executemany"], lambda of, *_: _all_written(_connection(of)))
        notice_methods(owner, ["executescript"], _scripted)
    notice_methods(module.Connection, ["backup"], lambda _, target, **__: _all_written(target))
    notice_methods(module.Connection, ["blobopen"], _blob_opened)
    for name in ("set_authorizer", "set_trace_callback"):
        set_method(module.Connection, name, _hide_our_statements(vars(module.Connection)[name]))
    connect = stand_in(module.connect, _connected, "sqlite3")
    rebind(module, {"connect": connect})
    module.dbapi2.connect = connect


def _hide_our_statements(setter: Any) -> Any:
    """Wrap a callback's setter, so that the callback neither hears nor refuses our statements."""

    def spared(callback: Any) -> Any:
        @functools.wraps(callback, updated=())
        def call(*args: Any) -> Any:
            return sqlite3.SQLITE_OK if looking.now else callback(*args)

        return None if callback is None else call

    @functools.wraps(setter)
    def set_callback(connection: Any, *args: Any, **named: Any) -> Any:
        return setter(connection, *map(spared, args), **{k: spared(v) for k, v in named.items()})

    return set_callback


def _connected(database: Any, *_: Any, uri: bool = False, **__: Any) -> list[Act]:
    """Describe a connection, which is a write if it makes a missing file."""
    if uri and str(database).startswith("file:"):
        address = urlsplit(database)
        if "mode=" in address.query and "mode=rwc" not in address.query:
            return []
        database = unquote(address.path)
    if database in ("", ":memory:") or Path(path := absolute(database)).exists():
        return []
    return [Act("write", path)]


def _connection(of: Any) -> Any:
    return of.connection if isinstance(of, sqlite3.Cursor) else of


def _executed(of: Any, sql: str, parameters: Any = ()) -> list[Act]:
    files, written = _files(connection := _connection(of)), set[int]()
    if files and is_replay():
        with suppress(sqlite3.Error):  # a statement that does not compile cannot write either
            written.update(_written(connection, sql, parameters))
    return [Act("write" if n in written else "database", path) for n, path in files.items()]


def _scripted(of: Any, script: str) -> list[Act]:
    """Describe each statement of a script.

    A statement that compiles only after those before it have run is taken to write.
    """
    if not is_replay():
        return _executed(of, script)
    connection, acts, statement = _connection(of), [], ""
    for part in script.split(";"):
        statement += f"{part};"
        if sqlite3.complete_statement(statement):
            try:
                _rows(connection, f"explain {statement}" if _COMMENTS.sub("", statement) else "")
                acts += _executed(of, statement)
            except sqlite3.Error:
                acts += _all_written(connection)
                acts += [Act("write", absolute(name)) for name in _ATTACHED.findall(script)]
            statement = ""
    return acts


def _blob_opened(connection: Any, *_: Any, readonly: bool = False, **__: Any) -> list[Act]:
    return _all_written(connection, not readonly)


def _all_written(connection: Any, writes: bool = True) -> list[Act]:
    kind = "write" if writes and is_replay() else "database"
    return [Act(kind, path) for path in _files(connection).values()]


def _files(connection: Any) -> dict[int, str]:
    """Map a connection's database numbers to their files. A database in memory has none."""
    try:
        rows = _rows(connection, "pragma database_list")
    except sqlite3.DatabaseError as error:
        is_refused = getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_AUTH
        return {0: "a SQLite database"} if is_refused else {}
    return {number: absolute(path) for number, _, path in rows if path}


def _written(connection: Any, sql: str, parameters: Any) -> Iterator[int]:
    """Yield the numbers of the databases that a statement would write to."""
    for _, raw, database, second, third, *_ in _rows(connection, f"explain {sql}", parameters):
        operation = _text(raw)
        if operation in ("Vacuum", "Checkpoint") or (operation == "Transaction" and second):
            yield database if database <= 10 else 0
        elif operation == "JournalMode" and third != -1:
            in_wal = _text(_rows(connection, "pragma journal_mode")[0][0]) == "wal"
            if in_wal != (third == _WAL):
                yield database


def _rows(connection: Any, sql: str, parameters: Any = ()) -> list[Any]:
    """Run a statement through a plain cursor, which has no row factory."""
    rows: list[Any] = _execute(sqlite3.Cursor(connection), sql, parameters).fetchall()
    return rows


def _text(value: Any) -> str:
    return value.decode() if isinstance(value, bytes) else str(value)
