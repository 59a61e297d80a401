"""The operating system's own threads and locks, whether or not gevent has replaced them.

A greenlet would not do for the work behind an agent: it stands still while the agent computes, it
survives a fork, and `patch_all` may come between the making of a lock and its use.
"""

import _thread
import sys
from _queue import Empty, SimpleQueue
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

T = TypeVar("T")
_POLL_SECONDS = 0.002


def _original(name: str) -> Any:
    if hasattr(monkey := sys.modules.get("gevent.monkey"), "get_original"):
        return monkey.get_original("_thread", name)  # type: ignore[union-attr]
    if hasattr(patcher := sys.modules.get("eventlet.patcher"), "original"):
        return getattr(patcher.original("_thread"), name)  # type: ignore[union-attr]
    return getattr(_thread, name)


Lock: Callable[[], _thread.LockType] = _original("allocate_lock")
RLock: Callable[[], _thread.RLock] = _original("RLock")
"""All greenlets of a thread count as its one owner."""
thread_id: Callable[[], int] = _original("get_ident")
_start = _original("start_new_thread")
own_threads: set[int] = set()
"""Those that `start` made and that are still running."""


class Wakeup:
    """Wakes one waiting thread. Waking takes no lock, so a signal handler may do it."""

    def __init__(self) -> None:
        self._wakeups: SimpleQueue[None] = SimpleQueue()

    def wake(self) -> None:
        """Wake the thread that waits, or else the next one to wait. Never blocks."""
        if self._wakeups.empty():
            self._wakeups.put(None)

    def wait(self, seconds: float) -> bool:
        """Block for at most `seconds`, and say whether it was woken since the last wait."""
        try:
            self._wakeups.get(timeout=min(max(seconds, 0), _thread.TIMEOUT_MAX))
        except Empty:
            return False
        return True


def start(work: Callable[[], object]) -> None:
    """Run `work` in a thread that the exit does not wait for, or raise RuntimeError."""

    def run() -> None:
        own_threads.add(me := thread_id())
        try:
            work()
        finally:
            own_threads.discard(me)

    _start(run, ())


def sleep(seconds: float) -> None:
    """Block the whole thread, with all its greenlets."""
    Wakeup().wait(seconds)


def wait_until(is_done: Callable[[], object], seconds: float) -> bool:
    """Block the whole thread until `is_done`, or for about `seconds`, and say if it is done.

    It reads no clock, since a test may have stopped that.
    """
    for _ in range(int(seconds / _POLL_SECONDS)):
        if is_done():
            return True
        sleep(_POLL_SECONDS)
    return bool(is_done())


def beside_greenlets(work: Callable[[], T], otherwise: T) -> T:
    """Call `work`, which blocks. Under gevent it gets a thread, and the other greenlets go on.

    So none of them runs in the thread that holds our locks. `otherwise` is for when it raises.
    """
    monkey: Any = sys.modules.get("gevent.monkey")
    if not (hasattr(monkey, "is_anything_patched") and monkey.is_anything_patched()):
        return work()
    gevent = sys.modules["gevent"]
    outcome: list[T] = []

    def run() -> None:
        result = otherwise
        with suppress(Exception):
            result = work()
        outcome.append(result)

    try:
        start(run)
    except RuntimeError:
        return work()
    # The hub cannot yield, and it is where signal handlers and callbacks run.
    pause = sleep if isinstance(gevent.getcurrent(), gevent.hub.Hub) else gevent.sleep
    while not outcome:
        pause(_POLL_SECONDS)
    return outcome[0]
