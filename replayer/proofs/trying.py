"""Does one task of a proof, and turns what the agent and the check did into trials."""

import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from runreel.errors import RunreelError
from runreel.replayer import verdicts
from runreel.replayer.cohorts.jobs import Host, Job
from runreel.replayer.forks.checks import PaidCheck
from runreel.replayer.forks.fork_plan import ForkPlan
from runreel.replayer.forks.shared_cap import Account, Cap, SharedCap
from runreel.replayer.plans import Plan
from runreel.replayer.proofs.trials import VERSIONS, Outcome, Task, Trial, Version
from runreel.replayer.proofs.versions import Versions
from runreel.replayer.results import Refusal, Result
from runreel.schemas import values
from runreel.schemas.trajectory import Trajectory
from runreel.stream import derive
from runreel.stream.trajectories.signatures import masked
from runreel.warehouse.packed import Packed

_NEEDS_A_CHECK = "it failed by a label or a rule that is not set here, so it needs --check"
_NO_END = ("diverged", "unreplayable", "hung", "crashed")
_CAP, _INTERRUPTED = "the cap", "an interruption"


class Attempt(NamedTuple):
    """How a task went, as far as the pace of the others depends on it."""

    is_done: bool
    seconds: float = 0.0
    rate_limit: Refusal | None = None
    """What cut it off. None if it is done, or if the cap did."""


@dataclass
class Trying:
    """Does a proof's tasks. Many threads may call it at once."""

    plan: Plan
    forks: ForkPlan
    paid_check: PaidCheck | None
    runs: Mapping[str, Packed]
    versions: Versions
    cap: Cap
    host: Host
    record: Callable[[Trial], None]
    """Hears of every trial, also of one that an exception cuts off, since that has cost money."""
    code_hashes: dict[Version, str]
    """The code of each version that has been tried, which must not change."""
    stop: threading.Event = field(default_factory=threading.Event)
    on_result: Callable[[Trial, Result | None], None] | None = None
    """Hears of each trial too, with the result of its job if that got to one."""

    def do(self, task: Task) -> Attempt:
        """Block until the task is done or cut off. Raises RunreelError if the code has changed."""
        run = self.runs[task.run_id].opened()
        return self._fork(task, run) if task.from_step else self._replay(task, run)

    def confirm_code(self) -> None:
        """Raises RunreelError unless both versions are what the earlier trials were made with."""
        for version in list(self.code_hashes):
            self._job(version, Job(next(iter(self.runs.values()))))

    def _replay(self, task: Task, run: Trajectory) -> Attempt:
        blank = {v: Trial(task.run_id, task.round, v, task.number, "cut off") for v in VERSIONS}
        reason, results = self._obstacle(run), {}
        if not reason:
            results = {v: self._job(v, Job(self.runs[run.run_id])) for v in VERSIONS}
            if all(result.verdict == "unreplayable" for result in results.values()):
                reason = results["old"].cause
        if reason:
            for trial in blank.values():
                self.record(replace(trial, outcome="left out", reason=reason))
            return Attempt(True)

        steps = {v: self._fork_step(v, run) for v, r in results.items() if r.verdict == "diverged"}
        is_same = all(result.verdict == "reproduced" for result in results.values())
        if not self.plan.revision:  # a wrapper may change what the recorded function returns
            is_same = is_same and results["old"].accepted == results["new"].accepted
        accounts = {version: Account(self.cap) for version in VERSIONS}
        outcomes: dict[Version, tuple[Outcome, str | None]] = {}
        try:
            for version, result in results.items():
                if steps.get(version):
                    outcomes[version] = "diverged", result.reason
                elif is_same or (any(steps.values()) and result.verdict not in _NO_END):
                    # Nothing that a check might say would change the comparison.
                    has_failed = results["new" if is_same else version].failed
                    outcomes[version] = "failed" if has_failed else "good", None
                else:
                    outcomes[version] = self._outcome(version, run, result, accounts[version])
        finally:
            is_refused = any(account.was_refused for account in accounts.values())
            if is_refused or len(outcomes) < len(VERSIONS):
                outcomes = dict.fromkeys(
                    VERSIONS, ("cut off", _CAP if is_refused else _INTERRUPTED)
                )
            for version, (outcome, why) in outcomes.items():
                trial = replace(
                    blank[version], outcome=outcome, reason=why, from_step=steps.get(version)
                )
                self._record(trial, results[version], accounts[version])
        return Attempt(not is_refused)

    def _obstacle(self, run: Trajectory) -> str | None:
        """Say why a run can show nothing, whichever the version."""
        if run.unreplayable:
            return masked(run.unreplayable)
        is_beyond_rules = run.labelled_bad or verdicts.beyond_local_rules(run, self.plan.settings)
        return _NEEDS_A_CHECK if is_beyond_rules and not self._has_check(run) else None

    def _has_check(self, run: Trajectory) -> bool:
        return bool(self.paid_check) or self.plan.has_check(run.service)

    def _fork_step(self, version: Version, run: Trajectory) -> int | None:
        """Find where a fork goes live, from one that may make no live call and is not kept.

        A replay's divergence does not say: it may lie inside a nested agent, or be a timeout.
        """
        job = Job(self.runs[run.run_id], ForkPlan())
        live = self._job(version, job, host=Host(keep=lambda _: None)).live
        return live.from_step if live else None

    def _fork(self, task: Task, run: Trajectory) -> Attempt:
        # A version that has no steps left to change replays the run, and goes on if it asks more.
        has_step = any(
            s.number >= (task.from_step or 0) and s.event.parent_seq is None for s in run.steps
        )
        wanted = replace(self.forks, from_step=task.from_step if has_step else None)
        account, result, limit = Account(self.cap), None, None
        outcome: tuple[Outcome, str | None] = "cut off", _INTERRUPTED
        try:
            result = self._job(task.version, Job(self.runs[run.run_id], wanted), account)
            refusal = result.live.refusal if result.live else None
            if refusal and refusal.is_rate_limit:
                limit, outcome = refusal, ("cut off", f"a rate limit ({refusal.what})")
            elif not account.was_refused:
                outcome = self._outcome(task.version, run, result, account)
        finally:
            outcome = ("cut off", _CAP) if account.was_refused else outcome
            trial = Trial(*task[:4], outcome[0], task.from_step, outcome[1])
            self._record(trial, result, account)
        return Attempt(outcome[0] != "cut off", result.duration_ms / 1000, limit)

    def _outcome(
        self, version: Version, run: Trajectory, result: Result, account: Account
    ) -> tuple[Outcome, str | None]:
        """Judge both versions by one measure: this process's rules, and then the check.

        The recording's own label and the wording of its output do not count.
        """
        if result.live and result.live.refusal:
            return "undecided", f"the model's provider did not answer ({result.live.refusal.what})"
        if result.verdict in _NO_END:
            return "undecided", result.reason
        not_set_here = verdicts.beyond_local_rules(run, self.plan.settings)
        is_recorded = result.verdict == "reproduced" and not result.live
        if flags := [rule for rule in result.flags if not (is_recorded and rule in not_set_here)]:
            return "failed", result.error or f"it was flagged: {', '.join(flags)}"
        if not self._has_check(run):
            if result.verdict == "changed" and run.failed and not result.live:
                return "undecided", "it skips steps that led to the failure, so it needs --check"
            return "good", None
        if result.error:
            return "failed", result.error
        good, reason = self._check(version, run, result, account)
        if good is None:
            return "undecided", reason or "the check gave no answer"
        return ("good", reason) if good else ("failed", reason or verdicts.REJECTED)

    def _check(
        self, version: Version, run: Trajectory, result: Result, account: Account
    ) -> tuple[bool | None, str | None]:
        if self.paid_check:
            answer = self.paid_check.answer(_as_played(run, result), account)
            return answer.good, answer.reason
        if version == "old" and self.plan.revision:  # whose own check is another, if it has one
            checked = self._job("new", Job(self.runs[run.run_id], outcome=result.output))
            return checked.accepted, checked.reason
        return result.accepted, None

    def _job(
        self, version: Version, job: Job, cap: Cap | None = None, host: Host | None = None
    ) -> Result:
        """Without a cap the job may make no model call."""
        job = replace(job, needs_stores=bool(self.forks.live_tools))
        done = self.versions.do(version, job, cap or SharedCap(-1), host or self.host, self.stop)
        if (
            done.code_hash
            and self.code_hashes.setdefault(version, done.code_hash) != done.code_hash
        ):
            raise RunreelError(
                f"the {version} version's code has changed since the proof began; begin a new one"
            )
        return done.result

    def _record(self, trial: Trial, result: Result | None, account: Account) -> None:
        account.close()
        cost = account.charged if account.is_exact else None
        trial = replace(trial, cost_usd=cost, charged_usd=account.charged)
        if result:
            trial = replace(
                trial,
                fork_run_id=result.fork_run_id,
                borrowed=result.borrowed,
                seal=result.seal,
                code_hash=self.code_hashes.get(trial.version),
                duration_ms=result.duration_ms,
            )
        self.record(trial)
        if self.on_result:
            self.on_result(trial, result)


def _as_played(run: Trajectory, result: Result) -> Trajectory:
    """A fork's own run, or else the recording with the steps and the output of its replay."""
    if result.live and result.live.events:
        return Packed(result.fork_run_id or "", list(result.live.events), [], None).opened()
    steps = [
        replace(step.event, request=step.request, delta=None)
        for step in run.steps
        if step.number not in result.unused
    ]
    assert run.started and run.ended
    ended = replace(
        run.ended, output=values.encode(result.output_text).data, error=None, step_counts={}
    )
    return derive.trajectory(run.run_id, [run.started, *steps, ended])
