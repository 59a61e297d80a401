"""Records LlamaIndex's tools: of a `FunctionTool` its function, and of any other the whole call."""

from types import ModuleType
from typing import Any

from runreel.producers.capture.frameworks import methods
from runreel.producers.capture.frameworks.methods import MethodCall
from runreel.producers.sdk.tools import framework_call, needs_framework_step

_FUNCTIONS = {"call": "_fn", "acall": "_async_fn"}
_HANDS_OFF = ["llama_index.core.agent.workflow.multi_agent_workflow"]


def patch(module: ModuleType) -> None:
    """Make a tool step of each call of a `BaseTool`, except a hand-off between agents."""
    function_tool = module.FunctionTool
    for name, attribute in _FUNCTIONS.items():
        methods.require(function_tool, name, reads=attribute)

    def called(call: MethodCall) -> Any:
        if not isinstance(call.target, function_tool):
            return _whole(call)
        return _function(call) if call.name in _FUNCTIONS else call.make()

    base = module.AsyncBaseTool.__base__
    methods.wrap_family(base, dict.fromkeys(("__call__", *_FUNCTIONS), called))


def _function(call: MethodCall) -> Any:
    tool, attribute = call.target, _FUNCTIONS[call.name]
    name = str(tool.metadata.name)
    if methods.is_from(tool.real_fn, _HANDS_OFF) or not needs_framework_step(name):
        return call.make()

    def arguments(*args: Any, **kwargs: Any) -> dict[str, Any]:
        # A fixed user id says what the call means. A fixed client or connection does not.
        fixed = tool.partial_params.items()
        left_out = {key for key, value in fixed if not isinstance(value, str | int | float)}
        left_out.add(tool.ctx_param_name)
        return methods.all_arguments(*args, **{k: kwargs[k] for k in kwargs if k not in left_out})

    return call.make_with(attribute, methods.as_tool(name, getattr(tool, attribute), arguments))


def _whole(call: MethodCall) -> Any:
    name = str(call.target.metadata.name)
    if not needs_framework_step(name):
        return call.make()
    arguments = methods.all_arguments(*call.args, **call.kwargs)
    return framework_call(name, lambda: arguments, call.bound(), call.method)
