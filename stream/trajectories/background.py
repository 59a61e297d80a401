"""Sets apart the background steps, which say nothing of how well an agent did its task."""

from dataclasses import replace

from runreel.schemas.capture_kinds import is_background
from runreel.schemas.events import Event, RunStarted
from runreel.schemas.trajectory import RecordedStep, Trajectory


def foreground(run: Trajectory) -> list[RecordedStep]:
    """List the steps that are not background. They keep their numbers."""
    return [step for step in run.steps if not is_background(step.event)]


def without_background(run: Trajectory) -> Trajectory:
    """Copy a run with only those steps. It is as complete and as replayable as the whole."""
    events = list(map(_with_own_tags, run.events))
    copy = replace(run, events=events, steps=foreground(run), flags=dict(run.flags))
    vars(copy).update(complete=run.complete, gap=run.gap)  # which would count the steps
    return copy


def _with_own_tags(event: Event) -> Event:
    """Or a rule that changes `run.tags` would change the run's row, and not its events."""
    return replace(event, tags=dict(event.tags)) if isinstance(event, RunStarted) else event
