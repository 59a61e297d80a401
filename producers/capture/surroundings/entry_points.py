"""Wraps an entry point, and decides which calls of it are the agent's own."""

import sys
from collections.abc import Callable
from types import FrameType, ModuleType
from typing import Any

from runreel.producers.crossings.uncaptured import is_for_a_client
from runreel.producers.patching import stand_ins
from runreel.producers.patching.declining import Declined
from runreel.producers.patching.rebinding import rebind
from runreel.producers.patching.stand_ins import Function
from runreel.producers.sdk.scope import Scope, capturing, current, here
from runreel.schemas.capture_kinds import CaptureKind

DECLINED: Any = object()
"""What a capture returns to leave a call to the watch and the seal."""
Capture = Callable[..., Any]
"""Takes the scope, the real function and then the call's arguments."""
_RUN_BEGINS = ("runreel.producers.sdk.wrapping.outcomes", "asyncio.events")
_IMPORTERS = ("importlib._bootstrap", "_frozen_importlib")
_NOT_CAPTURED_BENEATH = frozenset(("tempfile", "asyncio.unix_events"))
"""These are captured further out, or not at all."""


class unwatched:
    """Runs a block of runreel's own file work, which is neither captured nor watched."""

    def __enter__(self) -> None:
        self._state = here()
        self._before, self._state.looking = self._state.looking, True

    def __exit__(self, *_: object) -> None:
        self._state.looking = self._before


def agents_scope(kind: CaptureKind) -> Scope | None:
    """The capturing scope, unless the call is for an import, a log or a client's own set-up."""
    scope = capturing(kind)
    if scope is None or here().looking:
        return None
    source = scope.origin()
    if source.purpose or is_for_a_client(source) or _is_importing(scope):
        return None
    return scope if _NOT_CAPTURED_BENEATH.isdisjoint(source.through) else None


def wrapped(original: Function, kind: CaptureKind, capture: Capture, home: str = "") -> Function:
    """Make what takes a function's place, and offers the agent's calls to `capture`.

    `home` is the module in which a built-in function will be found.
    """
    declined, scope_now = Declined(original), current.get

    def call(*args: Any, **kwargs: Any) -> Any:
        if scope_now() is not None and (scope := agents_scope(kind)):
            result = capture(scope, declined.function, *args, **kwargs)
            if result is not DECLINED:
                return result
        return declined.function(*args, **kwargs)

    is_watched = issubclass(type(original), stand_ins.StandIn)
    bare = stand_ins.original_of(original) if is_watched else original  # type: ignore[arg-type]
    made = stand_ins.stand_in(bare, call, home)
    vars(call)["declined"] = declined
    return made


def replace(module: ModuleType, kind: CaptureKind, captures: dict[str, Capture]) -> None:
    """Capture these functions of a module, as far as this system has them."""
    names = filter(vars(module).__contains__, captures)
    home = module.__name__
    rebind(module, {n: wrapped(getattr(module, n), kind, captures[n], home) for n in names})


def _is_importing(scope: Scope) -> bool:
    """Whether the run is importing a module of the user's, which only one run of a process does."""
    entry = scope.recording and scope.recording.uncaptured.entry.code
    frame: FrameType | None = sys._getframe(1)
    while frame and frame.f_code is not entry:
        module = frame.f_globals.get("__name__")
        if module in _RUN_BEGINS or module in _IMPORTERS:
            return module in _IMPORTERS
        frame = frame.f_back
    return False
