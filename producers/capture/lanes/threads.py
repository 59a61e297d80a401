"""A thread that the user's code starts inside a run is a lane of that run."""

import functools
import sys
from contextlib import suppress
from types import MethodType, ModuleType
from typing import Any

from runreel.producers.origins import callers
from runreel.producers.sdk.scope import ReplayStopped, active, current, in_thread


def patch(threading: ModuleType) -> None:
    """Make `Thread.start` give a lane to each thread that the user's code starts in a run."""
    original = threading.Thread.start

    @functools.wraps(original)
    def start(thread: Any) -> None:
        scope = active()
        # A library's own thread is a worker or an uploader, which outlives the run.
        if (
            scope is None
            or thread.ident
            or _is_pooled()
            or callers.responsible()[0] != callers.USER
        ):
            original(thread)
            return
        lane, spawner, run = scope.spawn(callers.USER), current.get(), thread.run

        def run_in_lane(_: object) -> None:
            del thread.run  # the thread would otherwise refer to itself
            try:
                with suppress(ReplayStopped), in_thread(lane, spawner):
                    run()
            finally:
                if scope.player:
                    scope.player.clock.working(-1)

        thread.run = MethodType(run_in_lane, thread)  # Sentry takes it apart as a method
        if scope.player:
            scope.player.clock.working(+1)
        original(thread)

    threading.Thread.start = start


def _is_pooled() -> bool:
    frame = sys._getframe(2)
    while frame.f_back and callers.module_of(frame).startswith(callers.WRAPPERS):
        frame = frame.f_back
    return callers.module_of(frame).startswith("multiprocessing.")
