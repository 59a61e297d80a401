"""Repeats a timeout that beat a result which was already on its way.

A result takes a few turns of the loop to reach the task that waits for it, and a timer can fire in
between. In replay everything settles before the clock moves, so the result would always win.
Therefore a timeout notes which lanes it overtook, and replay holds their results back for it.
"""

import sys
from collections.abc import Callable, Coroutine, Iterator
from contextlib import contextmanager
from typing import Any
from weakref import WeakKeyDictionary

from runreel.producers.ids import now_us
from runreel.producers.sdk.lanes import Lane
from runreel.producers.sdk.scope import Player, Scope

_NOTE = "overtaken"
_held: WeakKeyDictionary[Player, dict[int, list[Any]]] = WeakKeyDictionary()


def watch(parent: Lane, child: Lane, future: Any) -> None:
    """Count a child lane's result as unseen by its parent, until a turn after it is done."""

    def done(_: object) -> None:
        future.get_loop().call_soon(parent.unseen.pop, child.name, None)  # `gather` adds a turn

    parent.unseen[child.name] = future
    future.add_done_callback(done)


def note(scope: Scope, timer: list[Any]) -> None:
    """Note which lanes a timeout overtook.

    `timer` is the note of a timeout that is firing: its delay, and this moment.
    """
    assert scope.recording
    futures = dict(scope.lane.unseen)
    notes = {name: [timer[1], _succeeded(future)] for name, future in futures.items()}
    for name, noted in notes.items():
        scope.recording.note(Lane(name), _NOTE, "", noted)

    def look_again() -> None:
        """`wait_for` acts a turn after its timer, and takes a result that has come meanwhile."""
        if any(noted[1] != _succeeded(futures[name]) for name, noted in notes.items()):
            timer[1] = now_us()
            for name, noted in notes.items():
                noted[:] = timer[1], _succeeded(futures[name])

    if notes:
        _loop().call_soon(look_again)


def _succeeded(future: Any) -> bool:
    return bool(future and future.done() and not future.cancelled())


def _noted(lane: Scope) -> list[tuple[int, bool]]:
    """Recall the timeouts that overtook a lane. Ask before the lane has made a call."""
    notes = []
    while lane.player and (noted := lane.player.recall(lane, _NOTE, "")):
        notes.append(noted)
    return notes


def held_task(lane: Scope, coro: Coroutine[Any, Any, Any]) -> Coroutine[Any, Any, Any]:
    """Wrap a task so that in replay its result waits for the timeout that overtook it."""
    player, notes = lane.player, _noted(lane)
    if player is None or not notes:
        return coro
    fired_us, was_done = notes[-1]

    async def hold() -> None:
        if not was_done or player.clock.now_us >= fired_us:
            await player.clock.until(fired_us + 1)
            return
        released = _loop().create_future()
        _held.setdefault(player, {}).setdefault(fired_us, []).append(released)
        await player.clock.until(fired_us + 1, released)

    async def held() -> Any:
        try:
            result = await coro
        except Exception:
            await hold()
            raise
        await hold()
        return result

    return held()


@contextmanager
def held_thread(lane: Scope) -> Iterator[None]:
    """In replay, block a thread at its end until the timeout that overtook it has fired."""
    notes = _noted(lane)
    try:
        yield
    finally:
        if lane.player and notes:
            lane.player.clock.block_until(notes[-1][0] + 1)


def releasing(player: Player, fired_us: int, callback: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap a timer's callback so that it first releases the tasks that were held for it.

    Tasks that had just finished when the timer fired finish in the same turn again.
    """

    def fire(*args: Any) -> None:
        waiting = [each for each in _held.get(player, {}).pop(fired_us, ()) if not each.done()]
        for each in waiting:
            each.set_result(None)
        if waiting:
            _loop().call_soon(callback, *args)
        else:
            callback(*args)

    return fire


def _loop() -> Any:
    return sys.modules["asyncio"].get_running_loop()  # a program without asyncio never imports it
