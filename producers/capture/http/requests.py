"""Captures the requests that an adapter of `requests` answers itself, as a mock does.

Most adapters go on to urllib3 or another captured client, which makes the step. That shows only
afterwards, so the adapter runs first, and gets a step here if it has made none. Such a step has the
attribute `adapter`, and replay answers it here too, whichever adapter is then in place.
"""

import json
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from types import FrameType, ModuleType
from typing import Any, NamedTuple
from urllib.parse import urlsplit
from weakref import WeakKeyDictionary

from runreel.producers import ids
from runreel.producers.capture.http import exchange
from runreel.producers.capture.http.urllib3 import UNREPEATABLE, PieceReader, content_of, tap
from runreel.producers.context import within
from runreel.producers.sdk.calls import Call
from runreel.producers.sdk.recording import OpenStep
from runreel.producers.sdk.scope import Player, Scope, active
from runreel.schemas.events import Step

_ADAPTER = "adapter"
_MOCKS = ("responses", "requests_mock")
"""These also run in replay, since they assert that they were called. Their answers go unused."""
_DEFAULT_PORTS = {"http": ":80", "https": ":443"}


def patch(sessions: ModuleType) -> None:
    """Put a recording adapter before the one that a session chooses.

    It hooks the look-up of `get_adapter`, the one place that mocks do not take over. They replace
    `send` and `get_adapter`, on classes and on sessions, keep copies from before `init`, and put
    those back when they stop.
    """
    original, inside = sessions.Session.__getattribute__, vars(sessions)

    def getattribute(session: Any, name: str) -> Any:
        found = original(session, name)
        if name == "get_adapter" and (scope := active()) and sys._getframe(1).f_globals is inside:
            return lambda url: _Adapter(found(url=url), scope)
        return found

    sessions.Session.__getattribute__ = getattribute


class _Request(NamedTuple):
    """A copy of a request from before the adapter had it, since adapters change requests."""

    method: str
    url: str
    headers: Any
    content: bytes | None
    streamed: bool
    timeout: Any

    @staticmethod
    def of(request: Any, timeout: Any) -> "_Request":
        """Copy a request, with urllib3's form of its address so each can play the other's step."""
        url = urlsplit(request.url)
        host = url.netloc.rpartition("@")[2].removesuffix(_DEFAULT_PORTS.get(url.scheme, ""))
        address = url._replace(netloc=host, fragment="").geturl()
        content = content_of(request.body)
        streamed = request.body is not None and content is None
        read = timeout[-1] if isinstance(timeout, tuple) else getattr(timeout, "_read", timeout)
        return _Request(request.method, address, request.headers or {}, content, streamed, read)

    def call(self) -> Call:
        call = exchange.call(
            self.method, self.url, self.headers.items(), self.content, self.timeout
        )
        return call._replace(inexact=UNREPEATABLE) if self.streamed else call


class _Recorded:
    """Which of a recorded run's requests were answered by an adapter."""

    def __init__(self, player: Any) -> None:
        steps = [step.event for step in player.run.steps if step.event.parent_seq is None]
        self._lanes = defaultdict[str, list[bool]](list)
        for step in steps:
            self._lanes[step.lane].append(_ADAPTER in step.attributes)
        names = {step.name for step in steps if _ADAPTER in step.attributes}
        self._always = names - {step.name for step in steps if _ADAPTER not in step.attributes}
        self.any = bool(names)
        """If not, the run may be from before such steps, and its adapters must answer again."""

    def expects(self, call: Call, scope: Scope) -> bool:
        """Whether an adapter answered this call when it was recorded.

        A cache answers only some requests for one address, so their order counts too.
        """
        lane, at = self._lanes[scope.lane.name], scope.lane.calls
        return call.name in self._always or (at < len(lane) and lane[at])


_recorded: WeakKeyDictionary[Player, _Recorded] = WeakKeyDictionary()


class _Adapter:
    """Stands before the real adapter for one request."""

    def __init__(self, inner: Any, scope: Scope) -> None:
        self._inner, self._scope = inner, scope

    def send(self, request: Any, **options: Any) -> Any:
        scope, asked = self._scope, None
        with suppress(Exception):  # a request that was put together by hand, or a bad timeout
            asked = _Request.of(request, options.get("timeout"))
        if asked is None or exchange.is_ignored(asked.url):
            return self._inner.send(request, **options)
        if player := scope.player:
            recorded = _recorded.get(player) or _recorded.setdefault(player, _Recorded(player))
            if not recorded.any:
                return self._inner.send(request, **options)
            if not _is_mock(self._inner) and recorded.expects(call := asked.call(), scope):
                scope, call = scope.routed(call)
                if scope.player:
                    return self._replayed(request, player.answer(call, scope), player)
                if call.model:
                    url, body = exchange.with_model(call.model, request.url, asked.content)
                    request.url, request.body = url, body
                    request.prepare_content_length(body)
                    asked = _Request.of(request, options.get("timeout"))
                with within(scope):
                    return self._sent(request, options, asked, scope)
        return self._sent(request, options, asked, scope)

    def _sent(self, request: Any, options: dict[str, Any], asked: _Request, scope: Scope) -> Any:
        lane, began_us = scope.lane, ids.now_ns() // 1000
        before = lane.calls, lane.latest
        response, failure = None, None
        try:
            response = self._inner.send(request, **options)
        except Exception as error:
            if before != (lane.calls, lane.latest) or _is_passed_on(error, sys._getframe(1)):
                raise
            failure = error
        pooled = getattr(getattr(response, "raw", None), "_pool", None) is not None
        if pooled or before != (lane.calls, lane.latest):
            return response
        scope, call = scope.routed(asked.call())
        if scope.player:
            return self._replayed(request, scope.player.answer(call, scope), scope.player)
        step = exchange.begin(call, scope)
        step._started_us, step.attributes[_ADAPTER] = began_us, "{}"
        if failure is not None:
            step.fail(failure)
            raise failure
        with exchange.tapping(step):
            _follow(response, step)
        return response

    def _replayed(self, request: Any, step: Step, player: Player) -> Any:
        requests, urllib3 = sys.modules["requests"], sys.modules["urllib3"]
        try:
            head = exchange.head(step, player)
        except Exception as error:
            if vars(error).get("request") is not None:  # it was recorded only as a description
                vars(error)["request"] = request
            raise
        response, kept = requests.Response(), json.loads(step.attributes.get(_ADAPTER, "{}"))
        response.status_code, response.reason = (
            head.status,
            kept.get("reason", exchange.reason(step)),
        )
        response.headers.update(urllib3.HTTPHeaderDict(head.header_pairs))
        declared = requests.utils.get_encoding_from_headers(response.headers)
        response.encoding = kept.get("encoding", declared)
        response.url = request.url if kept.get("url", True) else None
        response.request, response.connection = request, self._inner
        response.raw = _File(filter(None, exchange.body(step, player)))
        if kept.get("urllib3", True):
            response.raw = urllib3.HTTPResponse(
                body=response.raw,
                headers=urllib3.HTTPHeaderDict(head.header_pairs),
                status=head.status,
                reason=response.reason,
                preload_content=False,
                decode_content=kept.get("decodes", False),
                enforce_content_length=False,  # if that failed, the step has the error
            )
        return response


def _is_mock(adapter: Any) -> bool:
    return str(getattr(adapter.send, "__module__", "")).partition(".")[0] in _MOCKS


def _is_passed_on(error: Exception, frame: FrameType | None) -> bool:
    """requests-mock raises, and catches further up, to send a request to the real adapter."""
    if not type(error).__module__.startswith("requests_mock."):
        return False
    while frame and frame.f_code.co_name != "_fake_send":
        frame = frame.f_back
    real = frame and getattr(frame.f_locals.get("self"), "real_http", False)
    return type(error).__name__ == "_RunRealHTTP" or bool(real)


def _follow(response: Any, step: OpenStep) -> None:
    """Copy the body as the agent reads it, wherever the adapter has put it."""
    raw, read = response.raw, response._content is not False or response.raw is None
    from_urllib3 = not read and isinstance(raw, sys.modules["urllib3"].HTTPResponse)
    from_urllib3 = from_urllib3 and raw._fp is not None
    step.attributes[_ADAPTER] = json.dumps(
        {
            "urllib3": from_urllib3,
            "decodes": from_urllib3 and bool(raw.decode_content),
            "reason": response.reason,
            "encoding": response.encoding,
            "url": response.url is not None,
        },
        default=lambda text: text.decode("latin-1"),
    )
    headers = exchange.response_headers(
        (str(name), str(value))
        for name, value in response.headers.items()
        if from_urllib3 or str(name).lower() != "content-encoding"
    )
    step.respond(int(response.status_code), headers)
    if read:
        step.finish(bytes(response._content or b""))
    elif from_urllib3:
        tap(raw, step)
    else:
        response.iter_content = _tapped(response, step)


def _tapped(response: Any, step: OpenStep) -> Callable[..., Any]:
    original = response.iter_content

    def copied(pieces: Iterator[Any]) -> Iterator[Any]:
        try:
            for piece in pieces:
                with exchange.tapping(step):
                    step.add(bytes(piece))
                yield piece
        except Exception as error:
            step.fail(error)
            raise
        step.finish()

    def iter_content(chunk_size: int | None = 1, decode_unicode: bool = False) -> Any:
        pieces = copied(original(chunk_size))
        decoded = sys.modules["requests"].utils.stream_decode_response_unicode
        return decoded(pieces, response) if decode_unicode else pieces

    return iter_content


class _File(PieceReader):
    def read(self, size: int | None = -1, /) -> Any:
        return super().read(-1 if size is None else size)

    def read1(self, size: int | None = -1, /) -> Any:
        return self.read(size if size is not None and size >= 0 else 1 << 16)
