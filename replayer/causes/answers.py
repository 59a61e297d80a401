"""Finds what a step answered, in a recording and in a fork of it. Pure."""

from runreel.schemas.capture_kinds import is_read
from runreel.schemas.reuse import REUSABLE
from runreel.schemas.trajectory import RecordedStep, Trajectory


def own_steps(run: Trajectory) -> list[RecordedStep]:
    """List the calls that the run's code makes again in a replay, and none from inside a tool."""
    return [
        step
        for step in run.steps
        if step.event.parent_seq is None
        and not (is_read(step.event) or REUSABLE in step.event.attributes)
    ]


def recorded(run: Trajectory, number: int) -> str | None:
    """Give a step's answer or error as text. None if it has neither, or the step is gone."""
    return next((_answer(step) for step in run.steps if step.number == number), None)


def in_fork(run: Trajectory, number: int, fork: Trajectory) -> str | None:
    """Give that step's answer in a fork from it. None if the fork has no such step.

    Its number may differ there, since a fork lacks the steps inside the tools that it replayed.
    """
    step = next((each for each in run.steps if each.number == number), None)
    if step is None:
        return None
    old, new = (
        [s for s in own_steps(each) if (s.kind, s.event.lane) == (step.kind, step.event.lane)]
        for each in (run, fork)
    )
    return next((_answer(b) for a, b in zip(old, new, strict=False) if a.number == number), None)


def _answer(step: RecordedStep) -> str | None:
    return step.reading.error or step.reading.output
