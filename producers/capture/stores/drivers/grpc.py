"""Captures gRPC's unary and server-streaming calls, sync and async. Channels connect on first use.

Messages are kept as JSON, so that they can be read, compared and redacted. A call's own metadata,
which holds its credentials, is not kept.
"""

import functools
from collections.abc import AsyncIterator, Generator
from dataclasses import replace
from types import SimpleNamespace
from typing import Any

import grpc
from grpc import _channel, aio

from runreel.producers.capture.stores import methods, offline
from runreel.producers.capture.stores.methods import Method
from runreel.producers.capture.stores.rows import Rows
from runreel.producers.patching.stand_ins import Function, wrap_method
from runreel.producers.sdk.scope import Scope

_UNKNOWN: dict[str, Any] = {"code": None, "details": None, "initial": [], "trailing": []}


def patch(module: object) -> None:
    """Capture the calls of both kinds of channel."""
    call = Method(name=_name, request=_request, error=_error, rebuild_error=_same_error)
    methods.capture(
        _channel._UnaryUnaryMultiCallable,
        __call__=replace(
            call,
            result=lambda _, response: _kept(response),
            rebuild=lambda of, kept, *_, **__: _message(of, kept),
        ),
        with_call=replace(
            call,
            result=lambda _, made: [_kept(made[0]), _status(made[1]._state)],
            rebuild=lambda of, kept, *_, **__: (_message(of, kept[0]), _ended_call(of, kept[1])),
        ),
    )
    rows = Rows(
        reading=replace(call, name="grpc.read", state=lambda c: _status(c._state), show=_show),
        has_rows=lambda _: True,
        keep=lambda _, message: _kept(message),
        rebuild=_message,
        position=lambda stream: _status(stream._state) if stream._state.code else None,
    )
    stream = replace(call, result=lambda *_: None, rows=rows.follow, gives_a_cursor=True)
    for owner in (
        _channel._UnaryStreamMultiCallable,
        _channel._SingleThreadedUnaryStreamMultiCallable,
    ):
        methods.capture(
            owner, __call__=replace(stream, rebuild=lambda of, *_, **__: _ended_call(of, _UNKNOWN))
        )
    rows.capture(_channel._Rendezvous, __next__="next")
    rows.capture(_AsyncCall, _next_message="one")
    for owner, kind in (
        (aio._channel.UnaryUnaryMultiCallable, _AsyncUnaryCall),
        (aio._channel.UnaryStreamMultiCallable, _AsyncStreamCall),
    ):
        wrap_method(owner, "__call__", functools.partial(_as_async_call, kind=kind, method=stream))


def _as_async_call(original: Function, kind: "type[_AsyncCall]", method: Method) -> Function:
    def begin(of: Any, /, *args: Any, **kwargs: Any) -> Any:
        return kind(of, original(of, *args, **kwargs))

    step = methods.captured(begin, replace(method, rebuild=lambda of, *_, **__: kind(of, None)))

    @functools.wraps(original)
    def call(of: Any, /, *args: Any, **kwargs: Any) -> Any:
        return (step if offline.is_captured() else original)(of, *args, **kwargs)

    call.is_captured = offline.is_captured  # type: ignore[attr-defined]
    return call


class _AsyncCall:
    """An async call inside a run. In replay there is no real one behind it."""

    def __init__(self, of: Any, real: Any) -> None:
        self._response_deserializer, self._real = of._response_deserializer, real
        self._state = _rpc_state(_UNKNOWN)

    async def _next_message(self) -> Any:
        """None at the end."""
        try:
            is_unary = isinstance(self, _AsyncUnaryCall)
            message = await (self._real if is_unary else self._real.read())
            if is_unary or message is aio.EOF:
                await self._note_status()
        except aio.AioRpcError:
            await self._note_status()
            raise
        return None if message is aio.EOF else message

    async def _note_status(self) -> None:
        for name in ("code", "details", "initial_metadata", "trailing_metadata"):
            setattr(self._state, name, await getattr(self._real, name)())

    async def _asked(self, name: str) -> Any:
        if self._real:
            return await getattr(self._real, name)()
        if self._state.code is None:
            offline.refuse(f"asking for a gRPC call's {name} before its end")
        value = getattr(self._state, name)
        return aio.Metadata(*value) if name.endswith("metadata") else value

    code = functools.partialmethod(_asked, "code")
    details = functools.partialmethod(_asked, "details")
    initial_metadata = functools.partialmethod(_asked, "initial_metadata")
    trailing_metadata = functools.partialmethod(_asked, "trailing_metadata")

    def cancel(self) -> bool:
        return bool(self._real.cancel() if self._real else self._state.code is None)

    def done(self) -> bool:
        return bool(self._real.done() if self._real else self._state.code is not None)

    def __getattr__(self, name: str) -> Any:
        if self._real is None and not name.startswith("_"):
            offline.refuse(f"a gRPC call's {name}")
        return getattr(self._real, name)


@aio.UnaryUnaryCall.register
class _AsyncUnaryCall(_AsyncCall):
    _response: Any = None

    async def _result(self) -> Any:
        if self._response is None:
            self._response = await self._next_message()
        return self._response

    def __await__(self) -> Generator[Any, None, Any]:
        return self._result().__await__()


@aio.UnaryStreamCall.register
class _AsyncStreamCall(_AsyncCall):
    async def read(self) -> Any:
        message = await self._next_message()
        return aio.EOF if message is None else message

    async def __aiter__(self) -> AsyncIterator[Any]:
        while (message := await self._next_message()) is not None:
            yield message


def _name(of: Any, *_: Any, **__: Any) -> str:
    return f"grpc {of._method.decode(errors='replace')}"


def _request(_: object, request: Any, *__: Any, **___: Any) -> Any:
    return _kept(request)


def _protobuf(message: Any) -> Any:
    """The protobuf message, also inside the wrapper of Google's clients. None for anything else."""
    message = type(message).pb(message) if hasattr(type(message), "pb") else message
    return message if hasattr(message, "DESCRIPTOR") else None


def _kept(message: Any) -> Any:
    if (inner := _protobuf(message)) is None:
        return {"value": message}
    from google.protobuf import json_format

    return {"message": json_format.MessageToDict(inner, preserving_proto_field_name=True)}


def _message(of: Any, kept: dict[str, Any]) -> Any:
    if "value" in kept:
        return kept["value"]
    from google.protobuf import json_format

    empty = of._response_deserializer(b"")
    json_format.ParseDict(kept["message"], _protobuf(empty), ignore_unknown_fields=True)
    return empty


def _status(state: Any) -> dict[str, Any]:
    return {
        "code": state.code and state.code.name,
        "details": state.details,
        "initial": [{key: value} for key, value in state.initial_metadata or ()],
        "trailing": [{key: value} for key, value in state.trailing_metadata or ()],
    }


def _rpc_state(status: dict[str, Any]) -> Any:
    initial, trailing = (
        tuple(
            grpc._cython.cygrpc._Metadatum(*pair) for each in status[end] for pair in each.items()
        )
        for end in ("initial", "trailing")
    )
    code = status["code"] and grpc.StatusCode[status["code"]]
    state = _channel._RPCState((), initial, trailing, code, status["details"])
    state.debug_error_string = status.get("debug", "")
    return state


def _ended_call(of: Any, status: dict[str, Any]) -> Any:
    nothing = SimpleNamespace(cancel=lambda *_: None)
    deserializer = getattr(of, "_response_deserializer", None)
    return _channel._MultiThreadedRendezvous(_rpc_state(status), nothing, deserializer, None)


def _show(call: Any, status: dict[str, Any], scope: Scope) -> None:
    call._state = _rpc_state(status)


def _error(error: Any) -> dict[str, Any] | None:
    if not (isinstance(error, grpc.RpcError) and hasattr(error, "debug_error_string")):
        return None
    names = ("code", "details", "initial_metadata", "trailing_metadata")
    status = _status(SimpleNamespace(**{name: getattr(error, name)() for name in names}))
    return status | {"class": type(error).__name__, "debug": error.debug_error_string()}


def _same_error(kept: dict[str, Any]) -> BaseException:
    state = _rpc_state(kept)
    error: BaseException = _ended_call(None, kept)
    if kept["class"] == "AioRpcError":
        metadata = (aio.Metadata(*state.initial_metadata), aio.Metadata(*state.trailing_metadata))
        error = aio.AioRpcError(state.code, *metadata, state.details, kept["debug"])
    elif kept["class"] == "_InactiveRpcError":
        error = _channel._InactiveRpcError(state)
    return error
