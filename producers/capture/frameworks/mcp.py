"""Records an MCP client's requests above its transport, so HTTP, stdio and in-process are alike.

A tool call is a tool step, and any other request a value step. JSON-RPC's ids are added further
down, so they are never compared.
"""

import functools
import json
import sys
from types import ModuleType
from typing import Any

from runreel.producers.context import unrecorded
from runreel.producers.sdk import process
from runreel.producers.sdk.calls import Call
from runreel.producers.sdk.recording import encode
from runreel.producers.sdk.scope import Scope, active
from runreel.producers.sdk.tools import StepListener, outcome_async
from runreel.producers.sdk.wrapping import outcomes


def patch(module: ModuleType) -> None:
    """Record a session's requests, or keep a transport's own traffic out of the recording."""
    if module.__name__.endswith("session"):
        _patch_session(module.ClientSession)
    elif module.__name__.endswith("stdio"):
        _patch_stdio(module)
    else:
        for name in ("post_writer", "handle_get_stream", "terminate_session"):
            transport = module.StreamableHTTPTransport
            setattr(transport, name, _unrecorded_async(getattr(transport, name)))


def _patch_session(session: Any) -> None:
    request, notify = session._run_middleware, _unrecorded_async(session._notify_raw)

    @functools.wraps(request)
    async def run_middleware(self: Any, method: str, params: Any, opts: Any, write: Any) -> Any:
        async def recorded_write(method: str, params: Any, opts: Any) -> Any:
            scope = active()
            if scope is None:
                return await write(method, params, opts)
            return await _exchange(scope, method, params, opts, _unrecorded_async(write))

        return await request(self, method, params, opts, recorded_write)

    @functools.wraps(notify)
    async def notify_raw(self: Any, data: Any) -> None:
        scope = active()
        if not (scope and scope.player):
            await notify(self, data)

    session._run_middleware, session._notify_raw = run_middleware, notify_raw


async def _exchange(scope: Scope, method: str, params: Any, opts: Any, write: Any) -> Any:
    content = {key: value for key, value in (params or {}).items() if key != "_meta"}
    if method == "tools/call":
        name, arguments = str(content.get("name")), content.get("arguments") or {}
        call = Call("tool", name, encode(arguments, process.settings()).data)
    else:
        call = Call("value", f"mcp {method}", encode(content, process.settings()).data)
    on_progress = opts.get("on_progress")
    if scope.player:
        step = await scope.player.answer_async(call, scope)
        for report in json.loads(step.attributes.get("progress", "[]")) if on_progress else ():
            await on_progress(*report)
        return await outcome_async(step, scope.player, None)
    if scope.framework_tool == call.name:
        return await write(method, params, opts)
    assert scope.recording
    open_step, reports = scope.recording.begin(call, scope), []

    async def note_progress(*report: Any) -> None:
        reports.append(report)
        open_step.attributes["progress"] = json.dumps(reports)
        await on_progress(*report)

    opts = {**opts, "on_progress": note_progress} if on_progress else opts
    return await outcomes.followed(StepListener(open_step, scope), write, (method, params, opts))


def _patch_stdio(module: ModuleType) -> None:
    original = module._create_platform_compatible_process

    @functools.wraps(original)
    async def create_process(**options: Any) -> Any:
        scope = active()
        if scope and scope.player:  # the server is a tool, and must not execute
            idle = ["-ISc", "import sys; sys.stdin.read()"]
            options |= {"command": sys.executable, "args": idle, "cwd": None}
        with unrecorded():
            return await original(**options)

    vars(module)["_create_platform_compatible_process"] = create_process


def _unrecorded_async(function: Any) -> Any:
    @functools.wraps(function)
    async def call(*args: Any, **kwargs: Any) -> Any:
        with unrecorded():
            return await function(*args, **kwargs)

    return call
