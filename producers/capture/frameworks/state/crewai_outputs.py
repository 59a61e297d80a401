"""Captures the SQLite file in which CrewAI keeps the outputs of the last kickoff's tasks."""

from types import ModuleType
from typing import Any

from runreel.producers.capture.frameworks import methods
from runreel.producers.capture.frameworks.methods import Handler, MethodCall
from runreel.producers.capture.frameworks.state import access
from runreel.producers.sdk.scope import capturing

_WRITES = ("_initialize_db", "add", "update", "delete_all")


def patch(module: ModuleType) -> None:
    """Record what is loaded from the file, and keep a replay from writing to it."""
    storage = module.KickoffTaskOutputsSQLiteStorage
    methods.require(storage, "load", *_WRITES)
    handlers: dict[str, Handler] = dict.fromkeys(("load", *_WRITES), _called)
    methods.wrap_class(storage, handlers)


def _called(call: MethodCall) -> Any:
    scope, name = capturing("frameworks"), f"task_outputs.{call.name}"
    if scope is None:
        return call.make()
    if call.name in _WRITES:
        return access.write(scope, name, call, kind="frameworks")
    return access.read(scope, name, call, {}, kind="frameworks")
