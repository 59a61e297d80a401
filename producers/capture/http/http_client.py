"""Captures `http.client`'s `request` and `getresponse`, and with them `urllib.request`."""

import functools
import http.client
from types import ModuleType
from typing import Any

from runreel.producers.capture.http import exchange as shared
from runreel.producers.capture.http.urllib3 import UNREPEATABLE, content_of, parsed_response
from runreel.producers.context import unrecorded
from runreel.producers.sdk.recording import OpenStep
from runreel.producers.sdk.scope import Scope, active
from runreel.producers.sdk.tools import outcome

_PENDING = "_runreel_pending"
_UNSENT = "unsent"
"""A step's attribute: `request` raised its error, which urllib wraps, and not `getresponse`."""


def patch(module: ModuleType) -> None:
    """Record or replay each request. One that is put together line by line is left to the watch."""
    connection = module.HTTPConnection
    send, receive = connection.request, connection.getresponse

    @functools.wraps(send)
    def request(
        self: Any, method: str, url: str, body: Any = None, headers: Any = None, **options: Any
    ) -> None:
        headers = {} if headers is None else headers
        vars(self).pop(_PENDING, None)
        scope = _scope_for(self, url)
        if scope is None:
            return send(self, method, url, body, headers, **options)  # type: ignore[no-any-return]
        content = body.encode("latin-1", "replace") if isinstance(body, str) else content_of(body)
        call = shared.call(method, _address(self, url), headers.items(), content, self.timeout)
        if body is not None and content is None:
            call = call._replace(inexact=UNREPEATABLE)
        scope, call = scope.routed(call)
        if call.model:
            url, body = shared.with_model(call.model, url, content)
            headers = {k: v for k, v in headers.items() if k.lower() != "content-length"}
            call = shared.call(method, _address(self, url), headers.items(), body, self.timeout)
        if scope.player:
            answer = scope.player.answer(call, scope)
            if _UNSENT in answer.attributes:
                outcome(answer, scope.player, None)
            vars(self)[_PENDING] = answer, scope.player, method
            return None
        step = shared.begin(call, scope)
        if link := shared.traceparent(step, {str(name).lower() for name in headers}):
            headers = {**headers, "traceparent": link}
        try:
            with unrecorded():
                send(self, method, url, body, headers, **options)
        except BaseException as error:
            step.attributes[_UNSENT] = "true"
            step.fail(error)
            raise
        vars(self)[_PENDING] = step
        return None

    @functools.wraps(receive)
    def getresponse(self: Any) -> Any:
        pending = vars(self).pop(_PENDING, None)
        if pending is None:
            return receive(self)
        if not isinstance(pending, OpenStep):
            answer, player, method = pending
            return parsed_response(answer, player, method, self.response_class)
        try:
            with unrecorded():
                response = receive(self)
        except BaseException as error:
            pending.fail(error)
            raise
        with shared.tapping(pending):
            shared.note_version(pending, *divmod(response.version, 10))
            headers = shared.response_headers(response.getheaders())
            pending.respond(response.status, headers, response.reason)
            _Tap(response, pending)
        return response

    connection.request, connection.getresponse = request, getresponse


def _scope_for(connection: Any, url: object) -> Scope | None:
    """The scope, in a tool too, unless the request is a logger's or is urllib3's to record."""
    scope = active()
    owner = scope and (scope.recording or scope.player)
    if not (scope and owner and "urllib" in owner.captured and isinstance(url, str)):
        return None
    is_urllib3 = any(kind.__module__.startswith("urllib3.") for kind in type(connection).__mro__)
    if is_urllib3 or scope.origin().purpose or shared.is_ignored(_address(connection, url)):
        return None
    return scope


def _address(connection: Any, url: str) -> str:
    if "://" in url.partition("?")[0] and not url.startswith("/"):  # as it is given to a proxy
        return url
    host = connection._tunnel_host or connection.host
    port = connection._tunnel_port if connection._tunnel_host else connection.port
    scheme = "https" if connection.default_port == http.client.HTTPS_PORT else "http"
    ending = "" if port in (None, connection.default_port) else f":{port}"
    return f"{scheme}://{f'[{host}]' if ':' in host else host}{ending}{url or '/'}"


class _Tap:
    """Copies a response's body into the step as the agent reads it."""

    def __init__(self, response: Any, step: OpenStep) -> None:
        self._response, self._step, self._is_reading = response, step, False
        if response.length == 0:
            step.finish()
            return
        for name in ("read", "read1", "readline", "readinto"):
            setattr(response, name, functools.partial(self._read, name))
        response.close = self._close

    def _read(self, name: str, /, *args: Any, **kwargs: Any) -> Any:
        response = self._response
        real = functools.partial(getattr(type(response), name), response, *args, **kwargs)
        if self._is_reading:  # these methods call one another
            return real()
        self._is_reading = True
        try:
            result = real()
        except BaseException as error:
            self._step.fail(error)
            raise
        finally:
            self._is_reading = False
        if result:
            is_copied = name == "readinto"
            self._step.add(bytes(memoryview(args[0]).cast("B")[:result]) if is_copied else result)
        if response.isclosed() or response.length == 0:
            self._step.finish()
        return result

    def _close(self) -> None:
        if not self._is_reading:
            self._step.finish(ending="cut_short")
        type(self._response).close(self._response)
