"""Captures the HTTP transport that DSPy brings with it, a copy of lm15's."""

import functools
from collections.abc import AsyncIterator, Iterator
from dataclasses import replace
from types import ModuleType
from typing import Any

from runreel.producers.capture.http import exchange
from runreel.producers.context import unrecorded
from runreel.producers.sdk.calls import Call
from runreel.producers.sdk.recording import OpenStep
from runreel.producers.sdk.scope import Scope, active
from runreel.schemas.events import Http, Step


def patch(module: ModuleType) -> None:
    """Record or replay each request of the sync and the async transport."""
    send, send_async = module.StdlibTransport.stream, module.StdlibAsyncTransport._do_stream
    response_class, async_class = module.TransportResponse, module.AsyncTransportResponse

    @functools.wraps(send)
    def stream(transport: Any, request: Any) -> Any:
        if (scope := _scope_for(request)) is None:
            return send(transport, request)
        scope, call, request = _routed(scope, request)
        if player := scope.player:
            recorded = player.answer(call, scope)
            head = _head(exchange.head(recorded, player), recorded)
            chunks = exchange.body(recorded, player)
            return response_class(**head, chunks=chunks, release=lambda _: None)
        step, request = _begin(scope, call, request)
        try:
            with unrecorded():
                response = send(transport, request)
        except BaseException as error:
            step.fail(error)
            raise

        def release(_: bool) -> None:
            step.finish(ending="cut_short")
            response.close()

        head = _responded(step, response)
        return response_class(**head, chunks=_tapped(response, step), release=release)

    @functools.wraps(send_async)
    async def stream_async(transport: Any, request: Any) -> Any:
        if (scope := _scope_for(request)) is None:
            return await send_async(transport, request)
        scope, call, request = _routed(scope, request)
        if player := scope.player:
            recorded = await player.answer_async(call, scope)
            head = _head(await exchange.head_async(recorded, player), recorded)
            chunks = exchange.body_async(recorded, player)
            return async_class(**head, chunks=chunks, release=_release_nothing)
        step, request = _begin(scope, call, request)
        try:
            with unrecorded():
                response = await send_async(transport, request)
        except BaseException as error:
            step.fail(error)
            raise

        async def release(_: bool) -> None:
            step.finish(ending="cut_short")
            await response.aclose()

        head = _responded(step, response)
        return async_class(**head, chunks=_tapped_async(response, step), release=release)

    module.StdlibTransport.stream, module.StdlibAsyncTransport._do_stream = stream, stream_async


def _scope_for(request: Any) -> Scope | None:
    """Also inside a tool, whose model calls count towards the run's cost."""
    scope = active()
    owner = scope and (scope.recording or scope.player)
    is_on = owner and "frameworks" in owner.captured
    return scope if is_on and not exchange.is_ignored(request.url) else None


def _routed(scope: Scope, request: Any) -> tuple[Scope, Call, Any]:
    scope, call = scope.routed(_call(request))
    if not call.model:
        return scope, call, request
    url, body = exchange.with_model(call.model, request.url, request.body)
    request = replace(request, url=url, body=body)
    return scope, _call(request), request


def _call(request: Any) -> Call:
    headers, timeout = request.headers, request.read_timeout
    return exchange.call(request.method, request.url, headers, request.body, timeout)


def _begin(scope: Scope, call: Call, request: Any) -> tuple[OpenStep, Any]:
    step = exchange.begin(call, scope)
    if link := exchange.traceparent(step, [name.lower() for name, _ in request.headers]):
        request = replace(request, headers=[*request.headers, ("traceparent", link)])
    return step, request


def _responded(step: OpenStep, response: Any) -> dict[str, Any]:
    # The transport decodes the body itself, so the stored one has no encoding.
    pairs = [pair for pair in response.headers if pair[0].lower() != "content-encoding"]
    step.respond(response.status, exchange.response_headers(pairs), response.reason)
    step.attributes[exchange.VERSION] = response.http_version
    names = ("status", "reason", "headers", "http_version")
    return {name: getattr(response, name) for name in names}


def _head(http: Http, step: Step) -> dict[str, Any]:
    return {
        "status": http.status,
        "reason": exchange.reason(step),
        "headers": list(http.header_pairs),
        "http_version": step.attributes.get(exchange.VERSION, "HTTP/1.1"),
    }


def _tapped(response: Any, step: OpenStep) -> Iterator[bytes]:
    pieces = iter(response)
    try:
        while True:
            with unrecorded():
                piece = next(pieces, None)
            if piece is None:
                break
            step.add(piece)
            yield piece
    except BaseException as error:
        step.fail(error)
        raise
    step.finish()


async def _tapped_async(response: Any, step: OpenStep) -> AsyncIterator[bytes]:
    pieces = aiter(response)
    try:
        while True:
            with unrecorded():  # its timeouts are no part of the run
                piece = await anext(pieces, None)
            if piece is None:
                break
            step.add(piece)
            yield piece
    except BaseException as error:
        step.fail(error)
        raise
    step.finish()


async def _release_nothing(_: bool) -> None:
    pass
