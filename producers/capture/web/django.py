"""Captures Django's requests and responses."""

import sys
from contextlib import ExitStack
from functools import partial
from types import ModuleType
from typing import Any

from runreel.producers.capture.web import bodies, served
from runreel.producers.capture.web.served import Recorded, Served
from runreel.producers.sdk.agent_calls import AgentCall, Reply
from runreel.producers.sdk.scope import Scope

_DJANGOS_OWN = frozenset(
    (
        *("COOKIES", "FILES", "GET", "META", "POST", "accepted_types", "content_params"),
        *("content_type", "environ", "headers", "method", "path", "path_info", "scope"),
        "script_name",
    )
)


def patch(_: ModuleType) -> None:
    """Look for a request in each agent's arguments, and for a response in its result."""
    served.register(_prepare, _reply)


def _prepare(call: AgentCall) -> None:
    found = Served("django")
    request = found.take_request(call, sys.modules["django.http.request"].HttpRequest)
    if found.fields:
        call.on_open.append(found.record)
    if request is None:
        return
    found.describe(
        call,
        request.method,
        request.path_info,
        request.META.get("QUERY_STRING", ""),
        served.headers_in(request.META),
        **served.wsgi_addresses(request.META),
        scheme=request.scheme,
        root=request.META.get("SCRIPT_NAME", ""),
    )
    added = {n: v for n, v in vars(request).items() if n not in _DJANGOS_OWN and n[0] != "_"}
    found.attached = {"request": added}
    call.on_open.append(partial(_tap, request, call))


def _tap(request: Any, call: AgentCall, scope: Scope) -> None:
    if scope.recording is None:
        return
    known, meta = vars(request), request.META
    body = bodies.Body(scope, meta.get("CONTENT_TYPE", ""), str(meta.get("CONTENT_LENGTH", "")))
    if "_stream" in known and not known.get("_read_started"):
        request._stream = bodies.TappedInput(request._stream, body)
    is_parsed = known.get("_post") and not known.get("_files")
    form = [(n, v) for n, given in request.POST.lists() for v in given] if is_parsed else None
    call.on_end.append(lambda: body.finish(known.get("_body"), form))


def rebuilt(recorded: Recorded, agent: Any, view: ExitStack, undo: ExitStack) -> Any:
    """Build the recorded request. None if the view ignored it."""
    from django.core.handlers.wsgi import WSGIRequest
    from django.views import View

    if "method" not in recorded.fields:
        return None
    request = WSGIRequest(recorded.environ())
    vars(request).update(recorded.attached("request"))
    if isinstance(owner := getattr(agent, "__self__", None), View):
        given = recorded.scope.player.run.input if recorded.scope.player else {}
        named = {n: v for n, v in given.items() if n != recorded.fields["parameter"]}
        owner.setup(request, *named.pop("args", ()), **named.pop("kwargs", {}), **named)
    return request


def _reply(result: Any) -> Reply | None:
    if not issubclass(type(result), sys.modules["django.http.response"].HttpResponseBase):
        return None
    head = partial(served.response, result.status_code, result.items())
    if not getattr(result, "is_rendered", True):
        return Reply(head(template=result.template_name, context=result.context_data))
    if not result.streaming:
        return Reply(head(body=result.content))
    if getattr(result, "file_to_stream", None):  # which the server may send by itself
        return Reply(head())

    def holding(stream: Any) -> Any:
        result.streaming_content = stream
        if not result.is_async:  # ours first, so that the generator's clean-up is in the run
            result._resource_closers.insert(0, result._resource_closers.pop())
        return result

    return Reply(head(), result._iterator, holding, bodies.as_data)
