"""Answers calls from steps that outlive their run: the run's own, and those of earlier runs."""

from collections.abc import Callable, Iterator
from dataclasses import replace

from runreel.errors import UnknownRun
from runreel.producers.redaction.redactor import Redactor
from runreel.producers.sdk.calls import Call
from runreel.replayer.matching.matcher import Matcher
from runreel.schemas import reuse
from runreel.schemas.trajectory import RecordedStep, Trajectory


def is_reusable(step: RecordedStep) -> bool:
    """Whether replay treats it so. A model's answer is always the run's own."""
    return reuse.is_reusable(step.event) and step.kind != "model"


class ReusableSteps:
    """Finds an equal call among the reusable steps, however often it is asked. Not thread-safe.

    Earlier runs are loaded only when the run's own steps do not answer.
    """

    def __init__(
        self, run: Trajectory, load: Callable[[str], Trajectory], redactor: Redactor
    ) -> None:
        self._run, self._load, self._redactor = run, load, redactor
        self._matchers: dict[str, Matcher] = {}
        self.borrowed: dict[str, None] = {}
        """What earlier runs have answered, in words."""
        self.missing: list[str] = []
        """The earlier runs that are no longer stored."""

    def take(self, call: Call, lane: str) -> RecordedStep | None:
        """The step, which has the number 0 if it is another run's. None if none is equal."""
        for run_id, matcher in self.matchers():
            step = matcher.take(call, lane)
            if step is None and matcher.used:
                matcher = self._matchers[run_id] = Matcher(matcher.steps, self._redactor)
                step = matcher.take(call, lane)
            if step and run_id == self._run.run_id:
                return step
            if step and step.event.ending == "finished" and not step.event.inexact:
                self.borrowed[f"{step.kind} {step.name} from run {run_id}"] = None
                return replace(step, number=0)
        return None

    def matchers(self) -> Iterator[tuple[str, Matcher]]:
        """One for each run, by its id, the run's own first."""
        for run_id in (self._run.run_id, *reuse.earlier_ids(self._run.events)):
            if run_id not in self._matchers:
                steps = [step for step in self._steps_of(run_id) if is_reusable(step)]
                self._matchers[run_id] = Matcher(steps, self._redactor)
            yield run_id, self._matchers[run_id]

    def _steps_of(self, run_id: str) -> list[RecordedStep]:
        try:
            return list((self._run if run_id == self._run.run_id else self._load(run_id)).steps)
        except UnknownRun:
            self.missing.append(run_id)
            return []
