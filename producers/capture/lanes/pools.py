"""Work given to a thread pool inside a run is a lane of that run, whichever thread takes it."""

import functools
import sys
from collections.abc import Callable
from contextlib import suppress
from types import ModuleType
from typing import Any

from runreel.producers.capture.lanes import races, timeout_races
from runreel.producers.context import unrecorded, within
from runreel.producers.origins import callers
from runreel.producers.sdk.scope import ReplayStopped, Scope, active, current, in_thread


def patch(module: ModuleType) -> None:
    """Give lanes to the work and callbacks of `ThreadPoolExecutor` or `ThreadPool`."""
    if module.__name__ == "multiprocessing.pool":
        for name in ("apply_async", "_map_async", "imap", "imap_unordered"):
            setattr(module.ThreadPool, name, in_one_lane(getattr(module.ThreadPool, name)))
        module.ThreadPool.apply_async = _with_callbacks(module.ThreadPool.apply_async)
        return
    original = module.ThreadPoolExecutor.submit

    @functools.wraps(original)
    def submit(pool: Any, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        scope = active()
        if scope is None:
            return original(pool, function, *args, **kwargs)
        lane, spawner = scope.spawn(), current.get()

        def in_lane() -> Any:
            with in_thread(lane, spawner), timeout_races.held_thread(lane):
                return function(*args, **kwargs)

        with unrecorded():  # the pool's threads outlive the run, and serve others
            future = original(pool, in_lane)
        races.lanes[future] = lane.lane.name
        if scope.player:
            scope.player.clock.follow(future, pool)
        return future

    module.ThreadPoolExecutor.submit = submit
    _follow_callbacks(module._base.Future)


def _follow_callbacks(future_class: Any) -> None:
    original = future_class.add_done_callback

    @functools.wraps(original)
    def add_done_callback(future: Any, fn: Callable[[Any], object]) -> None:
        scope = active()
        if scope is None or callers.owner(callers.module_of(sys._getframe(1))) != callers.USER:
            original(future, fn)
            return
        lane = scope.spawn()

        def in_lane(done: Any) -> None:
            with suppress(ReplayStopped), within(lane):
                fn(done)
            lane.finished()

        original(future, in_lane)

    future_class.add_done_callback = add_done_callback


def _with_callbacks(original: Callable[..., Any]) -> Callable[..., Any]:
    """Carry the run into `apply_async`'s callbacks, where joblib hands out its further work."""

    def carried(callback: Callable[[Any], object], scope: Scope) -> Callable[[Any], None]:
        def in_run(result: Any) -> None:
            with suppress(ReplayStopped), within(scope):
                callback(result)

        return in_run

    @functools.wraps(original)
    def apply_async(pool: Any, *args: Any, **kwargs: Any) -> Any:
        if scope := active():
            for name in filter(kwargs.get, ("callback", "error_callback")):
                kwargs[name] = carried(kwargs[name], scope)
        return original(pool, *args, **kwargs)

    return apply_async


def in_one_lane(original: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap a pool's method so that all its items share a lane, as they go in no fixed order."""

    @functools.wraps(original)
    def submit(pool: Any, func: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        scope = active()
        if scope is None:
            return original(pool, func, *args, **kwargs)
        lane = scope.spawn()
        lane.lane.is_shared = True

        def in_lane(*args: Any, **kwargs: Any) -> Any:
            try:
                with in_thread(lane, None, counted=False):
                    return func(*args, **kwargs)
            except ReplayStopped as stop:  # this pool passes on only an Exception, or else hangs
                raise RuntimeError(str(stop)) from None

        return original(pool, in_lane, *args, **kwargs)

    return submit
