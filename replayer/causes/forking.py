"""Makes the replay and the forks that an inquiry asks for, as one version of a proof."""

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import count

from runreel.producers.sdk import api
from runreel.replayer.causes.inquiry import MAX_FORKS, ForkOutcome
from runreel.replayer.cohorts import workers
from runreel.replayer.cohorts.engines import Engine
from runreel.replayer.cohorts.jobs import Host, Job
from runreel.replayer.forks.borrowing import Lender
from runreel.replayer.forks.checks import Answer, PaidCheck
from runreel.replayer.forks.fork_plan import ForkPlan
from runreel.replayer.forks.shared_cap import Account, SharedCap
from runreel.replayer.plans import Plan
from runreel.replayer.proofs.scheduler import Scheduler
from runreel.replayer.proofs.trials import FIRST, VERSIONS, Task, Trial
from runreel.replayer.proofs.trying import Trying
from runreel.replayer.proofs.versions import LocalVersions
from runreel.replayer.results import Result
from runreel.schemas.trajectory import Trajectory
from runreel.warehouse.packed import Packed
from runreel.warehouse.reader import Warehouse

_LENDERS = 500
_NEAREST = f"""
    SELECT other.run_id FROM runs AS other, runs AS own
    WHERE own.run_id = ? AND other.forked_from IS NULL
      AND [other.service, other.agent] IS NOT DISTINCT FROM [own.service, own.agent]
    ORDER BY abs(epoch(other.started_at - own.started_at)) LIMIT {_LENDERS}
"""


@dataclass(frozen=True)
class Request:
    """The run to explain, its code, and the limits of the search."""

    run: Trajectory
    plan: Plan
    forks: ForkPlan
    """Its `max_cost` is for all forks and checks together."""
    engine: Engine
    max_forks: int = MAX_FORKS
    paid_check: PaidCheck | None = None
    """It takes the place of the plan's check."""


class Forks:
    """Replays and forks one stored run under one cap. Its workers last until `close`.

    `on_fork` hears of each fork as it ends, in any thread, and also of one that is cut off.
    `on_wait` is called in this thread several times a second.
    """

    def __init__(
        self,
        warehouse: Warehouse,
        request: Request,
        on_fork: Callable[[ForkOutcome], None],
        on_wait: Callable[[], None],
    ) -> None:
        self._warehouse, self._request, self._lock = warehouse, request, threading.Lock()
        self._item, self._numbers = warehouse.fetch(request.run.run_id), count(1)
        plan = replace(request.plan, checks=False) if request.paid_check else request.plan
        self._versions = LocalVersions(plan, self._fetch, request.engine, workers.cores())
        self._trying = Trying(
            request.plan,
            replace(request.forks, returns_events=True),
            request.paid_check,
            {self._item.run_id: self._item},
            self._versions,
            SharedCap(request.forks.max_cost),
            Host(Lender(self._nearest, self._fetch).lend),
            record=lambda trial: None,
            code_hashes={},
            on_result=lambda trial, result: on_fork(_outcome(trial, result)),
        )
        # A scheduler gives each version half of its workers, and only one is tried here.
        width = request.engine.workers and request.engine.workers * len(VERSIONS)
        self._scheduler = Scheduler(self._trying, width, lambda left: on_wait())

    def replay(self) -> Result:
        """Replay the run exactly, at no cost."""
        job, trying = (
            Job(self._item, needs_stores=bool(self._request.forks.live_tools)),
            self._trying,
        )
        return self._versions.do("new", job, SharedCap(-1), trying.host, trying.stop).result

    def judge_recording(self, check: PaidCheck) -> tuple[Answer, Account]:
        """Put the recorded run to a paid check, and give its answer and what that took."""
        account = Account(self._trying.cap)
        try:
            return check.answer(self._request.run, account), account
        finally:
            account.close()

    def round(self, steps: Sequence[int]) -> str | None:
        """Fork once from each step, side by side. Returns why it gave up, or None if it did not."""
        tasks = [Task(self._item.run_id, FIRST, "new", next(self._numbers), s) for s in steps]
        return self._scheduler.run(tasks)

    def close(self) -> None:
        """Cut off the forks in flight, end the workers, and flush what was recorded."""
        self._scheduler.close()
        self._versions.close()
        api.flush()

    def _fetch(self, run_id: str) -> Packed:
        with self._lock:
            return self._warehouse.fetch(run_id)

    def _nearest(self) -> list[Packed]:
        """The runs of the same agent that are closest in time, whose answers forks may borrow."""
        with self._lock:
            rows = self._warehouse.rows(_NEAREST, [self._item.run_id])
            return list(self._warehouse.packed(row["run_id"] for row in rows))


def _outcome(trial: Trial, result: Result | None) -> ForkOutcome:
    assert trial.from_step
    live, outcome, reason, run = result and result.live, trial.outcome, trial.reason, None
    if outcome in ("good", "failed") and not (live and live.from_step >= trial.from_step):
        outcome, reason = "undecided", "it left the recording before the step, or never did"
    elif outcome == "undecided" and result and result.divergence and not (live and live.refusal):
        reason = f"{result.divergence.call}: {result.divergence.reason}"
    elif outcome == "good" and live and trial.fork_run_id:
        run = Packed(trial.fork_run_id, list(live.events), [], None).opened()
    return ForkOutcome(
        trial.from_step,
        {"good": True, "failed": False}.get(outcome),
        reason if outcome == "undecided" else None,
        outcome == "cut off",
        tuple(trial.borrowed),
        trial.cost_usd,
        trial.fork_run_id,
        run,
    )
