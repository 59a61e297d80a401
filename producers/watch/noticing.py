"""Wraps an entry point, and tells the calling code's recording or replay of each call to it."""

import functools
import inspect
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any

from runreel.producers.crossings.acts import Act
from runreel.producers.patching import stand_ins
from runreel.producers.patching.declining import declined_by
from runreel.producers.patching.stand_ins import Function, set_method
from runreel.producers.sdk.scope import active, current, here, replays

Describe = Callable[..., Iterable[Act]]
"""Takes the entry point's arguments, and says what the call would do. It may raise."""


class _Looking:
    """This thread's flag for being inside the watch, whose own calls (`stat`) go unreported."""

    @property
    def now(self) -> bool:
        return here().looking

    @now.setter
    def now(self, now: bool) -> None:
        here().looking = now


looking = _Looking()


def notice(describe: Describe, args: Any = (), kwargs: Any = None) -> None:
    """Report one call to the current recording, or to the replay's guard.

    Raises only in a replay, to stop the call.
    """
    scope = active()
    if (scope.parent_seq is not None if scope else not replays) or (state := here()).looking:
        return  # a tool is answered whole
    player = scope.player if scope else next(reversed(replays), None)
    state.looking = True
    try:
        acts: list[Act] = []
        with suppress(Exception):  # arguments that make no sense, which the call itself will say
            acts += describe(*args, **(kwargs or {}))
            if scope and scope.recording:
                scope.recording.uncaptured.notice(acts, scope.origin)
        if player:
            for act in acts:
                player.guard.crossing(act, scope)
    finally:
        state.looking = False


def is_replay() -> bool:
    """Whether the call that is being described is a replay's, which wants more detail."""
    scope = current.get()
    return scope is None or scope.recording is None


def noticed(original: Function, describe: Describe) -> Function:
    """Wrap a function so that each call inside a run is reported before it is made.

    Capture marks its own wrappers with `is_captured`, a function that says whether the present
    call will be a step. So it does not matter which of the two wrapped the entry point first.
    Beneath a wrapper that decides by the arguments, only the calls that it declines are reported.
    """
    if declined := declined_by(original):
        declined.function = noticed(declined.function, describe)
        return original
    scope = current.get
    is_captured = getattr(stand_ins.called_by(original), "is_captured", bool)

    def call(*args: Any, **kwargs: Any) -> Any:
        if (scope() is not None or replays) and not is_captured():
            notice(describe, args, kwargs)
        return original(*args, **kwargs)

    async def call_async(*args: Any, **kwargs: Any) -> Any:
        return await call(*args, **kwargs)

    return functools.wraps(original)(call_async if inspect.iscoroutinefunction(original) else call)


def stand_in(original: Function, describe: Describe, module: str) -> Function:
    """Wrap a built-in function as `noticed` does, so that pickle still finds it in `module`."""
    call = noticed(original, describe)
    return original if call is original else stand_ins.stand_in(original, call, module)


def notice_methods(owner: type, names: Iterable[str], describe: Describe) -> None:
    """Watch the named methods of a class, skipping any that this version of it lacks."""
    for name in names:
        method = inspect.getattr_static(owner, name, None)
        if isinstance(method, classmethod):
            setattr(owner, name, classmethod(noticed(method.__func__, describe)))
        elif method is not None:
            set_method(owner, name, noticed(method, describe))
