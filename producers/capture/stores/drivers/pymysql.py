"""Captures PyMySQL at its connection. Its cursors are Python on top of the whole result."""

import functools
from dataclasses import replace
from types import ModuleType, SimpleNamespace
from typing import Any

from runreel.producers.capture.stores import methods, offline
from runreel.producers.capture.stores.methods import Method
from runreel.producers.patching.stand_ins import Function, wrap_method
from runreel.producers.sdk.scope import Scope

_OF_A_RESULT = ("affected_rows", "insert_id", "server_status", "warning_count", "message")
_OF_A_RESULT_TOO = ("field_count", "description", "has_next")
_COMMANDS = ("begin", "commit", "rollback", "select_db", "show_warnings", "kill")
_SETTING_UP = ("ping", "set_character_set", "autocommit")


def patch(module: ModuleType) -> None:
    """Capture connecting, queries and commands. An unbuffered cursor is left to the watch."""
    owner = module.Connection

    def show(connection: Any, state: dict[str, Any], scope: Scope) -> None:
        if offline.is_offline(connection):
            connection.server_status = state["server_status"]
            connection._sock = connection._sock if state["open"] else None
        connection._result = state["result"] and _result(module, connection, state["result"])
        connection._affected_rows = state["affected_rows"]

    command = Method(name="", request=_arguments, state=_state, show=show)
    query = replace(command, name="pymysql.query", request=lambda _, sql, *__, **___: {"sql": sql})
    following = replace(query, name="pymysql.next_result", request=lambda *_, **__: None)
    for name, method in (("query", query), ("next_result", following)):
        wrap_method(owner, name, functools.partial(_when_buffered, method=method))
    methods.capture(
        owner,
        **{name: replace(command, name=f"pymysql.{name}") for name in _COMMANDS},
        **{name: replace(command, name=f"pymysql.{name}", sets_up=True) for name in _SETTING_UP},
        connect=Method(
            name="pymysql.connect",
            result=lambda made, _: [made.server_version, made.server_status],
            rebuild=_connect_offline,
            sets_up=True,
        ),
    )
    wrap_method(owner, "close", methods.unobserved)


class _OfflineSocket:
    def close(self) -> None:
        pass

    def settimeout(self, seconds: float | None) -> None:
        pass

    def sendall(self, data: bytes) -> None:
        if data[4:] != b"\x01":  # which only says goodbye
            offline.refuse("this call of PyMySQL")


def _connect_offline(connection: Any, kept: Any, *_: Any, **__: Any) -> None:
    connection.server_version, connection.server_status = kept or ("8.0.0", 0)
    connection._sock, connection._rfile, connection._closed = _OfflineSocket(), None, False
    connection._next_seq_id = 0
    offline.made_offline(connection)


def _when_buffered(original: Function, method: Method) -> Function:
    whole = methods.captured(original, method)

    @functools.wraps(original)
    def call(connection: Any, /, *args: Any, **kwargs: Any) -> Any:
        return (original if kwargs.get("unbuffered") else whole)(connection, *args, **kwargs)

    return call


def _arguments(_: object, *args: Any, **kwargs: Any) -> list[Any]:
    return [*args, *kwargs.values()]


def _state(connection: Any) -> dict[str, Any]:
    kept = None
    if result := connection._result:
        kept = {name: getattr(result, name) for name in (*_OF_A_RESULT, *_OF_A_RESULT_TOO)}
        fields = [(each.name, each.table_name) for each in getattr(result, "fields", ())]
        names = [
            f"{name} ({at})" if name in dict(fields[:at]) else name
            for at, (name, _) in enumerate(fields)
        ]
        kept["fields"] = fields
        kept["rows"] = result.rows and [dict(zip(names, row, strict=True)) for row in result.rows]
    return {
        "server_status": connection.server_status,
        "open": connection.open,
        "affected_rows": connection._affected_rows,
        "result": kept,
    }


def _result(module: ModuleType, connection: Any, kept: dict[str, Any]) -> Any:
    result = module.MySQLResult(connection)
    for name in (*_OF_A_RESULT, *_OF_A_RESULT_TOO):
        setattr(result, name, kept[name])
    result.fields = [SimpleNamespace(name=name, table_name=table) for name, table in kept["fields"]]
    result.rows = kept["rows"] and tuple(tuple(row.values()) for row in kept["rows"])
    return result
