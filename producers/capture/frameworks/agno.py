"""Records Agno's tools, inside its hooks and its handling of their errors."""

from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType
from typing import Any

from runreel.producers.capture.frameworks import methods
from runreel.producers.capture.frameworks.methods import MethodCall
from runreel.producers.sdk.tools import needs_framework_step

_DELEGATES = ("delegate_task_to_member", "delegate_task_to_members")


def patch(module: ModuleType) -> None:
    """Make a tool step of each `FunctionCall`, unless a team hands work to a member with it."""
    methods.require(module.FunctionCall, "execute", "aexecute", reads="function")
    methods.require(module.FunctionCall, "_build_entrypoint_args", reads="entrypoint")
    methods.wrap_class(module.FunctionCall, {"execute": _execute, "aexecute": _execute_async})


def _execute(call: MethodCall) -> Any:
    with _recorded_entrypoint(call.target):
        return call.make()


async def _execute_async(call: MethodCall) -> Any:
    with _recorded_entrypoint(call.target):
        return await call.make()


@contextmanager
def _recorded_entrypoint(asked: Any) -> Iterator[None]:
    """Change the object that stands for one call, and not the function, which calls share."""
    function = asked.function
    name, entrypoint = function.name, function.entrypoint
    delegates = name in _DELEGATES and methods.is_from(entrypoint, ["agno.team"])
    if entrypoint is not None and not delegates and needs_framework_step(name):
        recorded = methods.as_tool(name, entrypoint, lambda **_: asked.arguments or {})
        asked.function = methods.Overlay(function, "entrypoint", recorded)
    try:
        yield
    finally:
        asked.function = function
