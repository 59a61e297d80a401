"""The runs that pass through this gateway: it numbers their steps, and keeps them open a while.

Nothing here is needed to go on with a run. One that was forgotten, or that another gateway saw
first, gets a new source, and only its next request goes without a delta.
"""

import time
from collections import OrderedDict, deque
from dataclasses import dataclass, field, replace

from runreel.producers import ids
from runreel.producers.delivery.outbox import Outbox
from runreel.schemas.events import RunEnded, RunStarted, Step
from runreel.settings import Settings

_MOST_RUNS = 10_000
_DELTA_BASES = 4  # the requests of a run that are kept for deltas


class _Outbox(Outbox):
    def release(self, run_id: str) -> None:
        """Stop the heartbeats of a run that has not ended, and forget its requests."""
        self._unended.discard(run_id)


@dataclass
class OpenRun:
    """What this gateway remembers of a run: the source and count of its steps, and its activity."""

    run_id: str
    source: str = field(default_factory=ids.new_source)
    steps: int = 0
    calls_in_flight: int = 0
    active_at: float = field(default_factory=time.monotonic)
    request_sizes: deque[int] = field(default_factory=lambda: deque(maxlen=_DELTA_BASES))


class OpenRuns:
    """Queues the events of proxied runs, and keeps each run open until it ends or goes idle.

    Use it from one event loop. No method raises or does I/O, but for `close`.
    """

    def __init__(self, settings: Settings) -> None:
        # The stream job gives a run with no end marker only trace_seconds of silence.
        beat = min(settings.heartbeat_seconds, settings.trace_seconds / 3)
        self._outbox = _Outbox(replace(settings, heartbeat_seconds=beat))
        self._idle_seconds = max(settings.abandon_seconds - settings.trace_seconds, 0)
        self._free_bytes = settings.max_buffer_bytes // 2
        self._runs: OrderedDict[str, OpenRun] = OrderedDict()  # least recently active first

    def start(self, run_id: str, started: RunStarted) -> OpenRun:
        """Queues a run's start, and keeps the run open."""
        self.sweep()
        self._outbox.put(run_id, started)
        run = self._runs.setdefault(run_id, OpenRun(run_id))
        self._mark_active(run)
        return run

    def begin(self, run_id: str, started: RunStarted, size: int) -> tuple[OpenRun, int]:
        """Opens a call of `size` bytes. Returns the run, and the seq of its step."""
        run = self._runs.get(run_id) or self.start(run_id, started)
        run.steps, run.calls_in_flight = run.steps + 1, run.calls_in_flight + 1
        self._free_bytes += sum(run.request_sizes)
        run.request_sizes.append(size)
        self._free_bytes -= sum(run.request_sizes)
        self._mark_active(run)
        return run, run.steps

    def finish(self, run: OpenRun, step: Step) -> None:
        """Queues the step of a call that `begin` opened."""
        self._outbox.put(run.run_id, step)
        run.calls_in_flight -= 1
        if self._runs.get(run.run_id) is run:
            self._mark_active(run)
        self.sweep()

    def end(self, run_id: str, started: RunStarted, ended: RunEnded) -> None:
        """Queues a run's end, with the count of the steps seen here, and forgets the run."""
        run = self._runs.get(run_id) or self.start(run_id, started)
        self._outbox.put(run_id, replace(ended, step_counts={run.source: run.steps}))
        self._forget(run)

    def sweep(self) -> None:
        """Let go of the runs that have been idle too long, or for which there is no room."""
        due = time.monotonic() - self._idle_seconds
        for _ in range(len(self._runs)):
            run = next(iter(self._runs.values()))
            if run.active_at > due and self._free_bytes >= 0 and len(self._runs) <= _MOST_RUNS:
                return
            if run.calls_in_flight:
                self._runs.move_to_end(run.run_id)
            else:
                self._forget(run)

    def close(self) -> None:
        """Writes out what is queued. It may block."""
        self._outbox.close()

    def _mark_active(self, run: OpenRun) -> None:
        run.active_at = time.monotonic()
        self._runs.move_to_end(run.run_id)

    def _forget(self, run: OpenRun) -> None:
        del self._runs[run.run_id]
        self._free_bytes += sum(run.request_sizes)
        self._outbox.release(run.run_id)
