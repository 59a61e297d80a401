"""Records CrewAI's tools, inside its validation and its count of their uses."""

import functools
from collections.abc import Callable
from types import ModuleType
from typing import Any

from runreel.producers.capture.frameworks import methods
from runreel.producers.capture.frameworks.methods import MethodCall
from runreel.producers.sdk.tools import framework_call, needs_framework_step

_DELEGATES = [
    "crewai.tools.agent_tools.ask_question_tool",
    "crewai.tools.agent_tools.delegate_work_tool",
]


def patch(module: ModuleType) -> None:
    """Make a tool step of each call of a tool, unless it hands work to another agent."""
    methods.require(module.BaseTool, "run", reads="_run")
    methods.require(module.Tool, "run", reads="func")
    methods.require(module.CrewStructuredTool, "invoke", "ainvoke", reads="func")
    as_the_model_knows_it = module.sanitize_tool_name
    method = functools.partial(_method, as_the_model_knows_it)
    function = functools.partial(_function, as_the_model_knows_it)
    methods.wrap_family(module.BaseTool, {"_run": method, "_arun": method})
    methods.wrap_class(module.Tool, {"run": function})
    methods.wrap_class(module.CrewStructuredTool, {"invoke": function, "ainvoke": function})


def _method(rename: Callable[[str], str], call: MethodCall) -> Any:
    name = rename(call.target.name)
    if methods.is_from(call.method, _DELEGATES) or not needs_framework_step(name):
        return call.make()
    arguments = methods.all_arguments(*call.args, **call.kwargs)
    near = getattr(call.target, "func", call.method)
    return framework_call(name, lambda: arguments, call.bound(), near)


def _function(rename: Callable[[str], str], call: MethodCall) -> Any:
    name, function = rename(call.target.name), call.target.func
    if methods.is_from(function, _DELEGATES) or not needs_framework_step(name):
        return call.make()
    return call.make_with("func", methods.as_tool(name, function, methods.all_arguments))
