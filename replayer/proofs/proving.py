"""Conducts a proof from its first replay to its stored verdict."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace

from runreel.errors import RunreelError, needs_extra
from runreel.producers.sdk import api
from runreel.producers.sdk.wrapping import outcomes
from runreel.replayer.cohorts import workers
from runreel.replayer.cohorts.engines import Engine
from runreel.replayer.cohorts.jobs import Host
from runreel.replayer.cohorts.stored_cohorts import Cohort
from runreel.replayer.forks.borrowing import Lender
from runreel.replayer.forks.checks import PaidCheck
from runreel.replayer.forks.fork_plan import ForkPlan
from runreel.replayer.forks.shared_cap import SharedCap
from runreel.replayer.plans import Plan
from runreel.replayer.proofs import deciding, planning
from runreel.replayer.proofs.proof import Proof
from runreel.replayer.proofs.scheduler import Scheduler
from runreel.replayer.proofs.stored_proofs import Claim, StoredProof
from runreel.replayer.proofs.trials import Tally
from runreel.replayer.proofs.trying import Trying
from runreel.replayer.proofs.versions import LocalVersions, Versions
from runreel.warehouse.reader import Warehouse

TIMEOUT_SECONDS = 600.0
OnProgress = Callable[[int, int, int], None]
"""Hears the round, how many of its tasks are done, and how many it has."""


@dataclass(frozen=True)
class Request:
    """What is to be proved, on which runs, and within which limits."""

    cohort: Cohort
    plan: Plan
    """Its agent is the new version, and its baseline the old."""
    forks: ForkPlan
    """Its `max_cost` is for the whole proof, with what was spent before a resume."""
    engine: Engine
    paid_check: PaidCheck | None = None
    """It takes the place of the plan's check."""
    resume: str | None = None
    """Go on with the latest proof of the same claim whose id contains this."""

    def claim(self) -> Claim:
        """Say what the proof is about, in the words that are stored."""
        plan, forks = self.plan, self.forks
        return Claim(
            str(self.cohort),
            _name(plan.agent),
            _name(plan.baseline) or "",
            check_name(plan, self.paid_check),
            forks.times,
            sorted(forks.live_tools),
            sorted(plan.settings.allow),
            forks.max_calls,
        )


def prove(warehouse: Warehouse, request: Request, on_progress: OnProgress | None = None) -> Proof:
    """Try both versions until the proof is whole or the cap is reached, and give the verdict.

    Trials are stored every few seconds. They and the verdict are durable when it returns, and also
    when it raises, as at Ctrl-C.
    """
    if not request.plan.baseline:
        raise RunreelError("name the old version: --baseline module:function, or a git revision")
    if request.resume is None:
        stored = StoredProof.begin(warehouse, request.claim(), request.cohort)
    else:
        stored = StoredProof.resume(warehouse, request.claim(), request.resume)

    stopped: str | None = None

    def verdict() -> Proof:
        decided, caveats = deciding.decide(stored.design, stored.trials), _caveats(request, stored)
        return replace(decided, proof_id=stored.id, stopped=stopped, caveats=tuple(caveats))

    def progress(left: int) -> None:
        stored.store_trials(when_due=True)
        if on_progress:
            on_progress(tasks[0].round, len(tasks) - left, len(tasks))

    with ExitStack() as cleanup:
        cleanup.callback(api.flush)
        versions = cleanup.enter_context(closing(_versions(request, stored)))
        trying = _trying(request, stored, versions)
        trying.confirm_code()
        if request.resume is None:  # so that it can be resumed however this process ends
            stored.store_verdict(verdict())
        cleanup.callback(lambda: stored.store_verdict(verdict()))
        cleanup.callback(stored.store_trials)
        scheduler = cleanup.enter_context(
            closing(Scheduler(trying, request.engine.workers, progress))
        )
        while not stopped and (tasks := planning.next_tasks(Tally(stored.design, stored.trials))):
            stopped = scheduler.run(tasks)
    return verdict()


def check_name(plan: Plan, paid_check: PaidCheck | None) -> str | None:
    """Name the check for a stored result. None if it is the setting's, or there is none."""
    return str(paid_check) if paid_check else _name(plan.check)


def _versions(request: Request, stored: StoredProof) -> Versions:
    plan = replace(request.plan, checks=False) if request.paid_check else request.plan
    if not request.engine.ray:
        return LocalVersions(plan, stored.fetch, request.engine, workers.cores())
    with needs_extra("--engine ray"):
        from runreel.replayer.proofs.on_ray import RayVersions
    return RayVersions(plan, stored.fetch, request.engine)


def _trying(request: Request, stored: StoredProof, versions: Versions) -> Trying:
    return Trying(
        request.plan,
        replace(request.forks, returns_events=request.paid_check is not None),
        request.paid_check,
        stored.runs,
        versions,
        SharedCap(request.forks.max_cost, sum(trial.charged_usd for trial in stored.trials)),
        Host(Lender(stored.runs.values, stored.fetch).lend),
        stored.add,
        {trial.version: trial.code_hash for trial in stored.trials if trial.code_hash},
    )


def _caveats(request: Request, stored: StoredProof) -> Iterator[str]:
    settings = request.plan.settings
    has_check = any(map(request.plan.has_check, (None, *settings.services)))
    if not (has_check or request.paid_check):
        yield "There was no check, so only an error or a flag counted as a failure."
    if any(trial.seal == "python" for trial in stored.trials):
        yield "The code had only the Python guard, which cannot stop unknown native code."
    if settings.allow:
        yield f"The seal was open to: {', '.join(settings.allow)}."
    if request.forks.live_tools:
        yield f"These could really execute: {', '.join(request.forks.live_tools)}."


def _name(code: object) -> str | None:
    if callable(code):
        return f"{getattr(code, '__module__', '')}:{outcomes.name_of(code)}"
    return None if code is None else str(code)
