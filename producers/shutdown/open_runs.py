"""The runs that this process has open, so that a shutdown can end each and say why."""

import os
from itertools import pairwise
from traceback import walk_tb
from typing import Protocol

from runreel.producers import native_threads

SIGTERM = "the process got SIGTERM"
EXIT = "the process exited"
_ENDING_SECONDS = 0.25  # for a run that is just sending its own end
_LONGEST_EXIT_SECONDS = 60


class OpenRun(Protocol):
    """What a shutdown needs of a recording."""

    @property
    def over(self) -> bool:
        """Whether it has begun to send its end."""

    def cut_off(self, cause: str, again: bool = False) -> None:
        """End it from any thread. `again` is for an end that was left half done."""


_open: set[OpenRun] = set()
_signalled: set[OpenRun] = set()
_cause: str | None = None
_spared: int | None = None


def add(run: OpenRun) -> None:
    """Register a run that has begun. In a stopping process it is cut off, and the caller blocks."""
    _open.add(run)
    if _cause and _must_wait():  # it began just as the others were cut off
        run.cut_off(_cause)
        wait_if_stopping()


def discard(run: OpenRun) -> None:
    """Forget a run whose end has been queued."""
    _open.discard(run)
    _signalled.discard(run)


def note_sigterm() -> None:
    """Mark the open runs as signalled. The program has a handler, and may let them finish."""
    _signalled.update(_open)


def interruption(run: OpenRun, error: BaseException | None) -> str | None:
    """Name the shutdown that ended a run by raising this error in it. None if none did."""
    if error is None or isinstance(error, Exception | GeneratorExit):
        return None
    if run in _signalled:
        return SIGTERM
    return "a signal's handler exited" if _is_exit_by_handler(error) else None


def stop(cause: str = SIGTERM, spared: int | None = None) -> None:
    """Mark the process as stopping: from now on, no run begins or returns.

    The thread `spared` has yet to take the interpreter down.
    """
    global _cause, _spared
    if _cause != SIGTERM:
        _cause, _spared = cause, spared


def is_stopping() -> bool:
    """Whether `stop` has been called, for SIGTERM or for an ordinary exit."""
    return _cause is not None


def is_dying() -> bool:
    """Whether the process is stopping because of SIGTERM."""
    return _cause == SIGTERM


def wait_if_stopping() -> None:
    """Block the calling thread if the process is only still there to store its runs.

    Otherwise a caller would get the answer of a run that is lost, or stored as cut off.
    """
    global _cause
    while _cause and _must_wait():
        native_threads.sleep(_LONGEST_EXIT_SECONDS)
        if _cause == EXIT:  # someone ran the exit's callbacks, and carried on
            _cause = None


def cut_off() -> None:
    """Queue an end for each run that has none. Call it after `stop`."""
    for run in _open.copy():
        if not run.over:
            run.cut_off(_cause or EXIT)
    native_threads.wait_until(lambda: not _open, _ENDING_SECONDS)
    for run in _open.copy():  # a handler raised while it was ending
        run.cut_off(_cause or EXIT, again=True)


def _must_wait() -> bool:
    thread = native_threads.thread_id()
    return thread != _spared and thread not in native_threads.own_threads


def _is_exit_by_handler(error: BaseException) -> bool:
    """Whether a signal's handler raised this SystemExit.

    A handler is known by its argument, which is the frame that it interrupted.
    """
    if not isinstance(error, SystemExit):
        return False
    for (outer, _), (inner, _) in pairwise(walk_tb(error.__traceback__)):
        for value in inner.f_locals.values():
            if any(each is outer for each in (value if type(value) is tuple else (value,))):
                return True
    return False


def _forked() -> None:
    global _cause
    _cause = None
    for inherited in (_open, _signalled, native_threads.own_threads):
        inherited.clear()


os.register_at_fork(after_in_child=_forked)
