"""Records DSPy's tools. `http/lm15.py` has its model calls, and `state/dspy_cache.py` its cache."""

from types import ModuleType
from typing import Any

from runreel.producers.capture.frameworks import methods
from runreel.producers.capture.frameworks.methods import MethodCall
from runreel.producers.sdk.tools import needs_framework_step

_ENDS_THE_LOOP = ["dspy.predict.react"]


def patch(module: ModuleType) -> None:
    """Make a tool step of each call of a `Tool`'s function, inside validation and callbacks."""
    methods.require(module.Tool, "__call__", "acall", reads="func")
    methods.wrap_class(module.Tool, {"__call__": _called, "acall": _called})


def _called(call: MethodCall) -> Any:
    tool = call.target
    if methods.is_from(tool.func, _ENDS_THE_LOOP) or not needs_framework_step(tool.name):
        return call.make()
    return call.make_with("func", methods.as_tool(tool.name, tool.func, methods.all_arguments))
