"""Records Google ADK's tools, with what they ask of the agent through their `ToolContext`."""

import time
from contextvars import ContextVar
from types import BuiltinFunctionType, ModuleType
from typing import Any, NamedTuple

from runreel.producers.capture.frameworks import methods
from runreel.producers.capture.frameworks.methods import MethodCall
from runreel.producers.sdk.tools import framework_call, needs_framework_step

_STEERS_AGENTS = [
    "google.adk.agents",
    "google.adk.tools._node_tool",
    "google.adk.tools.agent_tool",
    "google.adk.tools.set_model_response_tool",
]


class ResultWithActions(NamedTuple):
    """What is stored for a tool that changed the session's state, or the course of the agent."""

    result: Any
    actions: dict[str, Any]
    """The fields of its `EventActions` that are not empty."""


def patch(module: ModuleType) -> None:
    """Make a tool step of each `run_async` of a tool, unless that tool is an agent."""
    methods.require(module.BaseTool, "run_async")
    methods.wrap_family(module.BaseTool, {"run_async": _ran})


def patch_clock(module: ModuleType) -> None:
    """Have events' times noted, also where ADK took hold of `time.time` before `init`."""
    held = module._time_provider_context_var
    if isinstance(held.get(), BuiltinFunctionType):
        vars(module)["_time_provider_context_var"] = ContextVar(held.name, default=time.time)


def _ran(call: MethodCall) -> Any:
    if methods.is_from(call.method, _STEERS_AGENTS) or not needs_framework_step(call.target.name):
        return call.make()
    return _recorded(call)


async def _recorded(call: MethodCall) -> Any:
    tool, context, executed = call.target, call.kwargs.get("tool_context"), False

    async def execute() -> Any:
        nonlocal executed
        executed = True
        result = await call.make()
        fields = dict(getattr(context, "actions", {}))
        actions = {name: value for name, value in fields.items() if value not in (None, {})}
        return ResultWithActions(result, actions) if actions else result

    near = getattr(tool, "func", call.method)
    outcome = await framework_call(tool.name, lambda: call.kwargs["args"], execute, near)
    if not isinstance(outcome, ResultWithActions):
        return outcome
    if not executed:
        _act(context, outcome.actions)
    return outcome.result


def _act(context: Any, actions: dict[str, Any]) -> None:
    for name, value in actions.items():
        if name == "state_delta":
            context.state.update(value)
        elif name in type(context.actions).model_fields:
            setattr(context.actions, name, value)
