"""Keeps the forks of one run, asks the search for more, and puts its decision into words. Pure."""

import math
import shlex
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

from runreel.replayer.causes import answers, search
from runreel.replayer.causes.explanations import Explanation, Limit, TriedStep
from runreel.replayer.forks.fork_plan import ForkPlan
from runreel.schemas.capture_kinds import is_background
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
        is_cut_off: Whether a rate limit, the cap or an interruption ended it. It does not count.
        borrowed: The answers that it took from other runs.
        cost_usd: What it spent. None if that is unknown.
        fork_run_id: The run that it is stored as. None if it never went live.
        run: The fork as it is stored. It is needed only of one that succeeded.
    """

    from_step: int
    succeeded: bool | None
    stopped: str | None = None
    is_cut_off: bool = False
    borrowed: Sequence[str] = ()
    cost_usd: float | None = None
    fork_run_id: str | None = None
    run: Trajectory | None = None


class Inquiry:
    """The search for the step at fault in one run. Only `add` may be called from many threads.

    The caller makes the forks that `next_steps` names and gives each to `add`, until none is named.
    """

    def __init__(self, run: Trajectory, wanted: ForkPlan, max_forks: int = MAX_FORKS) -> None:
        self._run, self._wanted, self._max_forks = run, wanted, max_forks
        self._steps = [step for step in answers.own_steps(run) if self._is_made_anew(step)]
        self._stopped_by: Limit | None = None
        self._other_costs: list[float | None] = []
        self.forks: list[ForkOutcome] = []
        """Every fork that has ended, those that were cut off too."""

    @property
    def counted(self) -> list[ForkOutcome]:
        """The forks that were not cut off."""
        return [fork for fork in self.forks if not fork.is_cut_off]

    def next_steps(self) -> list[int]:
        """Give the step for each fork of the next round. Empty once the search is over."""
        if not self._steps or self._limit():
            return []
        places = search.weigh(self._tallies()).next_places
        return [
            self._steps[place].number for place in places[: self._max_forks - len(self.counted)]
        ]

    def add(self, fork: ForkOutcome) -> None:
        """Count a fork that has ended."""
        self.forks.append(fork)

    def charge(self, cost_usd: float | None) -> None:
        """Count a cost that is no fork's. None is an unknown one."""
        self._other_costs.append(cost_usd)

    def stop(self, limit: Limit) -> None:
        """End the search, for a cause that the forks' outcomes do not show."""
        self._stopped_by = limit

    def explanation(self) -> Explanation:
        """Say what the forks so far show, taking it that no more will be made."""
        if not self._steps:
            found = self._no_step("The run has no model call that a fork could make again.")
            return replace(found, cost_usd=self._cost())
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
        return replace(
            found,
            tried=tuple(
                _tried(*pair) for pair in zip(self._steps, tallies, strict=True) if pair[1].forks
            ),
            forks=len(self.counted),
            cost_usd=self._cost(),
            borrowing_forks=sum(bool(fork.borrowed) for fork in self.counted),
            cut_off=len(self.forks) - len(self.counted),
            undecided=dict(Counter(f.stopped for f in self.counted if f.stopped).most_common()),
        )

    def _cost(self) -> float | None:
        costs = [*self._other_costs, *(fork.cost_usd for fork in self.forks)]
        return None if None in costs else math.fsum(filter(None, costs))

    def _is_made_anew(self, step: RecordedStep) -> bool:
        """Whether a fork from this step can differ from one from the next."""
        if step.kind == "model":
            return not step.reading.embedding
        return _is_nested(step) or self._wanted.permits(step.name)

    def _tallies(self) -> list[search.Tally]:
        counts = Counter((fork.from_step, fork.succeeded) for fork in self.counted)
        return [
            search.Tally(*(counts[step.number, outcome] for outcome in (True, False, None)))
            for step in self._steps
        ]

    def _limit(self) -> Limit | None:
        if self._stopped_by:
            return self._stopped_by
        latest = self.counted[-_UNDECIDED_IN_A_ROW:]
        if sum(fork.succeeded is None for fork in latest) == _UNDECIDED_IN_A_ROW:
            return "undecided"
        return "max_forks" if len(self.counted) >= self._max_forks else None

    def _at_fault(self, place: int, tallies: Sequence[search.Tally]) -> Explanation:
        step = self._steps[place]
        recorded = answers.recorded(self._run, step.number)
        after = "nothing after it can be made anew"
        if self._steps[place + 1 :]:
            later = self._steps[place + 1].number
            after = f"from step {later}, {_score(tallies[place + 1])} did"
        reason = (
            f"The failure was settled at step {step.number} ({_call(step)}): "
            f"{_score(tallies[place])} forks from it succeeded, and {after}."
        )
        good = [f.run for f in self.counted if f.succeeded and f.run and f.from_step == step.number]
        others = [(run.run_id, answers.in_fork(self._run, step.number, run)) for run in good]
        fork_id, answer = min(
            others, key=lambda pair: (pair[1] is None, pair[1] == recorded), default=(None, None)
        )
        if answer is not None and answer == recorded:
            reason += (
                " Yet it had the same answer in each of them, so look at what else changes "
                "there: a random number, the clock, or a check that varies."
            )
        elif _is_nested(step):
            reason += (
                f" It is a nested agent, whose run is {step.event.attributes['child_run_id']}."
            )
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
        own = answers.own_steps(self._run)
        kept = [s for s in own if s.kind != "model" and not self._is_made_anew(s)]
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
        limit = self._limit() or "interruption"
        undecided = sum(fork.succeeded is None for fork in self.counted)
        reason = {
            "max_cost": f"the budget did not suffice (--max-cost {self._wanted.max_cost:g})",
            "max_forks": f"the budget did not suffice (--max-forks {self._max_forks}) for so weak "
            "an effect, or no single step is at fault",
            "undecided": f"{undecided} of {len(self.counted)} forks stopped before their end",
            "rate_limit": "the model's provider kept answering with a rate limit",
            "interruption": "the search did not get to its end",
        }[limit]
        guess = None if place is None else self._steps[place].number
        hint = "No fork has succeeded." if guess is None else f"The best guess is step {guess}."
        return Explanation(
            self._run.run_id, None, "unsure", f"Unsure: {reason}. {hint}", guess, limit
        )


def _is_nested(step: RecordedStep) -> bool:
    return "child_run_id" in step.event.attributes


def _call(step: RecordedStep) -> str:
    return f"{step.kind} {step.reading.model or step.name}"


def _score(tally: search.Tally) -> str:
    return f"{tally.succeeded} of {tally.decided}"


def _tried(step: RecordedStep, tally: search.Tally) -> TriedStep:
    rate = tally.succeeded / tally.decided if tally.decided else None
    return TriedStep(step.number, _call(step), tally.succeeded, tally.failed, tally.undecided, rate)
