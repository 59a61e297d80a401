"""Captures the request that a Flask view reads from its context, and the response that it gives."""

import inspect
from collections.abc import Iterator
from contextlib import ExitStack
from functools import lru_cache, partial
from types import ModuleType
from typing import Any

import flask
import werkzeug
from flask.ctx import RequestContext
from flask.globals import request_ctx
from flask.sessions import SecureCookieSession

from runreel.producers.capture.web import bodies, served
from runreel.producers.capture.web.served import Recorded, Served
from runreel.producers.origins import code
from runreel.producers.sdk.agent_calls import AgentCall, Reply
from runreel.producers.sdk.scope import Scope


def patch(_: ModuleType) -> None:
    """Record the current request for each agent that serves it, and read responses."""
    served.register(_prepare, _reply)


def _prepare(call: AgentCall) -> None:
    if not (flask.has_request_context() and _serves_the_request(call)):
        return
    request, environ = request_ctx.request, request_ctx.request.environ
    found = Served("flask", {"app": flask.current_app.name, "endpoint": request.endpoint})
    call.on_open.append(found.record)
    if "request" in call.ignored:
        return
    found.describe(
        call,
        request.method,
        request.path,
        request.query_string.decode("latin-1"),
        served.headers_in(environ),
        **served.wsgi_addresses(environ),
        scheme=request.scheme,
        root=request.root_path,
    )
    session = vars(request_ctx).get("_session")  # the public name marks it as accessed
    found.attached = {
        "g": vars(flask.g),
        "session": dict(dict.items(session)) if isinstance(session, dict) else {},
    }
    call.on_open.append(partial(_tap, request, call))


def _serves_the_request(call: AgentCall) -> bool:
    """Whether the agent is the view, or else itself names Flask's `request`."""
    view = flask.current_app.view_functions.get(flask.request.endpoint or "")
    if call.entry.code is None or code.entry_of(view).code is call.entry.code:
        return call.entry.code is not None
    if type(call.left_out.get("self")) is getattr(view, "view_class", False):
        return True
    named = [call.entry.names.get(name) for name in call.entry.code.co_names]
    is_through_flask = "request" in call.entry.code.co_names and any(n is flask for n in named)
    return is_through_flask or any(each is flask.request for each in named)


def _tap(request: Any, call: AgentCall, scope: Scope) -> None:
    if scope.recording is None:
        return
    environ, known = request.environ, vars(request)
    body = bodies.Body(scope, request.content_type or "", environ.get("CONTENT_LENGTH", ""))
    holder, name = (known, "stream") if "stream" in known else (environ, "wsgi.input")
    if "form" not in known or request.mimetype not in (bodies.FORM, "multipart/form-data"):
        holder[name] = bodies.TappedInput(holder[name], body)
    form = list(known["form"].items(multi=True)) if known.get("form") else None
    has_files = bool(known.get("files"))
    call.on_end.append(lambda: body.finish(known.get("_cached_data"), None if has_files else form))


def rebuilt(recorded: Recorded, agent: Any, view: ExitStack, undo: ExitStack) -> None:
    """Enter the recorded request's context, on today's application."""
    fields = recorded.fields
    app = _application(code.entry_of(agent).code, fields["app"], fields["endpoint"])
    if app is None:
        reason = f"the Flask application {fields['app']} is not loaded"
        served.stop(recorded.scope, f"{reason}; name the view through a module that makes it")
    if "method" not in fields:
        view.enter_context(app.app_context())
        undo.push(partial(_explain_ignoring, recorded.scope))
        return
    session = SecureCookieSession(recorded.attached("session"))
    view.enter_context(RequestContext(app, recorded.environ(), session=session))
    vars(flask.g).update(recorded.attached("g"))


def _explain_ignoring(scope: Scope, _: object, error: BaseException | None, __: object) -> None:
    if isinstance(error, RuntimeError) and "outside of request context" in str(error):
        served.stop(scope, "the code uses the request, which was left out with ignore=")


@lru_cache(16)
def _application(body: object, name: str, endpoint: str) -> Any:
    apps = [app for app in served.loaded(flask.Flask) if app.name == name]
    views = [(app, app.view_functions.get(endpoint)) for app in apps]
    own = [app for app, view in views if view and code.entry_of(inspect.unwrap(view)).code is body]
    return (own or [app for app, view in views if view] or apps or [None])[-1]


def _reply(result: Any) -> Reply | None:
    """Read a response, or a view's tuple of a response or a stream, a status and headers."""
    first, *rest = result if type(result) is tuple and len(result) in (2, 3) else [result]
    if issubclass(type(first), werkzeug.Response):
        reply = _of_response(first)
    elif rest and flask.has_request_context() and issubclass(type(first), Iterator):
        reply = Reply(served.response(200, ()), first, lambda stream: stream, bodies.as_data)
    else:
        return None
    for each in rest:
        if isinstance(each, int | str):
            reply.output["status"] = each
        else:
            headers = werkzeug.datastructures.Headers(each).items()
            reply.output["headers"] |= served.response(None, headers)["headers"]
    if not rest:
        return reply
    return reply._replace(holding=lambda stream: (reply.holding(stream), *rest))


def _of_response(response: Any) -> Reply:
    head = partial(served.response, response.status_code, response.headers.items())
    if response.direct_passthrough:  # a file, which the server may send by itself
        return Reply(head())
    if not response.is_streamed:
        return Reply(head(body=b"".join(response.iter_encoded())))

    def holding(stream: Any) -> Any:
        response.response = stream
        return response

    return Reply(head(), response.response, holding, bodies.as_data)
