"""Captures `sqlite3`. Its offline connection is an empty database in memory."""

import functools
import os
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import PurePath
from types import ModuleType
from typing import Any

from runreel.producers.capture.stores import methods, offline
from runreel.producers.capture.stores.methods import Method
from runreel.producers.capture.stores.rows import Rows
from runreel.producers.context import within
from runreel.producers.patching.rebinding import rebind
from runreel.producers.patching.stand_ins import Function, called_by, stand_in, wrap_method
from runreel.producers.sdk.scope import Scope

_CURSORS_STATE = ("description", "rowcount", "lastrowid")
_new_cursor = sqlite3.Connection.cursor


def patch(module: ModuleType) -> None:
    """Capture connecting, queries, rows and the ends of transactions."""
    command = Method(name="", state=_state, show=_show, connection=lambda c: c.connection)
    rows = Rows(
        reading=replace(command, name="sqlite3.fetch"),
        columns=lambda cursor: [column[0] for column in cursor.description or ()],
        raw=_without_row_factory,
        made=_through_row_factory,
        position=lambda cursor: {"rowcount": cursor.rowcount},
        size=_size,
    )
    query = replace(command, result=lambda *_: None, rebuild=lambda c, *_: c, rows=rows.follow)
    methods.capture(
        module.Cursor,
        execute=replace(query, name="sqlite3.execute", request=_query),
        executemany=replace(query, name="sqlite3.executemany", request=_query, iterates="seq"),
        executescript=replace(query, name="sqlite3.executescript", request=_query),
    )
    rows.capture(module.Cursor, fetchone="one", fetchmany="many", fetchall="all", __next__="next")
    for name in ("execute", "executemany", "executescript"):
        wrap_method(module.Connection, name, functools.partial(_on_a_new_cursor, name=name))
    ending = Method(name="", state=lambda c: _in_transaction(c), show=_show_connection)
    methods.capture(
        module.Connection,
        commit=replace(ending, name="sqlite3.commit"),
        rollback=replace(ending, name="sqlite3.rollback"),
        __exit__=replace(
            ending,
            name=lambda _, error, *__: f"sqlite3.{'rollback' if error else 'commit'}",
            rebuild=lambda *_: False,
        ),
    )
    for name in filter(vars(module.Connection).get, ("backup", "blobopen", "serialize")):
        wrap_method(module.Connection, name, _refused_offline)
    connect = stand_in(module.connect, _connecting(called_by(module.connect)), "sqlite3")
    rebind(module, {"connect": connect})
    module.dbapi2.connect = connect


def _connecting(real: Function) -> Function:
    def connect_offline(_: object, __: object, *args: Any, **options: Any) -> Any:
        names = ("database", "timeout", "detect_types", "isolation_level", "check_same_thread")
        options |= zip((*names, "factory", "cached_statements", "uri"), args, strict=False)
        options["factory"] = _weakly_held(options.get("factory", sqlite3.Connection))
        del options["database"]
        with within(None):
            return offline.made_offline(real(":memory:", **options | {"check_same_thread": False}))

    def request(_: object, database: Any, *__: Any, **___: Any) -> dict[str, str]:
        return {"database": PurePath(os.fsdecode(database).partition("?")[0]).name}

    method = Method(
        name="sqlite3.connect",
        request=request,
        result=lambda *_: None,
        rebuild=connect_offline,
        sets_up=True,
    )
    return methods.captured_function(real, method)


@functools.cache
def _weakly_held(factory: Any) -> Any:
    """The C class takes no weak references."""
    if factory is not sqlite3.Connection:
        return factory
    return type("Connection", (factory,), {"__module__": "sqlite3"})


def _on_a_new_cursor(original: Function, name: str) -> Function:
    @functools.wraps(original)
    def query(connection: Any, /, *args: Any, **kwargs: Any) -> Any:
        if not (offline.is_captured() or offline.is_offline(connection) or offline.scope_now()):
            return original(connection, *args, **kwargs)
        return getattr(_new_cursor(connection), name)(*args, **kwargs)

    query.is_captured = offline.is_captured  # type: ignore[attr-defined]
    return query


def _refused_offline(original: Function) -> Function:
    @functools.wraps(original)
    def call(connection: Any, /, *args: Any, **kwargs: Any) -> Any:
        if any(map(offline.is_offline, (connection, *args[:1], kwargs.get("target")))):
            offline.refuse(f"sqlite3's {original.__name__}")
        return original(connection, *args, **kwargs)

    return call


def _query(_: object, sql: str, parameters: Any = ()) -> dict[str, Any]:
    """An object that SQLite adapts is kept as what it becomes."""
    return {"sql": sql, "parameters": _adapted(parameters)}


def _adapted(value: Any, depth: int = 0) -> Any:
    if value is None or type(value) in (str, int, float, bytes):
        return value
    if depth < 2 and isinstance(value, dict):
        return {name: _adapted(each, depth + 1) for name, each in value.items()}
    if depth < 2 and isinstance(value, list | tuple | sqlite3.Row):
        return [_adapted(each, depth + 1) for each in value]
    is_standard = type(value).__module__ in ("builtins", "datetime", "decimal", "uuid")
    return value if is_standard else sqlite3.adapt(value, sqlite3.PrepareProtocol, value)


def _size(cursor: Any, size: int | None = None) -> int | None:
    size = cursor.arraysize if size is None else size
    return size if size > 0 else None


def _in_transaction(connection: Any) -> dict[str, Any] | None:
    try:
        changes = connection.total_changes
        return {"in_transaction": connection.in_transaction, "total_changes": changes}
    except sqlite3.ProgrammingError:  # it is closed
        return None


def _state(cursor: Any) -> dict[str, Any]:
    return {
        "columns": cursor.description and [column[0] for column in cursor.description],
        "rowcount": cursor.rowcount,
        "lastrowid": cursor.lastrowid,
        "connection": _in_transaction(cursor.connection),
    }


def _show(cursor: Any, state: dict[str, Any], scope: Scope) -> None:
    offline.show_state(sqlite3.Cursor, _CURSORS_STATE)
    if "columns" in state:
        names = state["columns"]
        state["description"] = names and tuple((name, *[None] * 6) for name in names)
    offline.state_of(cursor, scope).update(state)
    if state.get("connection"):
        _show_connection(cursor.connection, state["connection"], scope)


def _show_connection(connection: Any, state: dict[str, Any], scope: Scope) -> None:
    offline.show_state(sqlite3.Connection, ("in_transaction", "total_changes"))
    offline.state_of(connection, scope).update(state)


@contextmanager
def _without_row_factory(cursor: Any) -> Iterator[None]:
    factory, cursor.row_factory = cursor.row_factory, None
    try:
        yield
    finally:
        cursor.row_factory = factory


def _through_row_factory(cursor: Any, rows: list[Any]) -> list[Any]:
    if (factory := cursor.row_factory) is None:
        return rows
    scope = offline.scope_now()
    if scope and scope.player and isinstance(factory, type) and issubclass(factory, sqlite3.Row):
        cursor = _cursor_with(tuple(column[0] for column in cursor.description))
    return [factory(cursor, row) for row in rows]


@functools.lru_cache(256)
def _cursor_with(names: tuple[str, ...]) -> Any:
    """`Row` takes its names from inside a cursor, so it needs one that really has these columns."""
    columns = ", ".join('null as "{}"'.format(name.replace('"', '""')) for name in names)
    with within(None):
        cursor = sqlite3.connect(":memory:").execute(f"select {columns}")
        cursor.connection.close()
    return cursor
