"""Small reads of the world, such as the clock: noted with the run's end, and not steps."""

import sys
from collections.abc import Callable
from functools import lru_cache
from types import FrameType
from typing import Any, TypeVar

from runreel.producers.origins import callers
from runreel.producers.sdk.scope import Player, here, observed

T = TypeVar("T")
_ON_BEHALF = (
    "runreel.producers.capture.",
    "runreel.producers.patching.",
    "random.",
    "uuid.",
    "uuid_utils.",
    "dataclasses.",
)


@lru_cache(4096)
def _acts_on_behalf(module: str) -> bool:
    return f"{module}.".startswith(_ON_BEHALF)


@lru_cache(4096)
def goes_unnoted(module: str) -> bool:
    """Whether `read` is sure to pass straight through when this module's code is the caller."""
    owner = callers.owner(module)
    return not _acts_on_behalf(module) and (owner is None or callers.is_client(owner))


def read(
    what: str,
    real: Callable[[], T],
    write: Callable[[T], Any] = lambda value: value,
    rebuild: Callable[[Any], T] = lambda noted: noted,
    invent: Callable[[Player], T] | None = None,
) -> T:
    """`real()`, noted in a recording and recalled in a replay. `write` must give plain JSON.

    A read that was never recorded is no divergence: it gets `invent`, or else the real thing.
    """
    scope = observed()
    if scope is None or (state := here()).reading:
        return real()
    frame: FrameType = sys._getframe(1)
    while frame.f_back and _acts_on_behalf(callers.module_of(frame)):
        frame = frame.f_back
    owner = callers.owner(callers.module_of(frame))
    if owner is None or callers.is_client(owner):
        return real()
    what, caller = f"{owner}:{what}" if owner else what, frame.f_code.co_name
    if scope.player and (noted := scope.player.recall(scope, what, caller)) is not None:
        return rebuild(noted)
    state.reading = True
    try:
        value = invent(scope.player) if scope.player and invent else real()
    finally:
        state.reading = False
    if recording := scope.player.recording if scope.player else scope.recording:
        recording.note(scope, what, caller, write(value))
    return value
