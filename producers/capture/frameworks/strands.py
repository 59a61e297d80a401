"""Records Strands' tools: of most their function, and of any other class what it streams."""

from types import ModuleType
from typing import Any

from runreel.producers.capture.frameworks import methods
from runreel.producers.capture.frameworks.methods import MethodCall
from runreel.producers.sdk.tools import framework_call, needs_framework_step

_STEERS_AGENTS = [
    "strands.agent",
    "strands.multiagent",
    "strands.tools.structured_output",
    "strands.vended_tools.subagent",
]
_HOLDS_A_FUNCTION = ["strands.tools.decorator", "strands.tools.tools"]


def patch(module: ModuleType) -> None:
    """Make a tool step of each use of an `AgentTool`, unless it is an agent or a hand-off."""
    methods.require(module.DecoratedFunctionTool, "stream", reads="_tool_func")
    methods.wrap_family(module.AgentTool, {"stream": _streamed})


def patch_module_tools(module: ModuleType) -> None:
    """Check that a tool that is loaded from a module holds its function as `patch` expects."""
    methods.require(module.PythonAgentTool, "stream", reads="_tool_func")


def _streamed(call: MethodCall) -> Any:
    tool = call.target
    holds_a_function = methods.is_from(call.method, _HOLDS_A_FUNCTION)
    function = tool._tool_func if holds_a_function else call.method
    if methods.is_from(function, _STEERS_AGENTS) or not needs_framework_step(tool.tool_name):
        return call.make()

    def arguments(*_: Any, **__: Any) -> Any:
        return call.argument(0, "tool_use").get("input", {})

    if holds_a_function:
        return call.make_with("_tool_func", methods.as_tool(tool.tool_name, function, arguments))
    return framework_call(tool.tool_name, arguments, call.bound(), function)
