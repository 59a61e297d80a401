"""Chooses where a cohort's runs are replayed: here, in worker processes, or as forks."""

from collections.abc import Generator, Iterable
from contextlib import closing
from dataclasses import dataclass

from runreel.replayer import forks, workers
from runreel.replayer.fork_plan import ForkPlan
from runreel.replayer.plans import Fetch, Item, Plan
from runreel.replayer.results import Result


@dataclass(frozen=True)
class Engine:
    workers: int | None = None
    """One for each core by default. With 0 the runs are replayed in this process."""
    ray: bool = False
    fork: ForkPlan | None = None

    @property
    def isolated(self) -> bool:
        return self.ray or (self.workers != 0 and self.fork is None)


def replay(
    items: Iterable[Item], plan: Plan, fetch: Fetch, engine: Engine
) -> Generator[Result, None, None]:
    if not engine.isolated:
        plan.load()
    if engine.fork:
        yield from forks.fork_all(items, plan, engine.fork, fetch)
    elif engine.workers == 0:
        yield from (plan.replay(item, fetch) for item in items)
    else:
        size, replayed = engine.workers or workers.cores(), 0
        with closing(workers.Pool(plan, fetch, size)) as pool:
            for replayed, result in enumerate(pool.replay(items), 1):  # noqa: B007
                yield result
        if not replayed:  # a misspelt agent must not pass for want of runs
            plan.load()
