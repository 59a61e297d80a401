"""Calls a function of the user's, and stops it if it takes too long.

In the main thread, where both jobs run their rules, a timer's signal raises inside the function.
That ends a loop, a sleep, a wait for a lock or a socket, and a regular expression that backtracks,
which no other thread could, since it keeps the interpreter's lock. It does not end native code that
ignores signals.

Elsewhere, or if the program has a timer of its own, the function gets a thread, and the caller
stops waiting for it.
"""

import contextvars
import ctypes
import signal
import threading
from collections.abc import Callable
from concurrent.futures import Future
from types import FrameType

_AGAIN_SECONDS = 0.1  # the function may catch the exception and go on
_LONGEST_SECONDS = 1e8  # that a timer can be set to


class TimeIsUp(BaseException):
    """The function took too long. Not an Exception, which retry loops catch."""


def call(function: Callable[[], object], seconds: float) -> object:
    """Return or raise what the function does, or raise TimeIsUp after that many seconds."""
    if seconds > _LONGEST_SECONDS:
        return function()
    if (
        threading.current_thread() is threading.main_thread()
        and signal.getsignal(signal.SIGALRM) is not None  # or it could not be put back
        and not signal.getitimer(signal.ITIMER_REAL)[0]
    ):
        return _under_a_timer(function, seconds)
    return _in_a_thread(function, seconds)


def _under_a_timer(function: Callable[[], object], seconds: float) -> object:
    late = False

    def interrupt(_: int, frame: FrameType | None) -> None:
        nonlocal late
        late = True
        while frame and frame.f_code is not _interruptible.__code__:
            frame = frame.f_back
        if frame:  # never in the cleaning up below
            raise TimeIsUp

    before = signal.signal(signal.SIGALRM, interrupt)
    try:
        signal.setitimer(signal.ITIMER_REAL, seconds, _AGAIN_SECONDS)
        answer = _interruptible(function)
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, before)
    if late:  # it caught the exception, so its answer is not the one that it would have given
        raise TimeIsUp
    return answer


def _interruptible(function: Callable[[], object]) -> object:
    return function()


def _in_a_thread(function: Callable[[], object], seconds: float) -> object:
    answer: Future[object] = Future()

    def work() -> None:
        try:
            answer.set_result(function())
        except BaseException as error:
            answer.set_exception(error)

    thread = threading.Thread(target=contextvars.copy_context().run, args=(work,), daemon=True)
    thread.start()
    thread.join(seconds)
    if answer.done():
        return answer.result()
    # Or a loop would take a core for as long as the process lives. SystemExit ends it quietly.
    ctypes.pythonapi.PyThreadState_SetAsyncExc(
        ctypes.c_ulong(thread.ident or 0), ctypes.py_object(SystemExit)
    )
    raise TimeIsUp
