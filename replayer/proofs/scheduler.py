"""Keeps a proof's tasks in flight side by side, and backs off when they are refused."""

import math
import time
from collections import Counter, deque
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from typing import NamedTuple

from runreel.replayer.proofs.pacing import MOST_WORKERS, Pace
from runreel.replayer.proofs.trials import EXACT, Task
from runreel.replayer.proofs.trying import Attempt, Trying
from runreel.replayer.proofs.versions import POLL_SECONDS

_MOST_ATTEMPTS = 9  # with two minutes of pauses between them


class _Flight(NamedTuple):
    task: Task
    began: float
    is_alone: bool


class Scheduler:
    """Runs each task in a thread that waits for its worker, or with no workers in this thread.

    `on_progress` is called in this thread several times a second, with how many tasks are left.
    """

    def __init__(
        self, trying: Trying, workers: int | None, on_progress: Callable[[int], None]
    ) -> None:
        self._trying, self._on_progress, self._workers = trying, on_progress, workers
        self._pace = Pace(1 if workers == 0 else workers, trying.versions.cores)
        self._threads = ThreadPoolExecutor(workers or MOST_WORKERS, "runreel-proof")
        self._flights: dict[Future[Attempt], _Flight] = {}
        self._waiting: deque[Task] = deque()
        self._attempts: Counter[Task] = Counter()
        self._stopped: str | None = None
        self._cores = min(trying.versions.cores, math.ceil((workers or MOST_WORKERS) / 2))

    def run(self, tasks: Sequence[Task]) -> str | None:
        """Do one round's tasks in their order. Returns why it gave up, or None if it did not."""
        self._waiting.extend(tasks)
        while self._flights or (self._waiting and not self._stopped):
            while self._may_start():
                self._start(self._waiting.popleft())
            if not self._flights:
                time.sleep(min(max(self._pace.paused_until - time.monotonic(), 0), POLL_SECONDS))
            for future in wait(self._flights, POLL_SECONDS, FIRST_COMPLETED).done:
                self._land(self._flights.pop(future), future.result())
            self._on_progress(len(self._waiting) + len(self._flights))
        return self._stopped

    def close(self) -> None:
        """Cut off whatever is in flight, and wait until that has been recorded."""
        self._trying.stop.set()
        self._threads.shutdown()

    def _may_start(self) -> bool:
        if self._stopped or not self._waiting or time.monotonic() < self._pace.paused_until:
            return False
        # Each version has half, or each would come to hold a worker for the whole width.
        task, width = self._waiting[0], self._pace.width
        alike = sum(each.task.version == task.version for each in self._flights.values())
        if task.round == EXACT:  # which only computes, and takes a worker of each version in turn
            return alike < (1 if width == 1 else self._cores)
        return len(self._flights) < width and alike < math.ceil(width / 2)

    def _start(self, task: Task) -> None:
        flight = _Flight(task, time.monotonic(), self._pace.width == 1 and not self._flights)
        if self._workers == 0:
            future = Future[Attempt]()
            future.set_result(self._trying.do(task))
        else:
            future = self._threads.submit(self._trying.do, task)
        self._flights[future] = flight

    def _land(self, flight: _Flight, attempt: Attempt) -> None:
        if attempt.is_done:
            if flight.task.round != EXACT:
                self._pace.finished(attempt.seconds, len(self._waiting))
            return
        now = time.monotonic()
        self._waiting.appendleft(flight.task)
        self._pace.refused(flight.began, now)
        if limit := attempt.rate_limit:
            self._attempts[flight.task] += 1
            self._pace.pause(now, self._attempts[flight.task], limit.retry_after)
            if self._attempts[flight.task] >= _MOST_ATTEMPTS:
                self._stopped = f"the model's provider kept answering with {limit.what}"
        elif flight.is_alone:  # or else the others' estimates may have been all that was in its way
            self._stopped = (
                f"the next call would pass --max-cost (${self._trying.forks.max_cost:g})"
            )
