"""A replay's time. It follows the recording, and jumps whenever the code only waits.

Theory of operation. A replay must be quick, so nothing may really wait. It must also be exact, and
what an agent does depends on time: which of two calls answered first, and whether a timeout beat
either. Answering every call at once would change both. So the replay has a clock of its own. It
starts at the recorded run's start, and each answer is released at the moment when it was recorded.

The clock moves only when nothing can go on without it. In plain synchronous code that is simple:
`block_until` sets it forward. An event loop is given this clock as its `time`, and its selector is
wrapped: where the loop would sleep until its next timer, the clock jumps there. An answer for a
task is just such a timer, so answers, sleeps and timeouts fire in their recorded order.

Threads are the hard part, because the loop cannot see that one is about to hand it a result. So
the clock counts the threads that are working, and stands still while any is. A thread that waits,
for an answer or on a `Condition`, is not working. Whoever wakes it counts it again first, so that
there is no moment at which all seems idle. A thread that is blocked where we cannot see it is
passed over after a second of real time, and a loop with nothing to wait for is stuck after ten.

When a fork goes live, the clock goes on from its present reading at the real pace.
"""

import asyncio
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from functools import cache
from time import monotonic
from typing import Any

from runreel.producers.context import unrecorded
from runreel.producers.patching.rebinding import rebind
from runreel.producers.patching.stand_ins import stand_in
from runreel.producers.sdk.scope import Clock, current, waiting_clock

_POLL_SECONDS = 0.001
_STALL_SECONDS = 1.0  # of real time, after which a thread is taken to be waiting for the loop
_STUCK_SECONDS = 10.0
_SLICE_SECONDS = 0.05


class VirtualClock:
    """One replay's clock, shared with its nested agents. Any thread may use it.

    `on_stuck` is called when the event loop waits for something that nothing will bring.
    """

    def __init__(self, started_us: int, ended_us: int, on_stuck: Callable[[], None]) -> None:
        self._now_us, self._ended_us, self._on_stuck = started_us, ended_us, on_stuck
        self._origin_us, self._origin = started_us, float(int(monotonic()))
        self._loops: dict[Any, int] = {}  # and the thread that runs each
        self._jobs: Counter[Any] = Counter()
        self._lock = threading.Lock()
        self._working = self._stalled = self._turns = 0
        self._live_since: float | None = None

    @property
    def now_us(self) -> int:
        """The present reading, in microseconds since the epoch."""
        if self._live_since is None:
            return self._now_us
        return self._now_us + int((monotonic() - self._live_since) * 1e6)

    @property
    def live(self) -> bool:
        """Whether a fork has gone live, so that time passes as it really does."""
        return self._live_since is not None

    def go_live(self) -> None:
        """Go on from the present reading at the real pace, so that no deadline passes at once."""
        self._live_since = self._live_since or monotonic()

    async def until(self, at_us: int | None, woken: Any = None) -> None:
        """Resumes once the loop has nothing earlier to do, or when the future `woken` is set."""
        loop = asyncio.get_running_loop()
        when = None if at_us is None else self.loop_time(loop, at_us)
        if at_us is None or when is None:
            self._advance(at_us or 0)
        elif at_us > self.now_us:
            woken = woken or loop.create_future()
            with unrecorded():
                timer = loop.call_at(when, _wake, woken)
            try:
                await woken
            finally:
                timer.cancel()

    def block_until(self, at_us: int | None) -> None:
        """Wait until that moment: among the timers of a loop beside this thread, or not at all."""
        if at_us is None or at_us <= self.now_us:
            return
        if self.live:
            with unrecorded():
                time.sleep(max(at_us - self.now_us, 0) / 1e6)
            return
        loops = dict(self._loops)
        if loops and threading.get_ident() not in loops.values():
            self._wait_beside(next(iter(loops)), at_us)
        self._advance(at_us)

    def loop_time(self, loop: Any, at_us: int) -> float | None:
        """That moment on a loop's own clock. None for a loop that this clock does not drive."""
        return self._origin + (at_us - self._origin_us) / 1e6 if loop in self._loops else None

    def working(self, change: int) -> None:
        """Count a thread as having begun (+1) or stopped (-1) working."""
        with self._lock:
            self._working += change
            self._stalled = min(self._stalled, max(self._working, 0))
            idle = self._working <= self._stalled
        for loop in list(self._loops) if idle else ():
            loop._write_to_self()  # so that it need not wait out its poll

    def follow(self, future: Future[Any], pool: Any) -> None:
        """Count a pool's thread as working until this future is done."""

        def count(change: int) -> None:
            """Work that is queued behind a full pool is not under way."""
            with self._lock:
                before = self._jobs[pool]
                self._jobs[pool] = after = before + change
            self.working(min(after, pool._max_workers) - min(before, pool._max_workers))

        count(+1)
        loop = asyncio._get_running_loop()
        if loop is None:
            future.add_done_callback(lambda _: count(-1))
        else:  # after the callback that will hand the result to the loop, which is added next
            loop.call_soon(future.add_done_callback, lambda _: count(-1))

    def settle(self, unfinished: Callable[[], bool]) -> None:
        """Give threads that outlive the agent a moment to make the calls that they recorded."""
        deadline = monotonic() + _STALL_SECONDS
        while (self._working > 0 or self._jobs.total()) and unfinished() and monotonic() < deadline:
            time.sleep(_POLL_SECONDS)

    @contextmanager
    def driving(self, loop: Any) -> Iterator[None]:
        """Put a selector event loop on this clock for a block. Any other stays on real time."""
        selector = getattr(loop, "_selector", None)
        if selector is None or loop in self._loops:
            yield
            return
        select = selector.select
        self._loops[loop] = threading.get_ident()
        loop.time = lambda: self._origin + (self.now_us - self._origin_us) / 1e6
        selector.select = lambda timeout=None: self._select(select, selector, timeout)
        try:
            yield
        finally:
            del self._loops[loop], loop.time, selector.select

    def _select(self, select: Callable[..., Any], selector: Any, timeout: float | None) -> Any:
        began = monotonic()
        while True:
            self._turns += 1
            if self.live:
                return select(timeout)
            busy = self._working > self._stalled  # before looking, or a result could slip between
            if (events := select(_POLL_SECONDS if busy and timeout != 0 else 0)) or timeout == 0:
                return events
            waited = monotonic() - began
            if busy and waited < _STALL_SECONDS:
                continue
            if timeout is not None:
                target = self.now_us + max(round(timeout * 1e6), 1)
                # Past the recording's end, a pipe that is still open may have something to say.
                if (
                    target > self._ended_us
                    and len(selector.get_map()) > 1
                    and waited < min(timeout, _STALL_SECONDS)
                ):
                    select(_POLL_SECONDS)
                    continue
                self._stalled = max(self._working, 0) if busy else self._stalled
                self._advance(target)
                return []
            if waited > _STUCK_SECONDS and self._working <= 0:
                self._on_stuck()
            if events := select(_SLICE_SECONDS):
                return events

    def _wait_beside(self, loop: Any, at_us: int) -> None:
        pause, asleep = _Pause(waiting_clock()), threading.Lock()
        asleep.acquire()

        def wake() -> None:
            if pause.end():
                asleep.release()

        with unrecorded(), suppress(RuntimeError):  # the loop has just closed
            loop.call_soon_threadsafe(loop.call_at, self.loop_time(loop, at_us) or 0, wake)
        pause.begin()
        turns, since = self._turns, monotonic()
        while not asleep.acquire(timeout=_POLL_SECONDS):
            if self._turns != turns:
                turns, since = self._turns, monotonic()
            elif loop not in self._loops or monotonic() - since > _STALL_SECONDS:
                wake()  # the loop has stopped, or is itself blocked on this thread

    def _advance(self, at_us: int) -> None:
        with self._lock:
            if not self.live:
                self._now_us = max(self._now_us, at_us)


def _wake(woken: asyncio.Future[None]) -> None:
    if not woken.done():
        woken.set_result(None)


class _Pause:
    """A thread that waits is not working. Whoever wakes it ends the pause, so that there is no
    moment at which everything seems idle."""

    def __init__(self, clock: Clock | None) -> None:
        self._clock, self._once = clock, threading.Lock()

    def begin(self) -> None:
        if self._clock:
            self._clock.working(-1)

    def end(self) -> bool:
        first = self._once.acquire(blocking=False)
        if first and self._clock:
            self._clock.working(+1)
        return first


@cache
def install() -> None:
    """Make sleeps and waits ask the clock of the replay that they are in. Once a process."""
    _skip_sleeps()
    _notice_waits()
    _join_in_real_time()


def _join_in_real_time() -> None:
    """`asyncio.run` ends by joining its threads, under a timeout that virtual time would use up."""
    loop_class: Any = asyncio.BaseEventLoop
    original = loop_class.shutdown_default_executor

    async def shutdown_default_executor(loop: Any, *args: Any, **kwargs: Any) -> None:
        if "time" not in vars(loop):
            await original(loop, *args, **kwargs)
            return
        with unrecorded():
            await original(loop)

    loop_class.shutdown_default_executor = shutdown_default_executor


def _notice_waits() -> None:
    """Futures, events and queues all wait on a Condition."""
    condition: Any = threading.Condition
    original_wait, original_notify = condition.wait, condition.notify
    pauses: dict[Any, list[_Pause]] = {}

    def wait(self: Any, timeout: float | None = None) -> Any:
        if (clock := waiting_clock()) is None:
            return original_wait(self, timeout)
        pause = _Pause(clock)
        pauses.setdefault(self, []).append(pause)
        pause.begin()
        try:
            return original_wait(self, timeout)
        finally:
            pause.end()
            pauses[self].remove(pause)
            if not pauses[self]:
                del pauses[self]

    def notify(self: Any, n: int = 1) -> None:
        for pause in pauses.get(self, ())[:n]:
            pause.end()
        original_notify(self, n)

    condition.wait, condition.notify = wait, notify


def _skip_sleeps() -> None:
    original = time.sleep

    def sleep(seconds: float, /) -> None:
        scope = current.get()
        if scope is None or scope.player is None or not seconds > 0:
            original(seconds)
            return
        scope.player.clock.block_until(scope.player.clock.now_us + int(seconds * 1e6))
        original(0)  # code that polls must let the thread that it waits for run

    rebind(time, {"sleep": stand_in(original, sleep, "time")}, clients=True)
