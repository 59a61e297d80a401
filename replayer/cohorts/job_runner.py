"""Runs one version's jobs, one at a time: in this process, or in a worker."""

from collections.abc import Generator
from contextlib import nullcontext
from dataclasses import replace
from multiprocessing.connection import Connection

from runreel.errors import RunreelError
from runreel.replayer import verdicts
from runreel.replayer.cohorts import doing, workers
from runreel.replayer.cohorts.jobs import Host, Job
from runreel.replayer.forks.fork_budget import ForkBudget
from runreel.replayer.git import Checkout
from runreel.replayer.plans import Fetch, Item, Plan
from runreel.replayer.results import Result


class JobRunner:
    """Runs jobs in this process, or in a worker that is started again once it is closed.

    Unless it `is_alone`, other jobs run at the same time, and so a debugger cannot take over.
    """

    def __init__(
        self,
        plan: Plan,
        fetch: Fetch,
        in_a_worker: bool,
        checkout: Checkout | None = None,
        is_alone: bool = True,
    ) -> None:
        self._plan = plan.portable() if in_a_worker else plan
        self._fetch, self._checkout, self.in_a_worker = fetch, checkout, in_a_worker
        self._worker: workers.Worker | None = None
        self._is_loaded, self._is_alone = False, is_alone
        self.code_hash: str | None = None
        """Of the code that did the last job. None before the first."""

    @property
    def is_closed(self) -> bool:
        """Whether its worker has been ended, so that `close` must come before another job."""
        return self._worker is not None and self._worker.is_closed

    def do(
        self, job: Job, budget: ForkBudget | None = None, host: Host | None = None
    ) -> Generator[Connection, None, Result]:
        """Do a job and return its result, yielding what to wait on. A worker's result is packed."""
        if not self.in_a_worker:
            return self._do_here(job, budget, host)
        if self._worker is None:
            self._worker = workers.Worker(self._plan, self._fetch, self._checkout, bool(job.fork))
        result = yield from self._worker.do(job, budget, host)
        self.code_hash = self._worker.code_hash
        if result is None and self._checkout:
            raise RunreelError("the baseline has reached a breakpoint; set PYTHONBREAKPOINT=0")
        has_live_tools = job.fork and job.fork.live_tools  # which must not execute twice
        if result is None and (has_live_tools or not self._is_alone):
            raise RunreelError("the fork has reached a breakpoint; debug it with --workers 0")
        if result and self._differs_only_by_its_folder(result, job.item):
            return replace(result, verdict="reproduced")
        return result or self._plan.packed(self._do_here(job, budget, host))

    def close(self) -> None:
        """End the worker, if there is one. The next job starts another."""
        if self._worker:
            self._worker.close()
        self._worker = None

    def _differs_only_by_its_folder(self, result: Result, item: Item) -> bool:
        """Whether the old code's error differs only by a path, since it runs somewhere else."""
        if not (self._checkout and result.reason == f"it raised {result.error}"):
            return False
        recorded = self._plan.open(item, self._fetch)[0].error
        return verdicts.is_same_error(recorded, self._checkout.moved_back(str(result.error)))

    def _do_here(self, job: Job, budget: ForkBudget | None, host: Host | None) -> Result:
        if not self._is_loaded:
            recorded = self._plan.start_up(job.item, self._fetch) if job.may_be_offline else None
            with recorded or nullcontext():
                self._plan.load()
            self._is_loaded, self.code_hash = True, doing.code_hash(self._plan)
        return doing.do(job, self._plan, self._fetch, budget, host or Host())
