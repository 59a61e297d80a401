"""Replays runs, here or in workers, each beside its baseline, and controls their verdicts."""

from collections.abc import Generator, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from multiprocessing.connection import Connection, wait

from runreel.errors import RunreelError
from runreel.producers.sdk import api, process
from runreel.references import Unloadable
from runreel.replayer import verdicts
from runreel.replayer.cohorts import control, workers
from runreel.replayer.cohorts.jobs import Job
from runreel.replayer.forks import forking
from runreel.replayer.forks.fork_budget import Purse
from runreel.replayer.forks.fork_plan import ForkPlan
from runreel.replayer.git import Checkout
from runreel.replayer.plans import Fetch, Item, Plan
from runreel.replayer.results import Result

_WAIT_SECONDS = 0.25
_Doing = Generator[Connection, None, Result]


@dataclass(frozen=True)
class Engine:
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
        return self.ray or self.workers != 0

    @property
    def size(self) -> int:
        """Forks go one after another, so that one cap holds them all."""
        return 1 if self.fork or not self.uses_workers else self.workers or workers.cores()


def replay(
    items: Iterable[Item], plan: Plan, fetch: Fetch, engine: Engine
) -> Generator[Result, None, None]:
    """Results in the order that they finish. Those from workers are packed."""
    if not engine.uses_workers:
        plan.load()
    replayed = 0
    with closing(Pool(plan, fetch, engine)) as pool:
        for replayed, result in enumerate(pool.replay(items), 1):  # noqa: B007
            yield result
    if not replayed:  # a misspelt agent must not pass for want of runs
        plan.load()


class Pool:
    """Its workers start when they are first needed, and last until it is closed."""

    def __init__(self, plan: Plan, fetch: Fetch, engine: Engine) -> None:
        self._engine = engine
        self._checkout = Checkout(plan.revision) if plan.revision else None
        self._seats = [_Seat(plan, fetch, engine, self._checkout) for _ in range(engine.size)]

    def replay(self, items: Iterable[Item]) -> Iterator[Result]:
        """In the order that they finish."""
        remaining = iter(items)
        busy = [seat.results(remaining) for seat in self._seats]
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
        for seat in self._seats:
            seat.close()
        if self._checkout:
            self._checkout.close()
        if self._engine.fork:
            api.flush()


class _Seat:
    """Where one run at a time is replayed: the agent's process, and the baseline's.

    Two workers see the same runs in the same order and are replaced together, so that what their
    modules remember from earlier runs cannot pass for the effect of a change.
    """

    def __init__(self, plan: Plan, fetch: Fetch, engine: Engine, checkout: Checkout | None) -> None:
        self._plan, self._engine = plan, engine
        self._purse = Purse(engine.fork.max_cost, plan.settings.prices) if engine.fork else None
        self._new = _Place(plan, fetch, engine.uses_workers)
        self._old = None
        if plan.baseline is not None:
            in_a_worker = engine.uses_workers or checkout is not None
            self._old = _Place(plan.for_baseline(), fetch, in_a_worker, checkout)
        self._is_same = checkout.is_todays if checkout else plan.baseline == plan.agent is not None
        self._is_fresh = True

    def results(self, items: Iterator[Item]) -> Iterator[Connection | Result]:
        """Takes items as it becomes free. Between results it yields what to wait on."""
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
        """The result, and whether a worker hung or died."""
        old, baselines = self._old, []
        if old:
            try:
                baselines.append((yield from old.do(Job(item))))
            except Unloadable as error:
                raise Unloadable(f"in the baseline: {error}") from error
        job = Job(item, self._engine.fork, self._purse.spent if self._purse else 0.0)
        result = yield from self._new.do(job, self._purse)
        if old and not old.in_a_worker and control.needs_control(result):
            for _ in range(2):  # they share globals, so the old code must go on failing
                baselines.append((yield from old.do(Job(item))))
        self._is_fresh = False
        if self._engine.isolate or self._new.is_closed or (old and old.is_closed):
            self.close()
        is_lost = any(each.verdict in ("hung", "crashed") for each in (result, *baselines))
        return control.controlled(result, self._plan.changed, baselines, self._is_same), is_lost


class _Place:
    """This process, or a worker that is started again once it has been closed."""

    def __init__(
        self, plan: Plan, fetch: Fetch, in_a_worker: bool, checkout: Checkout | None = None
    ) -> None:
        self._plan = plan.portable() if in_a_worker else plan
        self._fetch, self._checkout, self.in_a_worker = fetch, checkout, in_a_worker
        self._worker: workers.Worker | None = None

    @property
    def is_closed(self) -> bool:
        return self._worker is not None and self._worker.is_closed

    def do(self, job: Job, purse: Purse | None = None) -> _Doing:
        if not self.in_a_worker:
            return self._do_here(job, purse)
        if self._worker is None:
            self._worker = workers.Worker(self._plan, self._fetch, self._checkout, bool(job.fork))
        result = yield from self._worker.do(job, purse)
        if result is None and self._checkout:
            raise RunreelError("the baseline has reached a breakpoint; set PYTHONBREAKPOINT=0")
        if result is None and job.fork and job.fork.live_tools:  # which must not execute twice
            raise RunreelError("the fork has reached a breakpoint; debug it with --workers 0")
        if result and self._differs_only_by_its_folder(result, job.item):
            return replace(result, verdict="reproduced")
        return result or self._plan.packed(self._do_here(job, purse))

    def close(self) -> None:
        if self._worker:
            self._worker.close()
        self._worker = None

    def _differs_only_by_its_folder(self, result: Result, item: Item) -> bool:
        """An error's message may hold a path, and the old code runs somewhere else."""
        if not (self._checkout and result.reason == f"it raised {result.error}"):
            return False
        recorded = self._plan.open(item, self._fetch)[0].error
        return verdicts.is_same_error(recorded, self._checkout.moved_back(str(result.error)))

    def _do_here(self, job: Job, purse: Purse | None) -> Result:
        if job.fork and purse:
            keep = process.outbox().put_packed
            return forking.fork_once(job.item, self._plan, job.fork, self._fetch, purse, keep)
        return self._plan.replay(job.item, self._fetch)
