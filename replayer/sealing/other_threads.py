"""Threads that belong to no run, such as a queue's worker that was started at import."""

import sys
import threading
import time
from collections.abc import Collection, Iterator
from types import FrameType
from typing import Any

from runreel.producers.origins.stack import is_ours, origin
from runreel.producers.sdk.scope import current

_SETTLE_SECONDS, _POLL_SECONDS, _WAIT_SECONDS = 0.2, 0.001, 2.0
_SERVERS = ("socketserver", "uvicorn.server")
_waiting: list[threading.Condition] = []


def modules_under(frame: FrameType | None) -> Iterator[str]:
    """Yield the module of each frame of a stack, innermost first."""
    while frame:
        yield str(frame.f_globals.get("__name__"))
        frame = frame.f_back


def works_for_the_agent(frame: FrameType, package: str) -> bool:
    """Whether a thread runs the project's code, and neither for runreel nor to serve a request."""
    if any(module in _SERVERS or is_ours(module) for module in modules_under(frame)):
        return False
    return origin(package, frame).site is not None


def settle(package: str) -> None:
    """Give threads outside the run a moment to get to the work that it has handed them."""

    def places() -> list[tuple[int, int]]:
        frames = [
            frame
            for thread, frame in sys._current_frames().items()
            if thread != threading.main_thread().ident and works_for_the_agent(frame, package)
        ]
        return [(id(frame.f_code), frame.f_lasti) for frame in frames]

    deadline, before, still = time.monotonic() + _SETTLE_SECONDS, places(), 0
    while before and still < 3 and time.monotonic() < deadline:
        time.sleep(_POLL_SECONDS)
        now = places()
        before, still = now, (still + 1) * (now == before)


def wake_waiters() -> None:
    """Wake replayed code from its waits, since a thread that has been stopped may never answer."""

    def wake() -> None:
        for condition in list(_waiting):
            with condition:
                condition.notify_all()

    threading.Thread(target=wake, daemon=True).start()  # this one may hold the condition


def end_waits(stopped: Collection[threading.Thread]) -> None:
    """Make a replay's endless waits ask its guard whether anyone can still end them.

    `stopped` comes to hold the threads that a guard has raised in.
    """
    condition: Any = threading.Condition
    original = condition.wait

    def wait(self: threading.Condition, timeout: float | None = None) -> Any:
        scope = current.get()
        if timeout is not None or scope is None or scope.player is None:
            return original(self, timeout)
        _waiting.append(self)
        try:
            scope.player.guard.check_wait(has_waited=False)
            while not original(self, _WAIT_SECONDS if stopped else None):
                scope.player.guard.check_wait(has_waited=True)
            scope.player.guard.check_wait(has_waited=False)
            return True
        finally:
            _waiting.remove(self)

    condition.wait = wait
