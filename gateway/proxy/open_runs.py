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
_BASES = 4  # the requests of a run that are kept for deltas


class _Outbox(Outbox):
    def release(self, run_id: str) -> None:
        """Stop the heartbeats of a run that has not ended, and forget its requests."""
        self._unended.discard(run_id)


@dataclass
class OpenRun:
    run_id: str
    source: str = field(default_factory=ids.new_source)
    steps: int = 0
    under_way: int = 0
    heard_at: float = field(default_factory=time.monotonic)
    request_sizes: deque[int] = field(default_factory=lambda: deque(maxlen=_BASES))


class OpenRuns:
    """For one event loop. No method raises or does I/O, but for `close`."""

    def __init__(self, settings: Settings) -> None:
        # The stream job gives a run with no end marker only trace_seconds of silence.
        beat = min(settings.heartbeat_seconds, settings.trace_seconds / 3)
        self._outbox = _Outbox(replace(settings, heartbeat_seconds=beat))
        self._patience = max(settings.abandon_seconds - settings.trace_seconds, 0)
        self._room = settings.max_buffer_bytes // 2
        self._runs: OrderedDict[str, OpenRun] = OrderedDict()  # least recently heard first

    def start(self, run_id: str, started: RunStarted) -> OpenRun:
        self.sweep()
        self._outbox.put(run_id, started)
        run = self._runs.setdefault(run_id, OpenRun(run_id))
        self._heard(run)
        return run

    def begin(self, run_id: str, started: RunStarted, size: int) -> tuple[OpenRun, int]:
        """The run, and the seq of its next step."""
        run = self._runs.get(run_id) or self.start(run_id, started)
        run.steps, run.under_way = run.steps + 1, run.under_way + 1
        self._room += sum(run.request_sizes)
        run.request_sizes.append(size)
        self._room -= sum(run.request_sizes)
        self._heard(run)
        return run, run.steps

    def finish(self, run: OpenRun, step: Step) -> None:
        self._outbox.put(run.run_id, step)
        run.under_way -= 1
        if self._runs.get(run.run_id) is run:
            self._heard(run)
        self.sweep()

    def end(self, run_id: str, started: RunStarted, ended: RunEnded) -> None:
        run = self._runs.get(run_id) or self.start(run_id, started)
        self._outbox.put(run_id, replace(ended, step_counts={run.source: run.steps}))
        self._forget(run)

    def sweep(self) -> None:
        """Let go of the runs that have been idle too long, or for which there is no room."""
        due = time.monotonic() - self._patience
        for _ in range(len(self._runs)):
            run = next(iter(self._runs.values()))
            if run.heard_at > due and self._room >= 0 and len(self._runs) <= _MOST_RUNS:
                return
            if run.under_way:
                self._runs.move_to_end(run.run_id)
            else:
                self._forget(run)

    def close(self) -> None:
        self._outbox.close()

    def _heard(self, run: OpenRun) -> None:
        run.heard_at = time.monotonic()
        self._runs.move_to_end(run.run_id)

    def _forget(self, run: OpenRun) -> None:
        del self._runs[run.run_id]
        self._room += sum(run.request_sizes)
        self._outbox.release(run.run_id)
