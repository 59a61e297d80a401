"""Replays runs, here or in workers, each beside its baseline, and controls their verdicts."""

from collections.abc import Generator, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass
from multiprocessing.connection import Connection, wait

from runreel.errors import RunreelError
from runreel.producers.sdk import api
from runreel.producers.sdk.scope import NEEDS_A_REAL_CONNECTION
from runreel.references import Unloadable
from runreel.replayer.cohorts import control, workers
from runreel.replayer.cohorts.job_runner import JobRunner
from runreel.replayer.cohorts.jobs import Host, Job
from runreel.replayer.forks.borrowing import Lend
from runreel.replayer.forks.fork_budget import ForkBudget
from runreel.replayer.forks.fork_plan import ForkPlan
from runreel.replayer.forks.forking import MAY_BE_CHANCE
from runreel.replayer.git import Checkout
from runreel.replayer.plans import Fetch, Item, Plan
from runreel.replayer.results import Result

_WAIT_SECONDS = 0.25


@dataclass(frozen=True)
class Engine:
    """Where and how a cohort's runs are replayed: here, in workers or on Ray."""

    workers: int | None = None
    """One for each core by default. With 0 the runs are replayed in this process."""
    ray: bool = False
    fork: ForkPlan | None = None
    isolate: bool = False
    """Give each run a new process."""

    def __post_init__(self) -> None:
        if self.isolate and not self.uses_workers:
            raise RunreelError("--isolate needs worker processes, which --workers 0 rules out")

    @property
    def uses_workers(self) -> bool:
        """Whether the runs are replayed outside this process."""
        return self.ray or self.workers != 0

    @property
    def size(self) -> int:
        """How many runs go at once. Forks go one after another, so that one cap holds them all."""
        return 1 if self.fork or not self.uses_workers else self.workers or workers.cores()


def replay(
    items: Iterable[Item], plan: Plan, fetch: Fetch, engine: Engine, lend: Lend | None = None
) -> Generator[Result, None, None]:
    """Replay the items, yielding results as they finish. Those from workers are packed.

    `lend` answers the calls of forks that their own recordings lack.
    """
    replayed = 0
    with closing(Pool(plan, fetch, engine, lend)) as pool:
        for replayed, result in enumerate(pool.replay(items), 1):  # noqa: B007
            yield result
    if not replayed:  # a misspelt agent must not pass for want of runs
        plan.load()


class Pool:
    """Replays runs in parallel. Its workers start when first needed, and last until `close`."""

    def __init__(self, plan: Plan, fetch: Fetch, engine: Engine, lend: Lend | None = None) -> None:
        self._engine = engine
        self._checkout = Checkout(plan.revision) if plan.revision else None
        self._slots = [
            _ReplaySlot(plan, fetch, engine, self._checkout, lend) for _ in range(engine.size)
        ]

    def replay(self, items: Iterable[Item]) -> Iterator[Result]:
        """Replay the items, yielding controlled results in the order that they finish."""
        remaining = iter(items)
        busy = [slot.results(remaining) for slot in self._slots]
        while busy:
            waiting = []
            for each in list(busy):
                while isinstance(found := next(each, None), Result):
                    yield found
                if found is None:
                    busy.remove(each)
                else:
                    waiting.append(found)
            if waiting:
                wait(waiting, _WAIT_SECONDS)

    def close(self) -> None:
        """End the workers, delete the baseline's checkout, and flush what forks recorded."""
        for slot in self._slots:
            slot.close()
        if self._checkout:
            self._checkout.close()
        if self._engine.fork:
            api.flush()


class _ReplaySlot:
    """Where one run at a time is replayed: the agent's process, and the baseline's.

    Two workers see the same runs in the same order and are replaced together, so that what their
    modules remember from earlier runs cannot pass for the effect of a change.
    """

    def __init__(
        self, plan: Plan, fetch: Fetch, engine: Engine, checkout: Checkout | None, lend: Lend | None
    ) -> None:
        self._plan, self._engine, self._host = plan, engine, Host(lend)
        self._budget = (
            ForkBudget(engine.fork.max_cost, plan.settings.prices) if engine.fork else None
        )
        self._new = JobRunner(plan, fetch, engine.uses_workers)
        self._old = None
        if plan.baseline is not None:
            in_a_worker = engine.uses_workers or checkout is not None
            self._old = JobRunner(plan.for_baseline(), fetch, in_a_worker, checkout)
        self._is_same = checkout.is_todays if checkout else plan.baseline == plan.agent is not None
        self._is_fresh = True

    def results(self, items: Iterator[Item]) -> Iterator[Connection | Result]:
        """Replay items as it becomes free. Between results it yields what to wait on."""
        fork = self._engine.fork
        for item in items:
            for _ in range(fork.times if fork else 1):
                was_fresh = self._is_fresh
                result, is_lost = yield from self._controlled(item)
                if is_lost and not (was_fresh or fork):  # an earlier run may be to blame
                    result, _ = yield from self._controlled(item)
                yield result
                if result.fork_run_id is None:  # nothing was live, so it would be the same again
                    break

    def close(self) -> None:
        self._is_fresh = True
        for place in filter(None, (self._new, self._old)):
            place.close()

    def _controlled(self, item: Item) -> Generator[Connection, None, tuple[Result, bool]]:
        """Replay a run beside its baseline. Also says whether a worker hung or died."""
        old, baselines = self._old, []
        if old:
            try:
                baselines.append((yield from old.do(Job(item))))
            except Unloadable as error:
                raise Unloadable(f"in the baseline: {error}") from error
        job = Job(item, self._engine.fork, self._budget.spent if self._budget else 0.0)
        result = yield from self._new.do(job, self._budget, self._host)
        if result.cause == MAY_BE_CHANCE and not self._new.is_closed:
            result = control.confirmed(result, (yield from self._new.do(Job(item))))
        if old and not old.in_a_worker and control.needs_control(result):
            for _ in range(2):  # they share globals, so the old code must go on failing
                baselines.append((yield from old.do(Job(item))))
        self._is_fresh = False
        is_lost = any(
            each.verdict in ("hung", "crashed") or each.reason == NEEDS_A_REAL_CONNECTION
            for each in (result, *baselines)
        )
        if self._engine.isolate or is_lost or self._new.is_closed or (old and old.is_closed):
            self.close()
        return control.controlled(result, self._plan.changed, baselines, self._is_same), is_lost
