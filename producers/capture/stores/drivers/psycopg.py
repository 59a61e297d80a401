"""Captures psycopg 3, sync and async.

Its classes are Python around two objects of libpq, a connection and a result. A replay puts plain
objects in their places, and the driver's own code then gives descriptions and makes rows.
"""

import functools
import inspect
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from types import ModuleType
from typing import Any

from psycopg import DataError
from psycopg.pq import DiagnosticField

from runreel.producers.capture.stores import methods, offline
from runreel.producers.capture.stores.methods import Method
from runreel.producers.capture.stores.rows import Rows
from runreel.producers.patching.rebinding import rebind
from runreel.producers.patching.stand_ins import Function, wrap_method
from runreel.producers.sdk.scope import Scope

_OK, _BAD, _IDLE, _UNKNOWN, _TUPLES = 0, 1, 0, 4, 2  # of libpq's statuses
_PARAMETERS = ("client_encoding", "server_version", "crdb_version", "TimeZone", "DateStyle")
_OPTIONS = ("prepare_threshold", "row_factory", "cursor_factory")
_SETTERS = ("set_autocommit", "set_isolation_level", "set_read_only", "set_deferrable")


def patch(module: ModuleType) -> None:
    """Capture connecting, queries, rows, transactions and pipelines."""
    errors = Method(name="", error=_error, rebuild_error=functools.partial(_same_error, module))
    of_connection = replace(errors, state=_connections_state, show=_show_connection)
    of_cursor = replace(errors, state=_state, show=_show, connection=lambda c: c.connection)
    rows = Rows(
        reading=replace(of_cursor, name="psycopg.fetch"),
        has_rows=lambda cursor: bool(cursor.pgresult and cursor.pgresult.nfields),
        columns=_names,
        raw=_without_row_factory,
        made=lambda cursor, found: list(map(cursor._make_row, found)),
        position=lambda cursor: {"position": cursor._pos},
    )
    moving = replace(of_cursor, rows=rows.follow)
    query = replace(moving, request=_query, result=lambda *_: None)
    for owner in (module.Cursor, module.AsyncCursor, module.ServerCursor, module.AsyncServerCursor):
        is_async, is_named = "Async" in owner.__name__, "Server" in owner.__name__
        methods.capture(
            owner,
            execute=replace(query, name="psycopg.execute", rebuild=lambda c, *_, **__: c),
            executemany=replace(query, name="psycopg.executemany", iterates="params_seq"),
            scroll=replace(moving, name="psycopg.scroll", request=_arguments),
            **{"close": replace(of_cursor, name="psycopg.close")} if is_named else {},
            **{} if is_named else {"nextset": replace(moving, name="psycopg.nextset")},
        )
        following = {"__anext__" if is_async else "__next__": "next"}
        rows.capture(owner, fetchone="one", fetchmany="many", fetchall="all", **following)  # type: ignore[arg-type]
    for owner in (module.Connection, module.AsyncConnection):
        _capture_connection(module, owner, of_connection)
    rebind(module, {"connect": module.Connection.connect})
    _capture_blocks(module, of_connection)
    for owner in (module.sql.Identifier, module.sql.Literal):
        wrap_method(owner, "as_bytes", _without_offline_context)


def _capture_connection(module: ModuleType, owner: Any, of_connection: Method) -> None:
    def connect_offline(kind: Any, kept: Any, conninfo: str = "", **options: Any) -> Any:
        connection = kind(_OfflineLibpq(**kept or {}))
        connection._autocommit = bool(options.get("autocommit"))
        for name in _OPTIONS:
            if options.get(name) is not None:
                setattr(connection, name, options[name])
        if context := options.get("context"):
            connection._adapters = module.adapt.AdaptersMap(context.adapters)
        return offline.made_offline(connection)

    connecting = replace(
        of_connection,
        name="psycopg.connect",
        result=lambda _, connection: _server(connection.pgconn),
        rebuild=connect_offline,
        state=lambda _: None,
        sets_up=True,
    )
    connect = inspect.getattr_static(owner, "connect").__func__
    owner.connect = classmethod(methods.captured(connect, connecting))
    methods.capture(
        owner,
        commit=replace(of_connection, name="psycopg.commit"),
        rollback=replace(of_connection, name="psycopg.rollback"),
    )
    for name in _SETTERS:
        wrap_method(owner, name, methods.unobserved)
    wrap_method(owner, "wait", _waiting_for_nothing)


def _capture_blocks(module: ModuleType, of_connection: Method) -> None:
    def show(block: Any, state: dict[str, Any], scope: Scope) -> None:
        _show_connection(block._conn, state, scope)
        if state["block"]:
            block.status = type(block.status)[state["block"]]

    def state(block: Any) -> dict[str, Any]:
        status = block.status.name if hasattr(block, "force_rollback") else None
        return _connections_state(block._conn) | {"block": status}

    of_block = replace(of_connection, state=state, show=show, connection=lambda b: b._conn)
    for kind in ("Transaction", "Pipeline"):
        name = f"psycopg.{kind.lower()}"
        begin = replace(of_block, name=name, result=lambda *_: None, rebuild=lambda b, _: b)
        end = replace(of_block, name=f"{name}.end", request=_outcome)
        sync = replace(of_block, name=f"{name}.sync")
        methods.capture(getattr(module, kind), __enter__=begin, __exit__=end, sync=sync)
        methods.capture(getattr(module, f"Async{kind}"), __aenter__=begin, __aexit__=end, sync=sync)


class _OfflineLibpq:
    """Stands for libpq's connection, with what the driver reads of it between queries."""

    host, db, user, port, socket, pipeline_status = b"offline", b"", b"", b"0", -1, 0

    def __init__(
        self, version: int = 170000, encoding: str = "utf-8", parameters: Any = ()
    ) -> None:
        self.server_version, self._encoding, self._parameters = version, encoding, dict(parameters)
        self.status, self.transaction_status = _OK, _IDLE

    def parameter_status(self, name: bytes) -> bytes | None:
        value = self._parameters.get(name.decode())
        return None if value is None else str(value).encode()

    def finish(self) -> None:
        self.status, self.transaction_status = _BAD, _UNKNOWN

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        offline.refuse(f"psycopg's use of libpq's {name}")


@dataclass
class _Result:
    """Stands for libpq's result: its status, and each column's name, type, modifier and size."""

    status: int
    columns: list[list[Any]]
    encoding: str

    @property
    def nfields(self) -> int:
        return len(self.columns)

    def fname(self, at: int) -> bytes:
        return str(self.columns[at][0]).encode(self.encoding)

    def ftype(self, at: int) -> Any:
        return self.columns[at][1]

    def fmod(self, at: int) -> Any:
        return self.columns[at][2]

    def fsize(self, at: int) -> Any:
        return self.columns[at][3]


def _server(pgconn: Any) -> dict[str, Any]:
    found = {name: pgconn.parameter_status(name.encode()) for name in _PARAMETERS}
    parameters = {name: value.decode() for name, value in found.items() if value}
    return {
        "version": pgconn.server_version,
        "encoding": pgconn._encoding,
        "parameters": parameters,
    }


def _waiting_for_nothing(original: Function) -> Function:
    """What is not captured may still be local, such as turning autocommit on."""

    def finish(work: Any) -> Any:
        try:
            next(work)
        except StopIteration as stop:
            return stop.value
        return offline.refuse("this call of psycopg")

    def wait(connection: Any, work: Any, *args: Any, **kwargs: Any) -> Any:
        if offline.is_offline(connection):
            return finish(work)
        return original(connection, work, *args, **kwargs)

    async def wait_async(connection: Any, work: Any, *args: Any, **kwargs: Any) -> Any:
        if offline.is_offline(connection):
            return finish(work)
        return await original(connection, work, *args, **kwargs)

    return functools.wraps(original)(wait_async if inspect.iscoroutinefunction(original) else wait)


def _without_offline_context(original: Function) -> Function:
    @functools.wraps(original)
    def as_bytes(part: Any, context: Any = None) -> Any:
        is_offline = context is not None and offline.is_offline(context.connection)
        return original(part, None if is_offline else context)

    return as_bytes


def _query(_: object, query: Any, params: Any = None, **options: Any) -> dict[str, Any]:
    params = options.get("params_seq", params)
    if hasattr(query, "interpolations"):  # a template string
        query, params = "{}".join(query.strings), list(query.values)
    return {"sql": query if isinstance(query, str | bytes) else repr(query), "parameters": params}


def _arguments(_: object, *args: Any, **kwargs: Any) -> list[Any]:
    return [*args, *kwargs.values()]


def _outcome(block: Any, error: Any, *_: Any) -> str:
    return "rollback" if error or getattr(block, "force_rollback", False) else "commit"


def _names(cursor: Any) -> list[str]:
    result, encoding = cursor.pgresult, cursor._encoding
    return [(result.fname(at) or b"").decode(encoding) for at in range(result.nfields)]


def _connections_state(connection: Any) -> dict[str, Any]:
    pgconn = connection.pgconn
    return {"status": int(pgconn.status), "transaction": int(pgconn.transaction_status)}


def _show_connection(connection: Any, state: dict[str, Any], scope: Scope) -> None:
    if offline.is_offline(connection):
        connection.pgconn.status = state["status"]
        connection.pgconn.transaction_status = state["transaction"]


def _state(cursor: Any) -> dict[str, Any]:
    state = _connections_state(cursor.connection)
    state |= {"rowcount": cursor._rowcount, "position": cursor._pos, "closed": cursor.closed}
    state["message"] = cursor.statusmessage
    if result := cursor.pgresult:
        state["result"] = int(result.status)
        state["columns"] = [
            [name, result.ftype(at), result.fmod(at), result.fsize(at)]
            for at, name in enumerate(_names(cursor))
        ]
    return state


def _show(cursor: Any, state: dict[str, Any], scope: Scope) -> None:
    cursor._pos = state["position"]
    if "rowcount" not in state:
        return
    _show_connection(cursor.connection, state, scope)
    cursor._rowcount, cursor._closed = state["rowcount"], state["closed"]
    cursor._statusmessage = state["message"] and state["message"].encode()
    cursor.pgresult = None
    if "result" in state:
        cursor.pgresult = _Result(state["result"], state["columns"], cursor._encoding)
        with suppress(DataError):  # which the recorded call has raised already
            cursor._make_row = cursor._make_row_maker()


@contextmanager
def _without_row_factory(cursor: Any) -> Iterator[None]:
    """In a pipeline the read itself may bring the result, and the row maker with it."""
    factory, maker = cursor._row_factory, getattr(cursor, "_make_row", None)
    result, cursor._row_factory, cursor._make_row = cursor.pgresult, lambda _: tuple, tuple
    try:
        yield
    finally:
        cursor._row_factory = factory
        is_same = maker is not None and (cursor.pgresult is result or not cursor.pgresult)
        cursor._make_row = maker if is_same else cursor._make_row_maker()


def _error(error: Any) -> dict[str, Any] | None:
    """The server's own fields lie in libpq's result."""
    if not (type(error).__module__.startswith("psycopg") and getattr(error, "_info", None)):
        return None
    found = {int(each): error.diag._error_message(each) for each in DiagnosticField}
    fields = {key: text.encode() for key, text in found.items() if text}
    return {"class": type(error).__name__, "args": list(error.args), "fields": fields}


def _same_error(module: ModuleType, kept: dict[str, Any]) -> BaseException:
    kind: Any = getattr(module.errors, kept["class"], None)
    is_its_own = isinstance(kind, type) and issubclass(kind, module.Error)
    error: BaseException = (kind if is_its_own else module.Error)(
        *kept["args"], info=kept["fields"]
    )
    return error
