"""Records the OpenAI Agents SDK's function tools, inside its handling of their errors."""

import functools
import json
from types import ModuleType
from typing import Any

from runreel.producers.patching.rebinding import rebind
from runreel.producers.sdk.scope import active
from runreel.producers.sdk.tools import framework_call

_MARK = "_runreel_recorded"


def patch(module: ModuleType) -> None:
    """Make a tool step of each call of a function tool, unless that tool is an agent."""
    original = module._invoke_function_tool_with_metadata
    invoker = module._FailureHandlingFunctionToolInvoker
    marker = module._FUNCTION_TOOL_WRAPPED_CALLABLE_MARKER

    @functools.wraps(original)
    async def invoke(*, function_tool: Any, **options: Any) -> Any:
        # On first use, since a tool may have been made before `init`.
        # An agent that is offered as a tool is the user's own code, and so it runs in replay.
        if active() and not getattr(function_tool, "_is_agent_tool", False):
            holder, attribute = function_tool, "on_invoke_tool"
            if isinstance(function_tool.on_invoke_tool, invoker):
                holder, attribute = function_tool.on_invoke_tool, "_invoke_tool_impl"
            if not hasattr(inner := getattr(holder, attribute), _MARK):
                near = getattr(inner, marker, inner)
                setattr(holder, attribute, _recorded(function_tool.name, inner, near))
        return await original(function_tool=function_tool, **options)

    rebind(module, {"_invoke_function_tool_with_metadata": invoke})


def _recorded(name: str, inner: Any, near: object) -> Any:
    @functools.wraps(inner)
    async def invoke(context: Any, written: str) -> Any:
        def arguments() -> Any:
            try:
                return json.loads(written or "{}")
            except ValueError:
                return written

        async def call() -> Any:
            return await inner(context, written)

        return await framework_call(getattr(context, "tool_name", name), arguments, call, near)

    setattr(invoke, _MARK, True)
    return invoke
