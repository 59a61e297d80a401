"""Records AutoGen's tools, after it has validated their arguments."""

from types import ModuleType
from typing import Any

from runreel.producers.capture.frameworks import methods
from runreel.producers.capture.frameworks.methods import MethodCall
from runreel.producers.sdk.tools import framework_call, needs_framework_step

_AGENTS_AS_TOOLS = ["autogen_agentchat.tools"]


def patch(module: ModuleType) -> None:
    """Make a tool step of each `run` and `run_stream` of a tool that is no agent or team."""
    methods.require(module.BaseTool, "run_json", reads="run")
    methods.wrap_family(module.BaseTool, {"run": _ran, "run_stream": _ran})


def _ran(call: MethodCall) -> Any:
    tool = call.target
    if methods.is_from(call.method, _AGENTS_AS_TOOLS) or not needs_framework_step(tool.name):
        return call.make()

    def arguments() -> dict[str, Any]:
        return dict(call.argument(0, "args"))

    return framework_call(tool.name, arguments, call.bound(), getattr(tool, "_func", call.method))
