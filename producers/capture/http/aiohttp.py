"""Captures aiohttp's client, as the innermost middleware of each request."""

import asyncio
import functools
import inspect
from collections.abc import AsyncIterator
from types import ModuleType, SimpleNamespace
from typing import Any

from runreel.producers.capture.http import exchange
from runreel.producers.context import unrecorded
from runreel.producers.sdk.recording import OpenStep
from runreel.producers.sdk.scope import Player, Scope, active
from runreel.schemas.events import Step


def patch(aiohttp: ModuleType) -> None:
    """Record or replay each request of a session. Raises ValueError before aiohttp 3.12."""
    if not hasattr(aiohttp, "ClientMiddlewareType"):
        raise ValueError("capture needs aiohttp 3.12 or later")
    original = aiohttp.ClientSession._request
    played = type("PlayedReader", (_Played, aiohttp.StreamReader), {})

    @functools.wraps(original)
    async def request(session: Any, method: str, str_or_url: Any, **options: Any) -> Any:
        if scope := active():
            others = (
                session._middlewares
                if options.get("middlewares") is None
                else options["middlewares"]
            )
            decodes = options.get("auto_decompress")
            decodes = session.auto_decompress if decodes is None else decodes
            timeout = options.get("timeout") or session.timeout
            waits = getattr(timeout, "sock_read", None) or getattr(timeout, "total", timeout)
            ours = functools.partial(_middleware, aiohttp, played, scope, decodes, waits)
            options["middlewares"] = (*(others or ()), ours)
        return await original(session, method, str_or_url, **options)

    aiohttp.ClientSession._request = request


async def _middleware(
    aiohttp: ModuleType,
    played: type,
    scope: Scope,
    decodes: bool,
    timeout: Any,
    request: Any,
    handler: Any,
) -> Any:
    url = str(request.url)
    if exchange.is_ignored(url) or "upgrade" in request.headers:
        return await handler(request)
    repeatable = isinstance(request.body, aiohttp.BytesPayload | aiohttp.MultipartWriter)
    body = await request.body.as_bytes() if repeatable else None
    call = exchange.call(request.method, url, request.headers.items(), body, timeout)
    if request.body != b"" and not repeatable:
        call = call._replace(inexact="its request body is a stream that cannot be read twice")
    scope, call = scope.routed(call)
    if call.model:
        url, body = exchange.with_model(call.model, url, body)
        request.url = type(request.url)(url, encoded=True)
        await request.update_body(body)
        call = exchange.call(request.method, url, request.headers.items(), body, timeout)
    if scope.player:
        step = await scope.player.answer_async(call, scope)
        return await _replayed(aiohttp, played, request, step, scope.player)
    open_step = exchange.begin(call, scope)
    if link := exchange.traceparent(open_step, request.headers):
        request.headers["traceparent"] = link
    try:
        with unrecorded():
            response = await handler(request)
    except BaseException as error:
        open_step.fail(error)
        raise
    pairs = [(k.decode("latin-1"), v.decode("latin-1")) for k, v in response.raw_headers]
    if decodes and "content-encoding" in response.headers:
        pairs = [p for p in pairs if p[0].lower() not in ("content-encoding", "content-length")]
    open_step.respond(response.status, exchange.response_headers(pairs), response.reason)
    with exchange.tapping(open_step):
        exchange.note_version(open_step, *(response.version or (1, 1)))
        _tap(response.content, open_step)
    return response


def _tap(reader: Any, step: OpenStep) -> None:
    for piece in getattr(reader, "_buffer", ()):  # what came with the headers
        step.add(piece)
    if reader.exception():
        step.fail(reader.exception())
    elif reader.is_eof():
        step.finish()
    else:
        reader.on_eof(step.finish)
        reader.__class__ = _tapping(type(reader), step)


def _tapping(base: Any, step: OpenStep) -> type:
    """Make a subclass that copies one reader's data, since the reader has no spare attribute."""

    def feed_data(self: Any, data: bytes, *args: Any) -> Any:
        if data:
            step.add(bytes(data))
        return base.feed_data(self, data, *args)

    def set_exception(self: Any, error: BaseException, *args: Any, **kwargs: Any) -> None:
        if str(error) == "Connection closed":  # the caller let go of the response
            step.finish(ending="cut_short")
        else:
            step.fail(error)
        base.set_exception(self, error, *args, **kwargs)

    async def wait(self: Any, name: str) -> None:
        try:
            await base._wait(self, name)
        except BaseException as error:
            step.fail(error)
            raise

    methods = {"feed_data": feed_data, "set_exception": set_exception, "_wait": wait}
    return type(base.__name__, (base,), {"__slots__": (), **methods})


async def _replayed(
    aiohttp: ModuleType, played: type, request: Any, step: Step, player: Player
) -> Any:
    from multidict import CIMultiDict, CIMultiDictProxy

    head = await exchange.head_async(step, player)
    loop = asyncio.get_running_loop()
    needs = inspect.signature(aiohttp.ClientResponse).parameters
    extra = {"stream_writer": SimpleNamespace(output_size=0)} if "stream_writer" in needs else {}
    response = request.response_class(
        request.method,
        request.original_url,
        writer=None,
        continue100=None,
        timer=None,
        request_info=request.request_info,
        traces=[],
        loop=loop,
        session=request._session,
        **extra,
    )
    response.version, response.status = aiohttp.HttpVersion(*exchange.version(step)), head.status
    response.reason = exchange.reason(step)
    response._headers = CIMultiDictProxy(CIMultiDict(head.header_pairs))
    response._raw_headers = tuple(
        (k.encode("latin-1"), v.encode("latin-1")) for k, v in head.header_pairs
    )
    response.content = played(_NoConnection(), 1 << 18, loop=loop)
    response.content.pieces = exchange.body_async(step, player)
    return response


class _NoConnection:
    _reading_paused = False

    def pause_reading(self, *_: object, **__: object) -> None:
        pass

    resume_reading = pause_reading


class _Played:
    """A reader that takes the next recorded piece whenever it would wait for the network."""

    pieces: AsyncIterator[bytes]

    async def _wait(self: Any, name: str) -> None:
        piece = await anext(self.pieces, None)
        if piece is None:
            self.feed_eof()
        else:
            self.feed_data(piece)
