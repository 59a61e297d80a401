"""Captures httpx and httpx2, between the client and whichever transport it was given."""

import functools
from collections.abc import AsyncIterator, Iterator
from dataclasses import replace
from operator import itemgetter
from types import ModuleType
from typing import Any, NamedTuple

from runreel.producers.capture.http import exchange
from runreel.producers.context import unrecorded
from runreel.producers.sdk import links
from runreel.producers.sdk.calls import Call
from runreel.producers.sdk.recording import OpenStep
from runreel.producers.sdk.scope import Player, Scope, active, current
from runreel.schemas.events import Http, Step

_TRACEPARENT = b"traceparent"
_lower_name = itemgetter(1)
_spelled = functools.lru_cache(256)(str)
_Header = tuple[bytes, bytes, bytes]
"""Its name as sent and in lower case, and its value."""


def patch(httpx: ModuleType) -> None:
    """Put a transport that records or replays before the one that each client chooses."""
    streams = (httpx.SyncByteStream, httpx.AsyncByteStream)
    tapped = type("TappedStream", (_Tapped, *streams), {})
    played = type("PlayedStream", (_Played, *streams), {})
    kinds = _StreamClasses(httpx, tapped, played)

    for client in (httpx.Client, httpx.AsyncClient):

        def transport_for_url(
            self: Any, url: Any, original: Any = client._transport_for_url
        ) -> Any:
            transport, scope = original(self, url), active()
            # httpx may be an alias of httpx2, and then it is patched twice.
            if scope is None or isinstance(transport, _Transport):
                return transport
            if exchange.is_ignored(address := _spelled(url._uri_reference)):
                return transport
            return _Transport(kinds, transport, scope, address)

        client._transport_for_url = functools.wraps(client._transport_for_url)(transport_for_url)


class _StreamClasses(NamedTuple):
    httpx: ModuleType
    tapped: type
    played: type


class _Transport:
    """Records or replays one request.

    It uses httpx's own list of headers, since the public ways copy it.
    """

    _upload: exchange.Upload | None = None

    def __init__(self, kinds: _StreamClasses, inner: Any, scope: Scope, url: str) -> None:
        self._httpx, self._tapped, self._played = kinds
        self._inner, self._scope, self._url = inner, scope, url

    def handle_request(self, request: Any) -> Any:
        if player := self._scope.player:
            call = self._route(request, request.read())
            if self._scope.player:
                recorded = player.answer(call, self._scope)
                return self._replayed(exchange.head(recorded, player), recorded, player)
        step = self._begin(request)
        token = current.set(None)  # a transport may itself use a client that is captured
        try:
            response = self._inner.handle_request(request)
        except BaseException as error:
            self._sent(request, step)
            step.fail(error)
            raise
        finally:
            current.reset(token)
        return self._recorded(request, response, step)

    async def handle_async_request(self, request: Any) -> Any:
        if player := self._scope.player:
            call = self._route(request, await request.aread())
            if self._scope.player:
                recorded = await player.answer_async(call, self._scope)
                return self._replayed(await exchange.head_async(recorded, player), recorded, player)
        step = self._begin(request)
        try:
            with unrecorded():
                response = await self._inner.handle_async_request(request)
        except BaseException as error:
            self._sent(request, step)
            step.fail(error)
            raise
        return self._recorded(request, response, step)

    def _route(self, request: Any, body: bytes) -> Call:
        self._scope, call = self._scope.routed(self._call(request, body))
        if call.model:
            url, request._content = exchange.with_model(call.model, self._url, body)
            request.url = self._httpx.URL(url)
            self._url = str(request.url)
            request.stream = self._httpx.ByteStream(request._content)
            request.headers.pop("transfer-encoding", None)
            request.headers["content-length"] = str(len(request._content))
        return call

    def _begin(self, request: Any) -> OpenStep:
        recording = self._scope.recording
        assert recording
        body = getattr(request, "_content", None)
        step = recording.begin(self._call(request, body), self._scope, "http")
        headers = request.headers._list
        if recording.settings.send_traceparent and _TRACEPARENT not in map(_lower_name, headers):
            link = links.traceparent(recording.run_id, step.seq)
            headers.append((_TRACEPARENT, _TRACEPARENT, link.encode()))
        if body is None:  # an upload, which is copied as it goes out and never held up
            self._upload = exchange.Upload(recording.settings.max_payload_bytes)
            request.stream = self._tapped(request.stream, self._upload)
        return step

    def _sent(self, request: Any, step: OpenStep) -> None:
        if self._upload:
            self._upload.give_to(step)
            if isinstance(request.stream, _Tapped):
                request.stream = request.stream.inner

    def _recorded(self, request: Any, response: Any, step: OpenStep) -> Any:
        if self._upload:
            self._sent(request, step)
        read = hasattr(response, "_content")  # an in-process transport gives it read and decoded
        headers = functools.partial(_response_headers, response.headers._list[:], read)
        phrase = response.extensions.get("reason_phrase")
        usual = phrase == b"OK" or (phrase is None and response.status_code == 200)
        step.respond(response.status_code, headers, None if usual else response.reason_phrase)
        version = response.extensions.get("http_version", b"HTTP/1.1")
        if isinstance(version, bytes):
            step.attributes[exchange.VERSION] = version.decode("ascii", "ignore")
        if read:
            step.finish(response.content)
        else:
            response.stream = self._tapped(response.stream, step)
        return response

    def _call(self, request: Any, body: bytes | None) -> Call:
        timeout = request.extensions.get("timeout", {}).get("read")
        return exchange.call(request.method, self._url, request.headers._list, body, timeout)

    def _replayed(self, head: Http, step: Step, player: Player) -> Any:
        headers = [(k.encode("latin-1"), v.encode("latin-1")) for k, v in head.header_pairs]
        extensions = {"reason_phrase": exchange.reason(step).encode("ascii", "ignore")}
        if version := step.attributes.get(exchange.VERSION):
            extensions["http_version"] = version.encode("ascii", "ignore")
        stream = self._played(step, player)
        return self._httpx.Response(
            head.status, headers=headers, stream=stream, extensions=extensions
        )


def _response_headers(headers: list[_Header], decoded: bool) -> list[str]:
    return exchange.response_headers(
        [
            (name.decode("latin-1"), value.decode("latin-1"))
            for name, lower, value in headers
            if not (decoded and lower == b"content-encoding")
        ]
    )


class _Tapped:
    """A stream that copies each piece to the recording as it passes it on."""

    _drained = False

    def __init__(self, inner: Any, tap: "OpenStep | exchange.Upload") -> None:
        self.inner, self._tap = inner, tap

    def __iter__(self) -> Iterator[bytes]:
        try:
            for piece in self.inner:
                self._tap.add(piece)
                yield piece
        except BaseException as error:
            self._tap.fail(error)
            raise
        self._drained = True
        self._tap.finish()

    async def __aiter__(self) -> AsyncIterator[bytes]:
        try:
            async for piece in self.inner:
                self._tap.add(piece)
                yield piece
        except BaseException as error:
            self._tap.fail(error)
            raise
        self._drained = True
        self._tap.finish()

    def close(self) -> None:
        if not self._drained:
            self._tap.finish(ending="cut_short")
        self.inner.close()

    async def aclose(self) -> None:
        if not self._drained:
            self._tap.finish(ending="cut_short")
        await self.inner.aclose()


class _Played:
    """A stream of recorded pieces.

    As on a connection, a second reader goes on from where the first has got to.
    """

    def __init__(self, step: Step, player: Player) -> None:
        self._step, self._player = step, player
        self._left = iter(step.timed_pieces())
        self._begun = False

    def __iter__(self) -> Iterator[bytes]:
        return exchange.body(self._step, self._player, self._left)

    def __aiter__(self) -> AsyncIterator[bytes]:
        step = self._step
        if self._begun and _may_have_skipped_draining(step):
            step = replace(step, ending="finished")
        self._begun = True
        return exchange.body_async(step, self._player, self._left)


def _may_have_skipped_draining(step: Step) -> bool:
    """Whether a stream may have been cut short only because of its unrecorded HTTP version.

    After `[DONE]`, AsyncOpenAI discards the rest with a second reader, but only on HTTP/1.1. A step
    that has no version is played as HTTP/1.1, whatever it was.
    """
    unknown = step.ending == "cut_short" and exchange.VERSION not in step.attributes
    return unknown and (step.response or b"")[-20:].rstrip().endswith(b"[DONE]")
