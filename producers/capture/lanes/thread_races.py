"""Records and imposes the results of waiting for `concurrent.futures`."""

import functools
from collections.abc import Iterator
from concurrent.futures import Future, _base
from types import ModuleType
from typing import Any

from runreel.producers.capture.lanes.races import Race, wait_timed_out
from runreel.producers.patching.rebinding import rebind
from runreel.producers.sdk.scope import Scope, observed

_wait, _as_completed, _result = _base.wait, _base.as_completed, Future.result
_WINNER_WAIT_SECONDS = 10.0  # changed code may never let the recorded winner finish


def patch(module: ModuleType) -> None:
    """Replace `wait`, `as_completed` and `Future.result` with the versions here."""
    wait.__module__ = as_completed.__module__ = module.__name__  # where pickle will find them
    rebind(module, {"wait": wait, "as_completed": as_completed})
    setattr(Future, "result", result)  # noqa: B010


@functools.wraps(_wait)
def wait(fs: Any, timeout: float | None = None, return_when: str = "ALL_COMPLETED") -> Any:
    """Wait for futures, noting which were done. In replay, give the recorded ones."""
    scope = observed()
    if scope is None:
        return _wait(fs, timeout, return_when)
    race = Race(scope, f"futures.wait {return_when}", fs, timeout)
    if race.recorded and "at" in race.recorded:
        done, pending = race.outcome()
        if not _wait(done, _WINNER_WAIT_SECONDS).not_done:
            return _base.DoneAndNotDoneFutures(done, pending)
    outcome = _wait(race.futures, timeout, return_when)
    race.saw(*outcome, wait_timed_out(*outcome, timeout, return_when))
    return outcome


@functools.wraps(_as_completed)
def as_completed(fs: Any, timeout: float | None = None) -> Iterator[Any]:
    """Yield futures as they finish, noting the order. In replay, keep the recorded order."""
    scope = observed()
    return _as_completed(fs, timeout) if scope is None else _finishers(scope, fs, timeout)


def _finishers(scope: Scope, fs: Any, timeout: float | None) -> Iterator[Any]:
    race = Race(scope, "futures.as_completed", fs, timeout)
    left = dict.fromkeys(race.futures)
    if race.recorded:
        for future, _ in race.finishers():
            if _wait([future], _WINNER_WAIT_SECONDS).not_done:
                break
            del left[future]
            yield future
        if race.recorded.get("timed_out"):
            raise TimeoutError(f"{len(left)} (of {len(race.futures)}) futures unfinished")
    try:
        for future in _as_completed(left, timeout):
            race.saw([future])
            yield future
    except TimeoutError:
        race.saw((), timed_out=True)
        raise


@functools.wraps(_result)
def result(future: Future[Any], timeout: float | None = None) -> Any:
    """Wait for a future's result, noting a timeout. In replay, time out only as recorded."""
    scope = None if timeout is None else observed()
    if scope is None:
        return _result(future, timeout)
    race = Race(scope, "result", [future], timeout)
    if race.recorded:
        if race.recorded.get("timed_out"):
            raise TimeoutError
        return _result(future)
    timed_out = False
    try:
        return _result(future, timeout)
    except TimeoutError as error:
        timed_out = not future.done() or future.exception() is not error
        raise
    finally:
        race.saw((), timed_out=timed_out)
