"""Runs jobs of the old and the new version side by side, each in a worker of its own."""

import threading
from dataclasses import dataclass, replace
from multiprocessing.connection import wait
from typing import Protocol

from runreel.producers.sdk.scope import NEEDS_A_REAL_CONNECTION
from runreel.references import Unloadable
from runreel.replayer.cohorts.engines import Engine
from runreel.replayer.cohorts.job_runner import JobRunner
from runreel.replayer.cohorts.jobs import Host, Job
from runreel.replayer.forks.fork_budget import ForkBudget
from runreel.replayer.forks.shared_cap import Cap
from runreel.replayer.git import Checkout
from runreel.replayer.plans import Fetch, Plan
from runreel.replayer.proofs.trials import VERSIONS, Version
from runreel.replayer.results import Result

POLL_SECONDS = 0.25


class Interrupted(Exception):
    """The proof is being stopped, so the job was given up."""


@dataclass(frozen=True)
class Finished:
    """A job's result, and the hash of the code that gave it."""

    result: Result
    code_hash: str | None


class Versions(Protocol):
    """Where both versions run: on this machine, or on Ray. Many threads may call `do` at once."""

    cores: int

    def do(
        self, version: Version, job: Job, cap: Cap, host: Host, stop: threading.Event
    ) -> Finished:
        """Block until the job is done. Raises Interrupted soon after `stop` is set."""

    def close(self) -> None:
        """End the workers. No job may be under way."""


class LocalVersions:
    """Keeps the idle workers of each version, and starts another whenever a job finds none."""

    def __init__(self, plan: Plan, fetch: Fetch, engine: Engine, cores: int) -> None:
        self.cores, self._fetch, self._engine = cores, fetch, engine
        self._checkout = Checkout(plan.revision) if plan.revision else None
        new = replace(plan, baseline=None)
        self._plans: dict[Version, Plan] = {"new": new}
        if plan.baseline:
            old = plan.for_baseline() if plan.revision else replace(new, agent=plan.baseline)
            self._plans["old"] = old
        self._idle: dict[Version, list[JobRunner]] = {version: [] for version in VERSIONS}

    def do(
        self, version: Version, job: Job, cap: Cap, host: Host, stop: threading.Event
    ) -> Finished:
        """Block until the job is done. Raises Interrupted soon after `stop` is set."""
        runner, prices = self._take(version), self._plans[version].settings.prices
        budget = ForkBudget(job.fork.max_cost, prices, shared=cap) if job.fork else None
        steps, is_fit = runner.do(replace(job, shares_cap=True), budget, host), False
        try:
            while not stop.is_set():
                wait([next(steps)], POLL_SECONDS)
            raise Interrupted
        except StopIteration as done:
            result: Result = done.value
            is_fit = not (runner.is_closed or result.reason == NEEDS_A_REAL_CONNECTION)
            return Finished(result, runner.code_hash)
        except Unloadable as error:
            raise Unloadable(f"in the baseline: {error}") if version == "old" else error from None
        finally:
            if self._engine.isolate or not is_fit:
                runner.close()
            self._idle[version].append(runner)

    def close(self) -> None:
        """End the workers, and delete the baseline's checkout."""
        for runner in (*self._idle["old"], *self._idle["new"]):
            runner.close()
        if self._checkout:
            self._checkout.close()

    def _take(self, version: Version) -> JobRunner:
        try:
            return self._idle[version].pop()
        except IndexError:
            checkout = self._checkout if version == "old" else None
            in_a_worker = self._engine.uses_workers or checkout is not None
            return JobRunner(
                self._plans[version], self._fetch, in_a_worker, checkout, is_alone=False
            )
