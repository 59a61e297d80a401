"""Keeps the forks of one run, asks the search for more, and puts its decision into words. Pure."""

import shlex
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

from runreel.replayer.causes import search
from runreel.replayer.causes.explanations import Explanation, Limit, TriedStep
from runreel.replayer.forks.fork_plan import ForkPlan
from runreel.schemas.capture_kinds import is_background, is_read
from runreel.schemas.reuse import REUSABLE
from runreel.schemas.trajectory import RecordedStep, Trajectory

MAX_FORKS = 60
_UNDECIDED_IN_A_ROW = 12
_NAMED_CALLS = 3


@dataclass(frozen=True)
class ForkOutcome:
    """How one fork ended.

    Attributes:
        from_step: The number of the step that it was made from.
        succeeded: Whether it ended well. None if it stopped before it had an outcome.
        stopped: Why it has no outcome, in words that are equal for like causes.
        is_capped: Whether it was the cap on spending that stopped it.
        has_borrowed: Whether it took an answer from another run.
        cost_usd: What it spent. None if that is unknown.
        run: The fork as it is stored. It is needed only of one that succeeded.
    """

    from_step: int
    succeeded: bool | None
    stopped: str | None = None
    is_capped: bool = False
    has_borrowed: bool = False
    cost_usd: float | None = None
    run: Trajectory | None = None


class Inquiry:
    """The search for the step at fault in one run. Not thread-safe.

    The caller makes the forks that `next_steps` names and gives each to `add`, until none is named.
    """

    def __init__(self, run: Trajectory, wanted: ForkPlan, max_forks: int = MAX_FORKS) -> None:
        self._run, self._wanted, self._max_forks = run, wanted, max_forks
        self._steps = [step for step in _own_steps(run) if self._is_made_anew(step)]
        self._forks: list[ForkOutcome] = []

    def next_steps(self) -> list[int]:
        """Give the step for each fork of the next round. Empty once the search is over."""
        if not self._steps or self._limit():
            return []
        places = search.weigh(self._tallies()).next_places
        return [self._steps[place].number for place in places[: self._max_forks - len(self._forks)]]

    def add(self, fork: ForkOutcome) -> None:
        """Count a fork that has ended."""
        self._forks.append(fork)

    def explanation(self) -> Explanation:
        """Say what the forks so far show, taking it that no more will be made."""
        if not self._steps:
            return self._no_step("The run has no model call that a fork could make again.")
        tallies = self._tallies()
        decision = search.weigh(tallies, is_final=True)
        if decision.kind == "nowhere":
            failed = sum(tally.failed for tally in tallies)
            found = self._no_step(
                f"All {failed} forks that ran to their end failed, {tallies[0].failed} of them "
                "from the start, so asking the model again does not help."
            )
        elif decision.kind == "place" and decision.place is not None:
            found = self._at_fault(decision.place, tallies)
        else:
            found = self._unsure(decision.place)
        costs = [fork.cost_usd for fork in self._forks if fork.cost_usd is not None]
        return replace(
            found,
            tried=tuple(_tried(*pair) for pair in zip(self._steps, tallies, strict=True) if pair[1].forks),
            forks=len(self._forks),
            cost_usd=sum(costs) if len(costs) == len(self._forks) else None,
            borrowed=sum(fork.has_borrowed for fork in self._forks),
            undecided=dict(Counter(f.stopped for f in self._forks if f.stopped).most_common()),
        )

    def _is_made_anew(self, step: RecordedStep) -> bool:
        """Whether a fork from this step can differ from one from the next."""
        if step.kind == "model":
            return not step.reading.embedding
        return _is_nested(step) or self._wanted.permits(step.name)

    def _tallies(self) -> list[search.Tally]:
        counts = Counter((fork.from_step, fork.succeeded) for fork in self._forks)
        return [
            search.Tally(*(counts[step.number, outcome] for outcome in (True, False, None)))
            for step in self._steps
        ]

    def _limit(self) -> Limit | None:
        if any(fork.is_capped for fork in self._forks):
            return "max_cost"
        latest = self._forks[-_UNDECIDED_IN_A_ROW:]
        if sum(fork.succeeded is None for fork in latest) == _UNDECIDED_IN_A_ROW:
            return "undecided"
        return "max_forks" if len(self._forks) >= self._max_forks else None

    def _at_fault(self, place: int, tallies: Sequence[search.Tally]) -> Explanation:
        step, recorded = self._steps[place], _answer(self._steps[place])
        after = "nothing after it can be made anew"
        if self._steps[place + 1 :]:
            later = self._steps[place + 1].number
            after = f"from step {later}, {_score(tallies[place + 1])} did"
        reason = (
            f"The failure was settled at step {step.number} ({_call(step)}): "
            f"{_score(tallies[place])} forks from it succeeded, and {after}."
        )
        good = [f.run for f in self._forks if f.succeeded and f.run and f.from_step == step.number]
        answers = [(run.run_id, _answer(_counterpart(step, self._run, run))) for run in good]
        fork_id, answer = min(
            answers, key=lambda pair: (pair[1] is None, pair[1] == recorded), default=(None, None)
        )
        if answer is not None and answer == recorded:
            reason += (
                " Yet it had the same answer in each of them, so look at what else changes "
                "there: a random number, the clock, or a check that varies."
            )
        elif _is_nested(step):
            reason += f" It is a nested agent, whose run is {step.event.attributes['child_run_id']}."
        is_world = step.reading.error is not None if step.kind == "model" else not _is_nested(step)
        if is_world:
            reason += " The cause is in the world: that call has another answer today."
        return Explanation(
            self._run.run_id,
            step.number,
            "world" if is_world else "model",
            reason,
            recorded_answer=recorded,
            successful_answer=answer,
            successful_fork_id=fork_id,
        )

    def _no_step(self, evidence: str) -> Explanation:
        reason = (
            f"The failure is in the code or the world, and not in one answer of the model. "
            f"{evidence} Look at the code, its prompts and the input"
        )
        kept = [s for s in _own_steps(self._run) if s.kind != "model" and not self._is_made_anew(s)]
        kept.sort(key=lambda step: (step.reading.error is None, is_background(step.event)))
        if kept:
            named = ", ".join(f"{step.number} ({_call(step)})" for step in kept[:_NAMED_CALLS])
            more = f" and {len(kept) - _NAMED_CALLS} more" if kept[_NAMED_CALLS:] else ""
            reason += (
                f", and at the recorded answers that forks keep: step {named}{more}. If it is "
                f"safe to execute, --live-tool {shlex.quote(kept[0].name)} tries today's answer"
            )
        return Explanation(self._run.run_id, None, "code or world", f"{reason}.")

    def _unsure(self, place: int | None) -> Explanation:
        limit = self._limit() or "max_forks"
        undecided = sum(fork.succeeded is None for fork in self._forks)
        reason = {
            "max_cost": f"the budget did not suffice (--max-cost {self._wanted.max_cost:g})",
            "max_forks": f"the budget did not suffice (--max-forks {self._max_forks}) for so weak "
            "an effect, or no single step is at fault",
            "undecided": f"{undecided} of {len(self._forks)} forks stopped before their end",
        }[limit]
        guess = None if place is None else self._steps[place].number
        hint = "No fork has succeeded." if guess is None else f"The best guess is step {guess}."
        return Explanation(
            self._run.run_id, None, "unsure", f"Unsure: {reason}. {hint}", guess, limit
        )


def _own_steps(run: Trajectory) -> list[RecordedStep]:
    """The calls that the run's code makes again in a replay, and so none from inside a tool."""
    return [
        step
        for step in run.steps
        if step.event.parent_seq is None
        and not (is_read(step.event) or REUSABLE in step.event.attributes)
    ]


def _counterpart(step: RecordedStep, run: Trajectory, fork: Trajectory) -> RecordedStep | None:
    """Find a step in a fork from it. Its number may differ, as the fork lacks tools' inner steps."""
    recorded, forked = (
        [s for s in _own_steps(each) if (s.kind, s.event.lane) == (step.kind, step.event.lane)]
        for each in (run, fork)
    )
    pairs = zip(recorded, forked, strict=False)
    return next((new for old, new in pairs if old.number == step.number), None)


def _is_nested(step: RecordedStep) -> bool:
    return "child_run_id" in step.event.attributes


def _answer(step: RecordedStep | None) -> str | None:
    return step.reading.error or step.reading.output if step else None


def _call(step: RecordedStep) -> str:
    return f"{step.kind} {step.name}"


def _score(tally: search.Tally) -> str:
    return f"{tally.succeeded} of {tally.decided}"


def _tried(step: RecordedStep, tally: search.Tally) -> TriedStep:
    rate = tally.succeeded / tally.decided if tally.decided else None
    return TriedStep(step.number, _call(step), tally.succeeded, tally.failed, tally.undecided, rate)
