"""Runs forks, stores them, and judges each against the run that it came from."""

from collections.abc import Callable
from dataclasses import replace

from runreel.producers import ids
from runreel.producers.delivery.backlog import PackedEvents
from runreel.producers.origins import code
from runreel.replayer import runner, verdicts
from runreel.replayer.forks.borrowing import Lend
from runreel.replayer.forks.fork_budget import ForkBudget
from runreel.replayer.forks.fork_log import readable
from runreel.replayer.forks.fork_plan import ForkPlan
from runreel.replayer.forks.fork_player import Fork, SharedForkState
from runreel.replayer.plans import Fetch, Item, Plan
from runreel.replayer.results import LivePart, Result
from runreel.schemas import codec, values
from runreel.schemas.events import Event
from runreel.schemas.trajectory import Trajectory
from runreel.settings import Settings
from runreel.stream import derive
from runreel.stream.trajectories.signatures import signature

MAY_BE_CHANCE = "it did not fail this time, but the model was asked again, which is often enough"


def fork_once(
    item: Item,
    plan: Plan,
    wanted: ForkPlan,
    fetch: Fetch,
    budget: ForkBudget,
    keep: Callable[[PackedEvents], None],
    lend: Lend | None = None,
) -> Result:
    """Run one try of a fork, give its messages to `keep`, and judge it against the recording.

    `lend` gives other runs' answers. The verdict has yet to pass `cohorts.control`.
    """
    run, load = plan.open(item, fetch)
    if reason := run.unreplayable or wanted.obstacle(run):
        return runner.unreplayable(run, reason)
    agent, check = plan.code_for(run)
    shared, spent, guesses = SharedForkState(budget, lend=lend), budget.spent, budget.guesses
    fork = Fork(run, plan.settings, load, code.entry_of(agent), wanted, shared)
    played = runner.play(fork, agent, plan.settings)
    fork.end(None, None, "finished")  # if the code never got to end its run
    playback = fork.playback()
    if playback.inexact or not (shared.shift_us is not None or wanted.results):
        return plan.with_agent(run, runner.conclude(fork, played, check))

    shift_us = ids.now_us() - fork.clock.now_us if shared.shift_us is None else shared.shift_us
    fork_run_id = None
    stored: list[Event] = []
    if shared.calls or not playback.divergence:
        fork_run_id = fork.log.recording.run_id
        for log in shared.logs:
            messages, redacted = log.packed(shift_us)
            keep(messages)
            stored = redacted if log is fork.log and wanted.returns_events else stored
    live = LivePart(
        shared.from_step or min(wanted.results),
        bool(shared.model_calls and shared.unplayed),
        shared.refusals.first(),
        tuple(map(codec.encode_event, stored)),
    )
    events = [readable(event, plan.settings) for event in fork.log.events(shift_us)]
    new = verdicts.flagged(derive.trajectory(fork.log.recording.run_id, events), plan.settings)
    result = runner.conclude(
        fork,
        played,
        check,
        lambda accepted: _judge(run, new, playback, live, accepted, plan.settings),
    )
    if result.changes is not None and (wanted.from_step or wanted.model or wanted.results):
        result = replace(result, changes=(*result.changes, "the fork's options"))
    cost = budget.spent - spent if budget.guesses == guesses else None
    result = replace(
        result,
        unused=(),
        fork_run_id=fork_run_id,
        cost_usd=cost,
        borrowed=(*dict.fromkeys(shared.borrowed), *result.borrowed),
        flags=verdicts.failing_rules(new),
        live=live,
        alignment=None if fork_run_id else result.alignment,
    )
    return plan.with_agent(run, result)


def _judge(
    run: Trajectory,
    new: Trajectory,
    playback: verdicts.Playback,
    live: LivePart,
    accepted: bool | None,
    settings: Settings,
) -> verdicts.Judgement:
    if stop := playback.divergence:
        return verdicts.Judgement("diverged", False, stop.reason, verdicts.cause_of(stop))
    if new.failures or accepted is False:
        reason = new.failures[0].evidence if new.failures else verdicts.REJECTED
        cause = signature(new) or verdicts.REJECTED
        if not run.failed:
            return verdicts.Judgement("regressed", True, reason, cause)
        same = cause == signature(run) or not (new.failures or run.failures)
        return verdicts.Judgement("reproduced" if same else "changed", True, reason, cause)
    if not run.failed:
        old, now = (
            values.canonical(each.output or b"null") for each in (run.ended, playback.ended) if each
        )
        if old == now:
            return verdicts.Judgement("reproduced", False)
        if accepted:
            reason = "its output differs, and passes the check"
            return verdicts.Judgement("reproduced", False, reason, reason)
        return verdicts.Judgement("changed", False, "its output differs", "its output differs")
    if (run.labelled_bad or verdicts.beyond_local_rules(run, settings)) and not accepted:
        reason = "only a check can say whether it still fails"
        return verdicts.Judgement("changed", True, reason, reason)
    if live.resampled:
        return verdicts.Judgement("changed", False, MAY_BE_CHANCE, MAY_BE_CHANCE)
    return verdicts.Judgement("fixed", False, None, signature(run))
