"""Records smolagents' tools, whether a tool-calling agent or a code agent's code calls them."""

from types import ModuleType
from typing import Any

from runreel.producers.capture.frameworks import methods
from runreel.producers.capture.frameworks.methods import MethodCall
from runreel.producers.sdk.tools import framework_call, needs_framework_step


def patch(module: ModuleType) -> None:
    """Make a tool step of each call of a `Tool`, which includes its one-time `setup`."""
    methods.require(module.Tool, "__call__", reads="forward")
    methods.wrap_family(module.Tool, {"__call__": _called})


def _called(call: MethodCall) -> Any:
    tool = call.target
    name = str(getattr(tool, "name", type(tool).__name__))
    # The built-in `final_answer` only hands back its argument, which may be any object.
    only_answers = name == "final_answer" and methods.is_from(type(tool), ["smolagents"])
    if only_answers or not needs_framework_step(name):
        return call.make()

    def arguments() -> dict[str, Any]:
        named = {k: v for k, v in call.kwargs.items() if k != "sanitize_inputs_outputs"}
        if len(call.args) > len(tool.inputs):
            return methods.all_arguments(*call.args, **named)
        return dict(zip(tool.inputs, call.args, strict=False)) | named

    return framework_call(name, arguments, call.bound(), tool.forward)
