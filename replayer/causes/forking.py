"""Makes the replay and the forks that an inquiry asks for, and says how each ended."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from multiprocessing.connection import wait

from runreel.producers.sdk import api
from runreel.replayer.causes.inquiry import ForkOutcome
from runreel.replayer.cohorts.job_runner import JobRunner
from runreel.replayer.cohorts.jobs import Host, Job
from runreel.replayer.forks.borrowing import Lender
from runreel.replayer.forks.fork_budget import ForkBudget
from runreel.replayer.forks.fork_plan import ForkPlan
from runreel.replayer.forks.shared_cap import Account, SharedCap
from runreel.replayer.plans import Plan
from runreel.replayer.results import Result
from runreel.schemas import codec
from runreel.stream import derive
from runreel.warehouse.reader import Warehouse

_LENDERS = 500
_NEAREST = f"""
    SELECT other.run_id FROM runs AS other, runs AS own
    WHERE own.run_id = ? AND other.forked_from IS NULL
      AND [other.service, other.agent] IS NOT DISTINCT FROM [own.service, own.agent]
    ORDER BY abs(epoch(other.started_at - own.started_at)) LIMIT {_LENDERS}
"""


class Forks:
    """Replays and forks one stored run under one cap. Its worker lasts until `close`."""

    def __init__(
        self, warehouse: Warehouse, run_id: str, plan: Plan, wanted: ForkPlan, workers: int | None
    ) -> None:
        self._item, self._plan, self._wanted = warehouse.fetch(run_id), plan, wanted
        self._runner = JobRunner(plan, warehouse.fetch, workers != 0)
        self._cap = SharedCap(wanted.max_cost)
        nearest = (row["run_id"] for rows in [[run_id]] for row in warehouse.rows(_NEAREST, rows))
        self._host = Host(Lender(lambda: warehouse.packed(nearest), warehouse.fetch).lend)

    def replay(self) -> Result:
        """Replay the run exactly, at no cost."""
        result = self._do(Job(self._item))
        if self._wanted.live_tools:  # it was loaded with no real store
            self._runner.close()
        return result

    def round(self, steps: Sequence[int]) -> Iterator[tuple[Result, ForkOutcome]]:
        """Fork once from each step, yielding the forks as they end."""
        for step in steps:
            wanted = replace(self._wanted, from_step=step, returns_events=True)
            with closing(Account(self._cap)) as account:
                budget = ForkBudget(float("inf"), self._plan.settings.prices, shared=account)
                result = self._do(Job(self._item, wanted, shares_cap=True), budget)
            yield result, _outcome(step, result, account)

    def close(self) -> None:
        """End the worker, and flush what the forks recorded."""
        self._runner.close()
        api.flush()

    def _do(self, job: Job, budget: ForkBudget | None = None) -> Result:
        if self._runner.is_closed:
            self._runner.close()
        doing = self._runner.do(job, budget, self._host)
        while True:
            try:
                wait([next(doing)], 0.25)
            except StopIteration as done:
                result: Result = done.value
                return result


def _outcome(step: int, result: Result, account: Account) -> ForkOutcome:
    live, stopped, run = result.live, None, None
    if live and live.refusal:
        stopped = f"the provider did not answer ({live.refusal.what})"
    elif result.divergence:
        stopped = f"{result.divergence.call}: {result.divergence.reason}"
    elif live is None:
        stopped = result.cause or "it did not get to the step"
    elif live.from_step < step:
        stopped = f"it left the recording early, at step {live.from_step}"
    elif not result.failed and result.fork_run_id:
        run = derive.trajectory(result.fork_run_id, list(map(codec.decode_event, live.events)))
    return ForkOutcome(
        step,
        None if stopped else not result.failed,
        stopped,
        account.was_refused or "would pass --max-cost" in (stopped or ""),
        bool(result.borrowed),
        result.cost_usd,
        run,
    )
