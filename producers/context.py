"""The context variable that says which run the calling code is in, and ways to change it.

It lies below everything else, so that runreel's own work can step out of a run without knowing
what a run is. `sdk/scope.py` gives the value its meaning.
"""

from contextlib import AbstractContextManager
from contextvars import ContextVar
from typing import Any

scope: ContextVar[Any] = ContextVar("runreel.scope", default=None)


class within:
    """Runs a block in the given scope. A generator would cost several times more on every call."""

    __slots__ = ("_scope", "_token")

    def __init__(self, scope: object) -> None:
        self._scope = scope

    def __enter__(self) -> None:
        self._token = scope.set(self._scope)

    def __exit__(self, *_: object) -> None:
        if scope.get() is self._scope:  # or the garbage collector is closing us, in another run
            try:  # noqa: SIM105
                scope.reset(self._token)
            except ValueError:
                pass


def unrecorded() -> AbstractContextManager[None]:
    """Runs a block outside any run, for runreel's own work."""
    return within(None)
