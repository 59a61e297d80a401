"""Captures asyncpg. Its pools and transactions are Python on top of the captured methods."""

import asyncio
import re
import uuid
from collections.abc import Iterator
from dataclasses import replace
from types import ModuleType, SimpleNamespace
from typing import Any

import asyncpg
from asyncpg import connect_utils, cursor, prepared_stmt
from asyncpg.pgproto import pgproto
from asyncpg.protocol import protocol

from runreel.producers.capture.stores import methods, offline, portable
from runreel.producers.capture.stores.methods import Method
from runreel.producers.capture.stores.rows import Rows
from runreel.producers.patching.stand_ins import wrap_method
from runreel.producers.sdk.scope import Scope

_MADE_UP_NAME = re.compile(r"__asyncpg_([a-z]+)_[0-9a-f]+__")
_QUERIES = ("execute", "executemany", "fetch", "fetchmany", "fetchrow", "fetchval")
_CODECS = ("set_type_codec", "set_builtin_type_codec", "reset_type_codec", "reload_schema_state")


def patch(module: ModuleType) -> None:
    """Capture connecting, queries, prepared statements and cursors."""
    _add_types()
    query = Method(name="", request=_query, state=_state, show=_show)
    methods.capture(
        asyncpg.Connection,
        **{name: replace(query, name=f"asyncpg.{name}", iterates=_many(name)) for name in _QUERIES},
        **{name: Method(name=f"asyncpg.{name}", sets_up=True) for name in _CODECS},
        prepare=PREPARING,
        copy_records_to_table=replace(query, name="asyncpg.copy", request=_copied),
    )
    for name in ("close", "terminate"):
        wrap_method(asyncpg.Connection, name, methods.unobserved)
    _capture_statements(query)
    connecting = Method(
        name="asyncpg.connect",
        result=lambda _, made: made.get_settings().server_version,
        rebuild=_connect_offline,
        sets_up=True,
    )
    connect_utils._connect = methods.captured_function(connect_utils._connect, connecting)
    wrap_method(asyncpg.Pool, "_get_new_connection", methods.as_set_up)


def _capture_statements(query: Method) -> None:
    def state(statement: Any) -> dict[str, Any]:
        return _state(statement._connection) | {"message": getattr(statement, "_last_status", None)}

    def show(statement: Any, kept: dict[str, Any], scope: Scope) -> None:
        _show(statement._connection, kept, scope)
        if hasattr(statement, "_last_status"):
            statement._last_status = kept["message"]

    def request(statement: Any, *args: Any, **options: Any) -> dict[str, Any]:
        return _query(None, statement._query, *args, **options)

    run = replace(query, request=request, state=state, show=show, connection=_connection_of)
    methods.capture(
        prepared_stmt.PreparedStatement,
        **{name: replace(run, name=f"asyncpg.{name}") for name in _QUERIES[1:]},
    )

    def of_cursor(each: Any, *args: Any, **options: Any) -> dict[str, Any]:
        return _query(None, each._query, *each._args) | {"count": [*args, options.get("n")][0]}

    step = replace(run, request=of_cursor)
    methods.capture(
        cursor.Cursor,
        _init=replace(
            step,
            name="asyncpg.cursor",
            request=lambda each, _: of_cursor(each),
            result=lambda *_: None,
            rebuild=lambda each, *_: each,
        ),
        **{name: replace(step, name=f"asyncpg.cursor.{name}") for name in ("fetch", "fetchrow")},
        forward=replace(step, name="asyncpg.cursor.forward"),
    )
    reading = replace(step, name="asyncpg.cursor.rows")
    Rows(reading=reading, request=of_cursor).capture(cursor.CursorIterator, __anext__="next")


class _OfflineProtocol:
    """Stands for the protocol, with what the driver reads of it between queries."""

    queries_count = 0

    def __init__(self, version: str, record_class: Any) -> None:
        self._settings = SimpleNamespace(server_version=version)
        self._record_class, self._is_connected, self.in_transaction = record_class, True, False

    def get_settings(self) -> Any:
        return self._settings

    def get_record_class(self) -> Any:
        return self._record_class

    def is_connected(self) -> bool:
        return self._is_connected

    def is_in_transaction(self) -> bool:
        return self.in_transaction

    def _is_cancelling(self) -> bool:
        return False

    def abort(self) -> None:
        self._is_connected = False

    async def close(self, timeout: float | None) -> None:
        self.abort()

    def __getattr__(self, name: str) -> Any:
        offline.refuse(f"asyncpg's {name}")


class _OfflineStatement:
    """Stands for a prepared statement's state."""

    closed, refs = False, 1

    def __init__(self, kept: dict[str, Any]) -> None:
        self._kept, self.name = kept, ""

    def _get_attributes(self) -> Any:
        return self._kept["attributes"]

    def _get_parameters(self) -> Any:
        return self._kept["parameters"]

    def attach(self) -> None:
        pass

    detach = mark_closed = attach


def _connect_offline(_: object, version: str | None, **options: Any) -> Any:
    names = connect_utils._ClientConfiguration._fields
    config = connect_utils._ClientConfiguration(**{name: options.get(name) for name in names})
    held = _OfflineProtocol(version or "17.0", options["record_class"])
    loop = options["loop"] or asyncio.get_running_loop()
    return offline.made_offline(
        options["connection_class"](held, None, loop, ("offline", 0), config, None)
    )


def _prepared_offline(connection: Any, kept: Any, query: str, **_: Any) -> Any:
    return prepared_stmt.PreparedStatement(connection, query, _OfflineStatement(kept))


PREPARING = Method(
    name="asyncpg.prepare",
    request=lambda _, query, **__: {"sql": query},
    result=lambda _, made: {
        "attributes": made.get_attributes(),
        "parameters": made.get_parameters(),
    },
    rebuild=_prepared_offline,
)


def patch_sqlalchemy(module: ModuleType) -> None:
    """SQLAlchemy keeps statements with each connection. In a run every use is a step even so."""

    def rebuild(adapter: Any, kept: Any, operation: str, *_: Any) -> Any:
        return _prepared_offline(adapter._connection, kept, operation), kept["attributes"]

    preparing = replace(
        PREPARING,
        request=lambda _, operation, *__: {"sql": operation},
        result=lambda adapter, made: PREPARING.result(adapter, made[0]),
        rebuild=rebuild,
        connection=_connection_of,
    )
    methods.capture(module.AsyncAdapt_asyncpg_connection, _prepare=preparing)


def _connection_of(resource: Any) -> Any:
    return resource._connection


def _many(name: str) -> str | None:
    return "args" if name.endswith("many") else None


def _query(_: object, *args: Any, **options: Any) -> dict[str, Any]:
    options.pop("timeout", None)
    options.pop("record_class", None)
    sql = args[0] if args else options.pop("query", None) or options.pop("command")
    return {"sql": _MADE_UP_NAME.sub(r"\1", sql), "parameters": list(args[1:]), **options}


def _copied(_: object, table_name: str, *, records: Any, **options: Any) -> dict[str, Any]:
    options.pop("timeout", None)
    return {"table": table_name, "records": records, **options}


def _state(connection: Any) -> dict[str, Any]:
    is_closed = connection.is_closed()
    return {"closed": is_closed, "in_transaction": not is_closed and connection.is_in_transaction()}


def _show(connection: Any, state: dict[str, Any], scope: Scope) -> None:
    if offline.is_offline(connection) and connection._protocol:
        connection._protocol.in_transaction = state["in_transaction"]
        if state["closed"]:
            connection._protocol.abort()


class _Positions(dict[str, int]):
    """A record's columns by name. It lists a name as often as the query did."""

    def __init__(self, names: list[str]) -> None:
        super().__init__({name: at for at, name in enumerate(names)})
        self._names = names

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)


def _add_types() -> None:
    def columns(record: Any) -> Any:
        pairs = list(record.items())
        return dict(pairs) if len(dict(pairs)) == len(pairs) else pairs

    def record(kept: Any) -> Any:
        pairs = list(kept.items() if isinstance(kept, dict) else kept)
        names = _Positions([name for name, _ in pairs])
        return protocol._create_record(names, tuple(value for _, value in pairs))

    portable.converters[asyncpg.Record] = "$record", columns
    portable.converters[pgproto.UUID] = "$asyncpg_uuid", str
    portable.builders["$record"] = record
    portable.builders["$asyncpg_uuid"] = lambda text: pgproto.UUID(uuid.UUID(text).bytes)
