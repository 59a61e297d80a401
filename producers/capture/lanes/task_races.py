"""Records and imposes the results of `asyncio.wait` and `asyncio.as_completed`."""

import asyncio
import functools
from collections.abc import AsyncIterator, Iterator
from types import ModuleType
from typing import Any

from runreel.producers.capture.lanes.races import Race, wait_timed_out
from runreel.producers.context import unrecorded
from runreel.producers.patching.rebinding import rebind
from runreel.producers.sdk.scope import Player, observed

_wait, _as_completed = asyncio.wait, asyncio.as_completed


def patch(module: ModuleType) -> None:
    """Replace `asyncio.wait` and `asyncio.as_completed` with the versions here."""
    wait.__module__ = as_completed.__module__ = module.__name__  # where pickle will find them
    rebind(module, {"wait": wait, "as_completed": as_completed})


@functools.wraps(_wait)
async def wait(fs: Any, *, timeout: float | None = None, return_when: str = "ALL_COMPLETED") -> Any:
    """Wait for tasks, noting which were done. In replay, give the recorded ones."""
    scope = observed()
    if scope is None or asyncio.isfuture(fs) or asyncio.iscoroutine(fs):
        return await _wait(fs, timeout=timeout, return_when=return_when)
    race = Race(scope, f"wait {return_when}", fs, timeout)
    if scope.player and race.recorded and "at" in race.recorded:
        done, pending = race.outcome()
        if done:
            await _wait(done)
        await scope.player.clock.until(race.recorded["at"])
        return done, pending
    done, pending = await _wait(race.futures, timeout=timeout, return_when=return_when)
    race.saw(done, pending, wait_timed_out(done, pending, timeout, return_when))
    return done, pending


@functools.wraps(_as_completed)
def as_completed(fs: Any, *, timeout: float | None = None) -> Any:
    """Give tasks as they finish, noting the order. In replay, keep the recorded order."""
    scope = observed()
    if scope is None or asyncio.isfuture(fs) or asyncio.iscoroutine(fs):
        return _as_completed(fs, timeout=timeout)
    # asyncio would spawn them in a set's order, which differs from one execution to the next.
    race = Race(scope, "as_completed", map(asyncio.ensure_future, dict.fromkeys(fs)), timeout)
    if scope.player and race.recorded:
        return _Finishers(race, scope.player)

    def finished(future: Any) -> None:
        if not race.note.get("timed_out"):
            race.saw([future])
        if timer and len(race.note["done"]) == len(race.futures):
            timer.cancel()

    for future in race.futures:
        future.add_done_callback(finished)
    timer = None
    if timeout is not None and race.futures:
        with unrecorded():
            timer = asyncio.get_event_loop().call_later(timeout, race.saw, (), (), True)
    return _as_completed(race.futures, timeout=timeout)


class _Finishers:
    """`as_completed` in the recorded order. From Python 3.13 it also serves `async for`."""

    def __init__(self, race: Race, player: Player) -> None:
        self._race, self._player = race, player
        self._recorded = iter(race.finishers())
        self._left = list(race.futures)
        self._turns = iter(race.futures)

    def __iter__(self) -> Iterator[Any]:
        return self

    def __next__(self) -> Any:
        next(self._turns)
        return self._result()

    async def __aiter__(self) -> AsyncIterator[Any]:
        for _ in self._turns:
            yield await self._next()

    async def _result(self) -> Any:
        return (await self._next()).result()

    async def _next(self) -> Any:
        recorded = self._race.recorded
        assert recorded
        future, at = next(self._recorded, (None, None))
        if future is None and recorded.get("timed_out"):
            await self._player.clock.until(recorded["at"])
            raise TimeoutError
        await _wait([future] if future else self._left, return_when=asyncio.FIRST_COMPLETED)
        await self._player.clock.until(at)
        future = future or next(each for each in self._left if each.done())
        self._left.remove(future)
        return future
