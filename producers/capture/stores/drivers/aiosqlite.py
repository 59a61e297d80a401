"""Carries a run into aiosqlite's thread, where `sqlite3` is captured as anywhere else."""

import asyncio
import contextvars
import functools
from types import ModuleType
from typing import Any

from runreel.producers.capture.stores import offline
from runreel.producers.sdk.scope import capturing, current


def patch(module: ModuleType) -> None:
    """A replay's answers are instant, so it makes the calls in the task itself."""
    connection = module.Connection
    execute, connect, close = connection._execute, connection._connect, connection.close

    @functools.wraps(execute)
    async def in_the_run(self: Any, function: Any, *args: Any, **kwargs: Any) -> Any:
        scope = capturing("stores")
        if scope and scope.player and self._connection and offline.is_offline(self._connection):
            await asyncio.sleep(0)
            return function(*args, **kwargs)
        if current.get() is None:
            return await execute(self, function, *args, **kwargs)
        return await execute(self, contextvars.copy_context().run, function, *args, **kwargs)

    @functools.wraps(connect)
    async def connect_in_the_run(self: Any) -> Any:
        scope = capturing("stores")
        if scope and scope.player and self._connection is None:
            try:
                self._connection = self._connector()
            except BaseException:
                self.stop()
                raise
        elif current.get() is not None:
            self._connector = functools.partial(contextvars.copy_context().run, self._connector)
        return await connect(self)

    @functools.wraps(close)
    async def close_while_time_stands(self: Any) -> None:
        scope = current.get()
        if scope is None or scope.player is None:
            return await close(self)  # type: ignore[no-any-return]
        scope.player.clock.working(+1)  # it waits for the thread to end
        try:
            return await close(self)  # type: ignore[no-any-return]
        finally:
            scope.player.clock.working(-1)

    connection._execute, connection._connect = in_the_run, connect_in_the_run
    connection.close = close_while_time_stands
