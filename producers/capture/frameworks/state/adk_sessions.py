"""Captures Google ADK's session services, whatever is behind them."""

import functools
from types import ModuleType
from typing import Any

from runreel.producers.capture.frameworks import methods
from runreel.producers.capture.frameworks.methods import Handler, MethodCall
from runreel.producers.capture.frameworks.state import access
from runreel.producers.sdk.scope import capturing
from runreel.producers.sdk.wrapping.outcomes import Function

_READS = ("create_session", "get_session", "list_sessions", "get_user_state")
_WRITES = ("delete_session", "flush", "flush_session", "close")


def patch(module: ModuleType) -> None:
    """Capture every class that derives from `BaseSessionService`."""
    base = module.BaseSessionService
    methods.require(base, "create_session", "get_session", "append_event")
    append = functools.partial(_append, base.append_event)
    handlers: dict[str, Handler] = {"append_event": append, "append_events": append}
    handlers |= dict.fromkeys(_READS, _read) | dict.fromkeys(_WRITES, _write)
    methods.wrap_family(base, handlers)


def _read(call: MethodCall) -> Any:
    scope = capturing("state")
    if scope is None:
        return call.make()
    place = f"session {call.kwargs.get('session_id')}"
    return access.read(scope, f"session_service.{call.name}", call, call.arguments(), place)


def _write(call: MethodCall) -> Any:
    scope = capturing("state")
    return access.write(scope, f"session_service.{call.name}", call) if scope else call.make()


def _append(append_in_memory: Function, call: MethodCall) -> Any:
    """In replay the events reach the session object that the run holds, and go no further."""
    scope = capturing("state")
    if scope is None:
        return call.make()
    session, given = (
        call.argument(0, "session"),
        call.argument(1, call.name.removeprefix("append_")),
    )
    events = given if call.name == "append_events" else [given]
    for event in events:
        if not event.partial:
            saved = {"content": event.content, "state_delta": event.actions.state_delta}
            access.remember(scope, f"session {session.id}", saved)

    async def instead() -> Any:
        for event in events:
            await append_in_memory(call.target, session, event)
            if not event.partial:
                session.last_update_time = event.timestamp
        return given

    return access.write(scope, f"session_service.{call.name}", call, instead)
