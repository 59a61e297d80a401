"""An event loop's tasks are lanes, and when its timers fired is part of the recording.

Every sleep and timeout, asyncio's or AnyIO's, is a timer. In replay an unchanged one fires at its
recorded moment, so it falls between the same answers as it did.
"""

import functools
import sys
from contextlib import suppress
from types import ModuleType
from typing import Any

from runreel.producers.capture.lanes import races, timeout_races
from runreel.producers.context import within
from runreel.producers.ids import now_us
from runreel.producers.origins import callers
from runreel.producers.sdk.scope import Scope, active, current, observed


def patch(module: ModuleType) -> None:
    """Give a lane to each task of asyncio's or uvloop's event loop, and note its timers."""
    # In each loop, one of call_at and call_later is built on the other.
    if module.__name__ == "uvloop":
        _follow_tasks(module.Loop)
        _follow_timers(module.Loop, "call_later")
    else:
        _follow_tasks(module.BaseEventLoop)
        _follow_timers(module.BaseEventLoop, "call_at")
        _follow_runs(module.BaseEventLoop)


def _follow_tasks(loop_class: Any) -> None:
    original, in_executor = loop_class.create_task, loop_class.run_in_executor

    @functools.wraps(original)
    def create_task(loop: Any, coro: Any, **options: Any) -> Any:
        scope = active()
        if scope is None:
            return original(loop, coro, **options)
        lane, context = scope.spawn(), options.get("context")
        if context is not None:
            with suppress(RuntimeError):  # it is the running context, which the task then shares
                context.run(current.set, lane)
        with within(lane):
            held = timeout_races.held_task(lane, coro) if scope.player else coro
            task = original(loop, held, **options)
        if held is not coro:  # cancelled before its start, it would never be awaited
            task.add_done_callback(lambda _: coro.close())
        races.lanes[task] = lane.lane.name
        if scope.recording:
            task.add_done_callback(lambda done: None if done.cancelled() else lane.finished())
            timeout_races.watch(scope.lane, lane.lane, task)
        return task

    @functools.wraps(in_executor)
    def run_in_executor(loop: Any, *args: Any, **options: Any) -> Any:
        scope = active()
        before = scope.lane.latest if scope else None
        future = in_executor(loop, *args, **options)
        if scope and scope.lane.latest and scope.lane.latest is not before:
            races.lanes[future] = scope.lane.latest.name
            if scope.recording:
                timeout_races.watch(scope.lane, scope.lane.latest, future)
        return future

    loop_class.create_task, loop_class.run_in_executor = create_task, run_in_executor


class _Moment(float):
    """A loop's time that remembers what was added to it.

    A timer is given only its deadline, and a thread switch can come between making and using it.
    """

    delay: float | None = None

    def __add__(self, delay: Any) -> Any:
        return self._with(float(self) + delay, delay if self.delay is None else None)

    def __sub__(self, now: Any) -> Any:
        """uvloop turns a deadline back into a delay."""
        return self._with(float(self) - now, self.delay if isinstance(now, _Moment) else None)

    @staticmethod
    def _with(value: Any, delay: Any) -> Any:
        if type(value) is not float or not isinstance(delay, int | float):
            return value
        moment = _Moment(value)
        moment.delay = float(delay)
        return moment


def _follow_timers(loop_class: Any, name: str) -> None:
    read_time = loop_class.time

    @functools.wraps(read_time)
    def time(loop: Any) -> Any:
        return read_time(loop) if current.get() is None else _Moment(read_time(loop))

    loop_class.time = time
    original = getattr(loop_class, name)
    absolute = name == "call_at"

    @functools.wraps(original)
    def schedule(loop: Any, when: Any, callback: Any, *args: Any, **options: Any) -> Any:
        scope = observed()
        if scope and isinstance(when, int | float) and when < float("inf"):
            delay = getattr(when, "delay", None) or (when - loop.time() if absolute else when)
            owner, caller = callers.responsible()
            what = callers.note_name(owner, _purpose())
            scope = scope.live()
            if what is None:
                pass
            elif scope.recording:
                callback = _noted(scope, what, caller, delay, callback)
            elif absolute:
                when, fired_us = _imposed(scope, what, caller, delay, loop, when)
                if scope.player and fired_us:
                    callback = timeout_races.releasing(scope.player, fired_us, callback)
        return original(loop, when, callback, *args, **options)

    setattr(loop_class, name, schedule)


def _purpose() -> str:
    frame = sys._getframe(2)
    if frame.f_code.co_name == "call_later" and frame.f_back:
        frame = frame.f_back
    return "sleep" if frame.f_code.co_name == "sleep" else "timeout"


def _noted(scope: Scope, what: str, caller: str, delay: float, callback: Any) -> Any:
    assert scope.recording
    note: list[Any] = [round(delay, 6), None]
    scope.recording.note(scope.lane, what, caller, note)

    def fire(*args: Any) -> None:
        note[1] = now_us()
        if what == "timeout":
            timeout_races.note(scope, note)
        callback(*args)

    return fire


def _imposed(
    scope: Scope, what: str, caller: str, delay: float, loop: Any, when: float
) -> tuple[float, int | None]:
    """Choose when a timer fires in replay, and give the recorded moment if it is that."""
    player = scope.player
    assert player
    note = player.recall(scope, what, caller, near=delay)
    if note is None:
        return when, None
    recorded, fired_us = note
    if abs(recorded - delay) > races.SAME_DELAY:
        if what == "timeout":
            player.timeout_changed(
                recorded, delay, matters=fired_us is not None and delay > recorded
            )
        return when, None
    if fired_us is not None:
        return player.clock.loop_time(loop, fired_us) or when, fired_us
    return max(when, player.clock.loop_time(loop, player.ended_us + 1_000_000) or when), None


def _follow_runs(loop_class: Any) -> None:
    """Put a loop that a replayed agent starts for itself on the replay's clock."""
    original = loop_class.run_forever

    @functools.wraps(original)
    def run_forever(loop: Any) -> None:
        scope = current.get()
        if scope is None or scope.player is None:
            original(loop)
            return
        with scope.player.clock.driving(loop):
            original(loop)

    loop_class.run_forever = run_forever
