"""Offline connections, and the recorded state that a replay shows on a driver's objects."""

import sys
import weakref
from collections.abc import Iterable
from typing import Any, NoReturn, TypeVar

from runreel.errors import RunreelError
from runreel.producers.patching.stand_ins import set_attribute
from runreel.producers.sdk import start_up
from runreel.producers.sdk.scope import NEEDS_A_REAL_CONNECTION, Scope, capturing, current

T = TypeVar("T")
connections: dict[int, dict[str, Any]] = {}
"""By the id of each offline connection, the state that it shows."""


def scope_now() -> Scope | None:
    """Where the present call of a store is recorded or answered. None lets it pass."""
    if current.get() is not None:
        return capturing("stores")
    return start_up.scope_outside_runs(sys._getframe(1)) if start_up.is_open else None


def is_captured() -> bool:
    """Whether the present call will be a step of a run, so that the watch need not look."""
    return capturing("stores") is not None


def made_offline(connection: T) -> T:
    """Mark a connection as one that reaches nothing, for as long as it lives."""
    connections[id(connection)] = {}
    weakref.finalize(connection, connections.pop, id(connection), None).atexit = False
    return connection


def is_offline(connection: object) -> bool:
    """Whether a replay made this connection."""
    return id(connection) in connections


def refuse(what: str) -> NoReturn:
    """Stop a call that needs a server, on a connection that has none."""
    scope = current.get()
    if scope and scope.player and "stores" in scope.player.captured:
        scope.player.stop_unreplayable(f"{what} is not captured; move it into a @runreel.tool")
    if scope and scope.player:
        scope.player.stop_unreplayable(NEEDS_A_REAL_CONNECTION)
    raise RunreelError(
        f"{what} is not in the recording, and its connection was made by a replay and reaches no "
        "server; to connect for real at import, replay with RUNREEL_SKIP_CAPTURE=stores"
    )


def state_of(thing: object, scope: Scope) -> dict[str, Any]:
    """What a replay keeps about an object. For any but an offline one it ends with the replay."""
    assert scope.player
    if (found := connections.get(id(thing))) is not None:
        return found
    return scope.player.objects.setdefault(id(thing), (thing, {}))[1]


def show_state(owner: type, names: Iterable[str]) -> None:
    """Let these attributes of a C class give the state that a replay keeps, where it has any."""
    for name in names:
        if not isinstance(original := vars(owner)[name], _Shown):
            set_attribute(owner, name, _Shown(name, original))


class _Shown:
    def __init__(self, name: str, original: Any) -> None:
        self._name, self._original = name, original

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        state = connections.get(id(instance))
        if state is None and (scope := scope_now()) and scope.player:
            state = scope.player.objects.get(id(instance), (None, None))[1]
        if state and self._name in state:
            return state[self._name]
        return self._original.__get__(instance, owner)

    def __set__(self, instance: object, value: object) -> None:
        self._original.__set__(instance, value)
