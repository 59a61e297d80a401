"""Work given to AnyIO's own worker threads is a lane too."""

import functools
from types import ModuleType
from typing import Any

from runreel.producers.capture.lanes import timeout_races
from runreel.producers.context import unrecorded
from runreel.producers.sdk.scope import active, in_thread


def patch(module: ModuleType) -> None:
    """Give a lane to each function that AnyIO runs in a worker thread."""
    original = module.AsyncIOBackend.run_sync_in_worker_thread.__func__

    @functools.wraps(original)
    async def run_sync(cls: Any, func: Any, args: Any, *more: Any, **options: Any) -> Any:
        scope = active()
        if scope is None:
            return await original(cls, func, args, *more, **options)
        lane = scope.spawn()

        def in_lane() -> Any:
            with in_thread(lane, None), timeout_races.held_thread(lane):
                return func(*args)

        if scope.player:
            scope.player.clock.working(+1)
        scope.lane.unseen[lane.lane.name] = None
        try:
            with unrecorded():
                return await original(cls, in_lane, (), *more, **options)
        finally:
            scope.lane.unseen.pop(lane.lane.name, None)
            if scope.player:
                scope.player.clock.working(-1)

    module.AsyncIOBackend.run_sync_in_worker_thread = classmethod(run_sync)
