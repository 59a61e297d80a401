"""Takes events from the agent's threads and, behind them, packs and stores them."""

import logging
import time
from collections import Counter, deque
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING

from runreel.producers import native_threads
from runreel.producers.context import unrecorded
from runreel.producers.crossings import run_end
from runreel.producers.crossings.uncaptured import Uncaptured
from runreel.producers.delivery import packing
from runreel.producers.delivery.backlog import PackedEvents
from runreel.producers.delivery.fault_counts import FaultCounter, with_drop_counts
from runreel.producers.delivery.storing import Store
from runreel.producers.ids import now_us
from runreel.producers.redaction import credentials
from runreel.schemas.events import SHUTDOWN, Event, Heartbeat, Label, RunEnded, RunStarted, Step
from runreel.settings import MIB, Settings

if TYPE_CHECKING:
    from runreel.producers.crossings.tool_results import UnrecordedTools

log = logging.getLogger("runreel")
_WRITE_SECONDS = 0.2
_STUCK_SECONDS = 10.0  # for another thread's write to get any further
_PORTION_BYTES = 4 * MIB  # packing copies what it packs, so a long queue goes a little at a time
_NO_ROOM = "there is no room in the spool, nor within max_buffer_bytes"
_Queued = Event | Callable[[], Step]


@dataclass
class _OpenRun:
    packer: packing.Packer
    heard_at: float
    steps: int = 0
    unrecorded_tools: list[str] = field(default_factory=list)

    @cached_property
    def tools(self) -> "UnrecordedTools":
        """Finds the run's unrecorded tools. The writing thread imports it, and not `init`."""
        from runreel.producers.crossings.tool_results import UnrecordedTools

        return UnrecordedTools()


class Outbox:
    """Queues a process's events, which its own thread then redacts, packs and stores.

    `put` never raises, and does no I/O unless the process may be about to end.

    Writing never waits for a lock that `put` holds, so a signal's handler may flush.
    """

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.fault_counter = FaultCounter()
        self.writing = native_threads.RLock()
        self.writes_at_once = False
        self._secrets = credentials.in_environment()
        self._queue: deque[tuple[str, _Queued, int]] = deque()
        self._counting = native_threads.RLock()  # a finalizer may call `put` inside `put`
        self._put_bytes = self._taken_bytes = 0
        self._is_overdue = False
        self._lost = False
        self._unended: set[str] = set()
        self._runs: dict[str, _OpenRun] = {}
        self._uncaptured: dict[str, Uncaptured] = {}
        self._store = Store(settings, self.fault_counter)
        self._stopped = False
        self._stop = native_threads.Wakeup()
        try:
            native_threads.start(self._work)
        except RuntimeError:  # the interpreter is exiting, and a flush will write instead
            self._stopped = True

    @property
    def faults(self) -> Mapping[str, int]:
        """Each fault so far, and how often it happened."""
        return self.fault_counter.read().causes

    def put(self, run_id: str, event: Event) -> None:
        """Queue an event. Past the limits it loses its payload or is dropped, with a fault."""
        limit = self.settings.max_buffer_bytes
        if isinstance(event, Step):
            event = self._fitted(event)
        if self._put_bytes - self._taken_bytes > 2 * limit:
            self._drop(1, "the disk is not keeping up")
            self._uncaptured.pop(run_id, None)
        else:
            size = packing.payload_size(event)
            with self._counting:
                self._put_bytes += size
            if isinstance(event, RunStarted):
                self._unended.add(run_id)
            self._queue.append((run_id, event, size))
        if isinstance(event, RunEnded):  # even a dropped one, or its heartbeats would never stop
            self._unended.discard(run_id)
        # Stopped: a run outlived a second `init`, or the exit.
        if self._stopped or (self.writes_at_once and isinstance(event, RunEnded | Label)):
            self.spool()

    def put_later(self, run_id: str, step: Callable[[], Step], size: int) -> None:
        """Queue a step that the writing thread is to make, or make it now if a limit is near."""
        settings = self.settings
        if (
            size > settings.max_payload_bytes
            or self._put_bytes - self._taken_bytes + size > settings.max_buffer_bytes
        ):
            self.put(run_id, step())
            return
        with self._counting:
            self._put_bytes += size
        self._queue.append((run_id, step, size))
        if self._stopped:
            self.spool()

    def put_ended(self, run_id: str, ended: RunEnded, uncaptured: Uncaptured) -> None:
        """Queue a run's end, to which the writing thread adds the crossings and the code."""
        self._uncaptured[run_id] = uncaptured
        self.put(run_id, ended)

    def put_packed(self, packed: PackedEvents) -> None:
        """Store messages that were redacted and packed elsewhere. It waits for the disk."""
        with self.writing, unrecorded():
            if not self._store.add(packed):
                self._drop(packed.events, _NO_ROOM)

    def fault(self, what: str, events: int = 0, payloads: int = 0) -> None:
        """Count a fault, with the events and payloads that it lost. Each cause is logged once."""
        self.fault_counter.add(what, events, payloads)

    def spool(self) -> bool:
        """Write what is queued, in this thread. False if another is stuck in writing."""
        taken = None
        while taken != self._taken_bytes:
            taken = self._taken_bytes
            if self.writing.acquire(timeout=_STUCK_SECONDS):
                try:
                    self._write_quietly()
                finally:
                    self.writing.release()
                return True
        return False

    def flush(self, seconds: float, last: bool = False) -> bool:
        """Write what is queued, and wait about `seconds` for Kafka, or else for the disk.

        Returns whether everything ever put is there. `last` finishes the segment, so that it can be
        deleted once it is delivered.
        """
        deadline = time.monotonic() + seconds
        if not self.writing.acquire(timeout=max(seconds, self.settings.flush_seconds)):
            return False
        try:
            self._write_quietly()
            self._store.sync(last)
        finally:
            self.writing.release()
        return self._store.wait(max(deadline - time.monotonic(), 0)) and not self._lost

    def flush_before_freeze(self) -> None:
        """Spool what is queued and wait for Kafka, since the process may now be frozen.

        While Kafka is away, only the first run waits the whole of `flush_seconds`.
        """
        seconds = self.settings.flush_seconds / (10 if self._is_overdue else 1)
        is_spooled = self.spool()
        self._is_overdue = bool(self.settings.kafka) and not (
            is_spooled and self._store.wait(seconds)
        )
        if self._is_overdue:
            self.fault("Kafka did not take a run in time; it is lost if this process never resumes")

    def close(self, waits: bool = True) -> None:
        """Write what is queued, and if it `waits` give Kafka at most flush_seconds to take it."""
        if self._stopped and not self._queue:
            return
        self._stopped = True
        self._stop.wake()
        if not self.spool():
            log.warning("runreel: writing to the spool is stuck, so the last events may be lost")
            return
        flushed = self.flush(self.settings.flush_seconds if waits else 0, last=True)
        if waits and not (flushed or self._lost) and self.settings.kafka:
            log.warning(
                "runreel: Kafka at %s did not take every event; the next process that records "
                "here, or `runreel flush`, delivers what the spool holds",
                self.settings.kafka,
            )
        with self.writing:
            if left := self._store.close():
                self._drop(left, "recording ended while the spool could not be written")

    def disown(self) -> None:
        """Let go, in a forked child, of the parent's queue, files and Kafka client."""
        self._store.disown()

    def write(self) -> None:
        """Move the queue to the spool."""
        with self.writing:
            self._store.retry()
            over = self._runs.keys() - self._unended.copy()
            left = len(self._queue)
            while left and self._queue:
                by_run: dict[str, list[Event]] = {}
                taken = 0
                while left and self._queue and taken < _PORTION_BYTES:
                    run_id, event, size = self._queue.popleft()
                    by_run.setdefault(run_id, []).append(event() if callable(event) else event)
                    taken, left = taken + size, left - 1
                try:
                    self._write_portion(by_run)
                finally:
                    self._taken_bytes += taken
            for run_id in over:
                self._runs.pop(run_id, None)
            due = time.monotonic() - self.settings.heartbeat_seconds
            idle = [run_id for run_id, run in self._runs.items() if run.heard_at <= due]
            self._write_portion({run_id: [Heartbeat(at_us=now_us())] for run_id in idle})

    def _fitted(self, step: Step) -> Step:
        limit = self.settings.max_buffer_bytes
        if packing.is_too_large(step, self.settings):
            return packing.without_payload(step, packing.too_large(self.settings))
        if self._put_bytes - self._taken_bytes + packing.payload_size(step) <= limit:
            return step
        self._lost = True
        reason = f"more than max_buffer_bytes ({limit:,}) was waiting for the disk"
        return packing.without_payload(step, reason)

    def _write_portion(self, by_run: dict[str, list[Event]]) -> None:
        messages, count, reported = [], 0, Counter[str]()
        for run_id, events in by_run.items():
            report = Counter[str]()
            try:
                messages += self._pack(run_id, events, report)
            except Exception as error:
                self._drop_packed({run_id: events}, report, f"they could not be encoded: {error!r}")
                by_run[run_id] = []
            else:
                count += _counted(events)
                reported += report
        reason = _NO_ROOM
        try:
            if not messages or self._store.add(PackedEvents(messages, count)):
                return
        except Exception as error:
            reason = f"they could not be stored: {error!r}"
        self._drop_packed(by_run, reported, reason)

    def _pack(
        self, run_id: str, events: list[Event], report: Counter[str]
    ) -> list[tuple[bytes, bytes]]:
        """Pack a run's events, and add to `report` the drops that the messages tell of."""
        run = self._runs.get(run_id) or _OpenRun(
            packing.Packer(run_id, self.settings, self._secrets), 0
        )
        run.heard_at = time.monotonic()
        if any(isinstance(event, RunEnded) for event in events):
            self._runs.pop(run_id, None)
        elif any(isinstance(event, RunStarted) for event in events):
            self._runs[run_id] = run
        ready = run.packer.prepared(list(_counting_steps(run, events)))
        for event in ready if self.settings.watch else ():
            if isinstance(event, Step):
                run.unrecorded_tools += run.tools.see(event)
        while run.packer.refusals:
            self.fault(f"an event lost its payload: {run.packer.refusals.pop()}", payloads=1)
        for at, event in enumerate(ready):
            if isinstance(event, RunEnded) and not report:
                report += self.fault_counter.take_report()
                ready[at] = with_drop_counts(self._completed(run_id, run, event), report)
        return run.packer.messages(ready)

    def _completed(self, run_id: str, run: _OpenRun, ended: RunEnded) -> RunEnded:
        uncaptured = self._uncaptured.pop(run_id, None)
        if uncaptured is None:
            return ended
        try:
            return run_end.completed(ended, uncaptured, run.packer.redactor, run.unrecorded_tools)
        except Exception as error:
            self.fault(f"a run's crossings and code were not recorded: {type(error).__name__}")
            return ended

    def _drop_packed(self, by_run: dict[str, list[Event]], report: Counter[str], why: str) -> None:
        self.fault_counter.put_back(report)
        for run_id in by_run.keys() & self._runs.keys():
            self._runs[run_id].packer.forget_requests()
        if count := sum(map(_counted, by_run.values())):
            self._drop(count, why)

    def _drop(self, count: int, reason: str) -> None:
        self._lost = True
        self.fault(f"events were dropped: {reason}", events=count)

    def _work(self) -> None:
        pause = _WRITE_SECONDS
        while not self._stop.wait(pause):
            began = time.monotonic()
            self._write_quietly()
            pause = max(_WRITE_SECONDS - (time.monotonic() - began), 0.005)

    def _write_quietly(self) -> None:
        try:
            with unrecorded():
                self.write()
        except Exception as error:
            self._lost = True
            self.fault(f"writing events failed: {error!r}")


def _counting_steps(run: _OpenRun, events: list[Event]) -> Iterator[Event]:
    """Count a run's steps, and give that count to an end that a shutdown made.

    A run that is cut off is whole with the steps before its end: others may never be sent.
    """
    for event in events:
        run.steps += isinstance(event, Step)
        if isinstance(event, RunEnded) and SHUTDOWN in event.attributes:
            yield replace(event, step_counts={event.source: run.steps})
        else:
            yield event


def _counted(events: list[Event]) -> int:
    """Count events other than heartbeats, which are no part of what was recorded."""
    return sum(not isinstance(event, Heartbeat) for event in events)
