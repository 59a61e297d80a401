"""Captures the OpenAI Agents SDK's sessions, whatever is behind them."""

from types import ModuleType
from typing import Any

from runreel.producers.capture.frameworks import methods
from runreel.producers.capture.frameworks.methods import Handler, MethodCall
from runreel.producers.capture.frameworks.state import access
from runreel.producers.sdk.scope import capturing

# Its calls are steps already, and it learns its own id from one of them.
_OVER_HTTP = ["agents.memory.openai_conversations_session"]


def patch(module: ModuleType) -> None:
    """Capture every class that derives from `SessionABC` or `Session`."""
    methods.require(module.SessionABC, "get_items", "add_items", "pop_item", "clear_session")
    for base in (module.SessionABC, module.Session):
        methods.for_each_subclass(base, _patch_class)


def patch_runner(module: ModuleType) -> None:
    """Capture a session that only has the right methods, from when a runner is first given one."""
    methods.require(module.AgentRunner, "run", "run_streamed")
    methods.wrap_class(module.AgentRunner, {"run": _given, "run_streamed": _given})


def _given(call: MethodCall) -> Any:
    if (session := call.kwargs.get("session")) is not None and capturing("state"):
        _patch_class(type(session))
    return call.make()


def _patch_class(cls: type) -> None:
    is_remote = any(methods.is_from(base, _OVER_HTTP) for base in cls.__mro__)
    if not (is_remote or getattr(cls, "_is_protocol", False)):
        methods.wrap_class(cls, _HANDLERS)


def _read(call: MethodCall) -> Any:
    scope = capturing("state")
    if scope is None:
        return call.make()
    # Whether to force a compaction depends on earlier turns, so its arguments are left out.
    arguments = {} if "compaction" in call.name else call.arguments("wrapper")
    arguments = {"session_id": _id(call), **arguments}
    return access.read(scope, f"session.{call.name}", call, arguments, f"session {_id(call)}")


def _write(call: MethodCall) -> Any:
    scope = capturing("state")
    if scope is None:
        return call.make()
    access.remember(scope, f"session {_id(call)}", {call.name: call.arguments("wrapper")})
    return access.write(scope, f"session.{call.name}", call)


def _id(call: MethodCall) -> str:
    return str(getattr(call.target, "session_id", None))


_HANDLERS: dict[str, Handler] = {
    **dict.fromkeys(("get_items", "pop_item", "run_compaction", "_defer_compaction"), _read),
    **dict.fromkeys(("add_items", "clear_session", "close"), _write),
}
