"""Captures DSPy's cache of model answers, which is on by default and outlives the process.

A miss is only a note, so that a changed prompt diverges at the model call, where it can be read.
"""

import functools
import importlib
from types import ModuleType
from typing import Any

from runreel.producers.capture.frameworks import methods
from runreel.producers.capture.frameworks.methods import MethodCall
from runreel.producers.capture.frameworks.state import access
from runreel.producers.context import unrecorded
from runreel.producers.sdk import background
from runreel.producers.sdk.scope import capturing

_HIT = "dspy cache hit"


def patch(module: ModuleType) -> None:
    """Make a background step of each hit, and keep a replay from reading or filling the cache."""
    methods.require(module.Cache, "get", "put")
    methods.wrap_family(module.Cache, {"get": _get, "put": _put})


def patch_first_use(dspy: ModuleType) -> None:
    """Keep the making of `dspy.cache`, which opens files, out of the run that needs it first."""
    original = vars(dspy)["__getattr__"]

    @functools.wraps(original)
    def attribute(name: str) -> Any:
        scope = capturing("frameworks") if name == "cache" else None
        if scope is None:
            return original(name)
        with unrecorded():
            if scope.recording:
                return original(name)
            return importlib.import_module("dspy.clients.cache").Cache(False, False, None)

    vars(dspy)["__getattr__"] = attribute


def _get(call: MethodCall) -> Any:
    scope = capturing("frameworks")
    if scope is None:
        return call.make()
    found = None
    if scope.recording:
        with unrecorded():
            found = call.make()
        is_hit = found is not None
        scope.recording.note(scope.lane, _HIT, "get", is_hit)
    else:
        assert scope.player
        is_hit = bool(scope.player.recall(scope, _HIT, "get"))
    if not is_hit:
        return None
    request = call.argument(0, "request")
    ignored = call.argument(1, "ignored_args_for_cache_key") or ()  # keys and addresses
    asked = background.call_of("dspy cache", {k: v for k, v in request.items() if k not in ignored})
    return background.recorded_call(scope, "frameworks", asked, lambda: found)


def _put(call: MethodCall) -> Any:
    scope = capturing("frameworks")
    return access.write(scope, "dspy cache.put", call, kind="frameworks") if scope else call.make()
