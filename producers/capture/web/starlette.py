"""Captures Starlette's and FastAPI's requests and responses."""

import asyncio
import inspect
import itertools
import sys
from collections.abc import AsyncIterator
from contextlib import ExitStack, suppress
from functools import lru_cache, partial
from types import ModuleType
from typing import Any

from runreel.producers.capture.web import bodies, dependencies, served
from runreel.producers.capture.web.served import Missing, Recorded, Served
from runreel.producers.sdk.agent_calls import AgentCall, Reply
from runreel.producers.sdk.scope import Scope

_OF_MIDDLEWARE = ("auth", "session", "user")


def patch(_: ModuleType) -> None:
    """Look for a request in each agent's arguments, and for a response in its result."""
    served.register(_prepare, _reply)


def _prepare(call: AgentCall) -> None:
    found = Served("starlette")
    request = found.take_request(call, sys.modules["starlette.requests"].Request)
    if "fastapi" in sys.modules:
        dependencies.sort_out(call, found)
    if request is not None:
        _describe(request, call, found)
    if found.fields or found.secrets:
        call.on_open.append(found.record)
    if request is not None:
        call.on_open.append(partial(_tap, request, call))


def _describe(request: Any, call: AgentCall, found: Served) -> None:
    asgi, app = request.scope, request.scope.get("app")
    found.describe(
        call,
        request.method,
        asgi["path"],
        asgi.get("query_string", b"").decode("latin-1"),
        request.headers.items(),
        **{name: asgi.get(name) for name in ("scheme", "client", "server")},
        root=asgi.get("root_path", ""),
    )
    if app is not None and not isinstance(app, Missing):
        found.fields |= {"app": getattr(app, "title", ""), "app_state": list(_state_of(app))}
    found.attached = {
        "request.state": asgi.get("state", {}),
        "request.path_params": asgi.get("path_params", {}),
        "request": {name: _bare(asgi[name]) for name in _OF_MIDDLEWARE if name in asgi},
    }


def _state_of(app: Any) -> dict[str, Any]:
    state: dict[str, Any] = getattr(getattr(app, "state", None), "_state", {})
    return state


def _bare(value: Any) -> Any:
    """Give a session as a dict, without marking it as accessed."""
    return dict(dict.items(value)) if issubclass(type(value), dict) else value


def _tap(request: Any, call: AgentCall, scope: Scope) -> None:
    if scope.recording is None:
        return
    headers, receive, is_disconnected = request.headers, request.receive, request.is_disconnected
    body = bodies.Body(scope, headers.get("content-type", ""), headers.get("content-length", ""))
    polls = itertools.count()

    async def tapped() -> Any:
        message = await receive()
        if message["type"] == "http.request":
            body.add(message.get("body", b""))
            body.is_whole = not message.get("more_body", False)
        elif message["type"] == "http.disconnect":
            body.more["hung_up"] = True
        return message

    async def polled() -> Any:
        number, is_gone = next(polls), await is_disconnected()
        if is_gone:
            body.more.setdefault("gone_at_poll", number)
        return is_gone

    def finish() -> None:
        request._receive = receive
        vars(request).pop("is_disconnected", None)
        fields = request._form.multi_items() if request._form is not None else None
        is_text = fields is not None and all(isinstance(value, str) for _, value in fields)
        body.finish(vars(request).get("_body"), fields if is_text else None)

    request._receive, request.is_disconnected = tapped, polled
    call.on_end.append(finish)


def rebuilt(recorded: Recorded, agent: Any, _: ExitStack, undo: ExitStack) -> Any:
    """Build the recorded request. None if the view took none, or ignored it."""
    from starlette.requests import Request

    fields, polls, unsent = recorded.fields, itertools.count(), [recorded.data]
    if "method" not in fields:
        return None

    async def receive() -> Any:
        is_whole = recorded.body.get("whole")
        if unsent:
            return {"type": "http.request", "body": unsent.pop(), "more_body": not is_whole}
        if not recorded.body.get("hung_up"):
            await asyncio.Event().wait() if is_whole else recorded.overrun()
        return {"type": "http.disconnect"}

    async def is_disconnected() -> bool:
        return bool(next(polls) >= recorded.body.get("gone_at_poll", sys.maxsize))

    asgi = {
        "type": "http",
        "http_version": "1.1",
        **{name: fields[name] for name in ("method", "path", "scheme")},
        **{name: fields[name] and tuple(fields[name]) for name in ("client", "server")},
        "root_path": fields["root"],
        "query_string": fields["query"].encode("latin-1"),
        "headers": [(k.encode("latin-1"), v.encode("latin-1")) for k, v in recorded.headers()],
        "path_params": recorded.attached("request.path_params"),
        "state": recorded.attached("request.state"),
        "app": _application(recorded, agent, undo),
        **recorded.attached("request"),
    }
    request = Request(asgi, receive)
    vars(request)["is_disconnected"] = is_disconnected
    return request


def _application(recorded: Recorded, agent: Any, undo: ExitStack) -> Any:
    """Find today's application, and lend its state a stand-in for what its lifespan would set."""
    app = _application_of(
        inspect.unwrap(getattr(agent, "__func__", agent)), recorded.fields.get("app")
    )
    if app is None:
        remedy = "and no one application with this view is loaded; name the module that makes it"
        return Missing("request.app", remedy, recorded.scope)
    state = _state_of(app)
    for name in set(recorded.fields.get("app_state", ())) - state.keys():
        remedy = "which is set as the server starts; set it at import, or use it in a tool"
        state[name] = Missing(f"request.app.state.{name}", remedy, recorded.scope)
        undo.callback(state.pop, name, None)
    return app


@lru_cache(16)
def _application_of(view: Any, title: str | None) -> Any:
    from starlette.applications import Starlette

    apps = [app for app in served.loaded(Starlette) if getattr(app, "title", "") == title]
    routing = [
        app
        for app in apps
        if any(inspect.unwrap(getattr(route, "endpoint", id)) is view for route in app.routes)
    ]
    return routing[-1] if routing else apps[0] if len(apps) == 1 else None


def _reply(result: Any) -> Reply | None:
    if not issubclass(type(result), sys.modules["starlette.responses"].Response):
        return None
    head = partial(served.response, result.status_code, result.headers.items())
    if not hasattr(result, "body_iterator"):
        content = {"file": str(result.path)} if hasattr(result, "path") else {"body": result.body}
        return Reply(head(**content))

    def holding(stream: Any) -> Any:
        result.body_iterator = stream
        return result

    return Reply(head(), _closing_its_source(result.body_iterator), holding, _item)


def _closing_its_source(items: Any) -> Any:
    """Have a plain generator, which Starlette reads through threads, closed as the stream ends.

    Starlette leaves that to the garbage collector, and its clean-up would then miss the run.
    """
    frame = getattr(items, "ag_frame", None)
    is_threaded = frame and frame.f_code.co_name == "iterate_in_threadpool"
    source = frame.f_locals.get("iterator") if frame and is_threaded else None
    if not inspect.isgenerator(source):
        return items

    async def closing() -> AsyncIterator[Any]:
        try:
            async for item in items:
                yield item
        finally:
            with suppress(Exception):  # as the garbage collector would
                source.close()

    return closing()


def _item(item: Any) -> Any:
    is_event = type(item).__name__ in ("ServerSentEvent", "JSONServerSentEvent")  # sse-starlette's
    return bodies.as_data(item.encode() if is_event else item)
