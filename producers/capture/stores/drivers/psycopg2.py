"""Captures psycopg2, whose offline connection is one that has failed before it reached anything."""

import functools
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from types import ModuleType, SimpleNamespace
from typing import Any

import psycopg2
from psycopg2 import errors, extensions

from runreel.producers.capture.stores import methods, offline, portable
from runreel.producers.capture.stores.methods import Method
from runreel.producers.capture.stores.rows import Rows
from runreel.producers.patching.rebinding import rebind
from runreel.producers.patching.stand_ins import Function, called_by, stand_in, wrap_method
from runreel.producers.sdk.scope import Scope

_OF_A_CURSOR = ("rowcount", "rownumber", "statusmessage", "lastrowid", "closed")
_OF_A_COLUMN = ("name", "type_code", "display_size", "internal_size", "precision", "scale")
_OF_A_SERVER = ("server_version", "encoding", "protocol_version")
_OF_A_SESSION = ("isolation_level", "readonly", "deferrable", "autocommit")


def patch(module: ModuleType) -> None:
    """Capture connecting, queries, rows and the ends of transactions."""
    failing = Method(name="", error=_error, rebuild_error=_same_error)
    of_cursor = replace(failing, state=_state, show=_show, connection=lambda c: c.connection)
    rows = Rows(
        reading=replace(of_cursor, name="psycopg2.fetch"),
        columns=lambda cursor: [column[0] for column in cursor.description or ()],
        raw=_without_row_factory,
        made=_through_row_factory,
        position=lambda cursor: {"rowcount": cursor.rowcount, "rownumber": cursor.rownumber},
    )
    query = replace(of_cursor, request=_query, rows=rows.follow)
    methods.capture(
        extensions.cursor,
        execute=replace(query, name="psycopg2.execute"),
        executemany=replace(query, name="psycopg2.executemany", iterates="vars_list"),
        callproc=replace(query, name="psycopg2.callproc", rows=None),
        scroll=replace(query, name="psycopg2.scroll"),
        mogrify=replace(query, name="psycopg2.mogrify", rows=None, state=lambda _: None),
    )
    rows.capture(extensions.cursor, fetchone="one", fetchmany="many", fetchall="all")
    rows.capture(extensions.cursor, __next__="next")
    wrap_method(extensions.cursor, "__iter__", _iterable_offline)
    wrap_method(extensions.cursor, "close", functools.partial(_closing, method=of_cursor))
    ending = replace(failing, state=_connections_state, show=_show_connection)
    methods.capture(
        extensions.connection,
        commit=replace(ending, name="psycopg2.commit"),
        rollback=replace(ending, name="psycopg2.rollback"),
    )
    connecting = replace(
        failing,
        name="psycopg2.connect",
        result=lambda _, made: {name: getattr(made, name) for name in _OF_A_SERVER},
        rebuild=_connect_offline,
        sets_up=True,
    )
    connect = methods.captured_function(called_by(module.connect), connecting)
    rebind(module, {"connect": stand_in(module.connect, connect, "psycopg2")})
    portable.converters[extensions.Binary] = "$adapted", lambda value: value.adapted
    portable.converters[extensions.AsIs] = "$adapted", lambda value: value.adapted
    portable.builders["$adapted"] = lambda value: value


class _Offline(extensions.connection):  # type: ignore[misc]
    """Puts plain attributes and methods in the places of those that ask libpq."""

    closed = transaction_status = 0
    status = extensions.STATUS_READY
    server_version, encoding, protocol_version = 170000, "UTF8", 3
    autocommit, isolation_level, readonly, deferrable = False, None, None, None

    def __init__(self, *_: Any, **__: Any) -> None:
        with suppress(psycopg2.OperationalError):  # which comes before any host is looked for
            super().__init__("sslmode=offline")

    @property
    def info(self) -> Any:
        known = {name: getattr(self, name) for name in ("server_version", "transaction_status")}
        return SimpleNamespace(host="offline", port=0, **known)

    def cursor(self, name: Any = None, cursor_factory: Any = None, *_: Any, **__: Any) -> Any:
        if self.closed:
            raise psycopg2.InterfaceError("connection already closed")
        cursor = (cursor_factory or self.cursor_factory or extensions.cursor)(self, name)
        if (scope := offline.scope_now()) and scope.player:
            _show(cursor, {"closed": False}, scope)
        return cursor

    def get_transaction_status(self) -> int:
        return self.transaction_status

    def set_session(self, *args: Any, **options: Any) -> None:
        given = dict(zip(_OF_A_SESSION, args, strict=False)) | options
        for name, value in given.items():
            setattr(self, name, getattr(self, name) if value is None else value)

    def set_isolation_level(self, level: int | None) -> None:
        self.autocommit, self.isolation_level = level == 0, level or None

    def set_client_encoding(self, encoding: str) -> None:
        self.encoding = encoding.upper().replace("-", "")

    def close(self) -> None:
        self.closed = 1

    def __enter__(self) -> Any:
        return self

    def __exit__(self, error: object, *_: object) -> None:
        self.rollback() if error else self.commit()


def _connect_offline(_: object, kept: Any, dsn: Any = None, *args: Any, **options: Any) -> Any:
    options |= zip(("connection_factory", "cursor_factory"), args, strict=False)
    connection = _offline_class(options.get("connection_factory"))("")
    vars(connection).update({name: (kept or {})[name] for name in _OF_A_SERVER if kept})
    if options.get("cursor_factory"):
        connection.cursor_factory = options["cursor_factory"]
    return offline.made_offline(connection)


@functools.cache
def _offline_class(factory: Any) -> Any:
    if not isinstance(factory, type) or factory is extensions.connection:
        return _Offline
    return type(factory.__name__, (factory, _Offline), {})


def _iterable_offline(original: Function) -> Function:
    @functools.wraps(original)
    def iterate(cursor: Any) -> Any:
        return cursor if offline.is_offline(cursor.connection) else original(cursor)

    return iterate


def _closing(original: Function, method: Method) -> Function:
    """Only a named cursor tells the server."""
    named = methods.captured(original, replace(method, name="psycopg2.close"))

    @functools.wraps(original)
    def close(cursor: Any) -> Any:
        if cursor.name is not None:
            return named(cursor)
        if offline.connections and (scope := offline.scope_now()) and scope.player:
            _show(cursor, {"closed": True}, scope)
        return original(cursor)

    return close


def _query(_: object, *args: Any, **kwargs: Any) -> dict[str, Any]:
    sql, parameters, *_ = *args, *kwargs.values(), None
    return {"sql": sql if isinstance(sql, str | bytes) else repr(sql), "parameters": parameters}


def _connections_state(connection: Any) -> dict[str, Any]:
    in_transaction = connection.get_transaction_status()
    return {
        "closed": connection.closed,
        "status": connection.status,
        "transaction_status": in_transaction,
    }


def _show_connection(connection: Any, state: dict[str, Any], scope: Scope) -> None:
    if offline.is_offline(connection):
        vars(connection).update({name: state[name] for name in _connections_state(connection)})


def _state(cursor: Any) -> dict[str, Any]:
    state = {name: getattr(cursor, name) for name in _OF_A_CURSOR}
    state["columns"] = cursor.description and [list(column)[:6] for column in cursor.description]
    return state | {"connection": _connections_state(cursor.connection)}


def _show(cursor: Any, state: dict[str, Any], scope: Scope) -> None:
    offline.show_state(extensions.cursor, ("description", *_OF_A_CURSOR))
    if "columns" in state:
        state["description"] = state["columns"] and tuple(
            extensions.Column(**dict(zip(_OF_A_COLUMN, column, strict=True)))
            for column in state["columns"]
        )
    offline.state_of(cursor, scope).update(state)
    if "connection" in state:
        _show_connection(cursor.connection, state["connection"], scope)


@contextmanager
def _without_row_factory(cursor: Any) -> Iterator[None]:
    factory, cursor.row_factory = cursor.row_factory, None
    try:
        yield
    finally:
        cursor.row_factory = factory


def _through_row_factory(cursor: Any, rows: list[Any]) -> list[Any]:
    """A factory makes an empty row, which is then filled by position."""
    if cursor.row_factory is None:
        return rows
    made = [cursor.row_factory(cursor) for _ in rows]
    for row, values in zip(made, rows, strict=True):
        for at, value in enumerate(values):
            row[at] = value
    return made


def _error(error: Any) -> dict[str, Any] | None:
    if not isinstance(error, psycopg2.Error):
        return None
    fields = {name: getattr(error.diag, name) for name in dir(error.diag) if name[0] != "_"}
    return {
        "class": type(error).__name__,
        "args": list(error.args),
        "state": {"pgcode": error.pgcode, "pgerror": error.pgerror},
        "fields": {name: value for name, value in fields.items() if value is not None},
    }


def _same_error(kept: dict[str, Any]) -> BaseException:
    kind: Any = getattr(errors, kept["class"], None)
    is_its_own = isinstance(kind, type) and issubclass(kind, psycopg2.Error)
    error: Any = (kind if is_its_own else psycopg2.Error)(*kept["args"])
    error.__setstate__(kept["state"])
    if (scope := offline.scope_now()) and scope.player:
        offline.show_state(psycopg2.Error, ["diag"])
        names = [name for name in dir(extensions.Diagnostics) if name[0] != "_"]
        fields = {name: kept["fields"].get(name) for name in names}
        offline.state_of(error, scope)["diag"] = SimpleNamespace(**fields)
    return error  # type: ignore[no-any-return]
