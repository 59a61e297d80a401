"""Rules about how a run and its tools ended."""

from runreel.schemas.events import SHUTDOWN
from runreel.schemas.messages import Flag
from runreel.schemas.trajectory import RecordedStep, Trajectory
from runreel.settings import RuleSettings
from runreel.stream.rules.evidence import flag
from runreel.stream.trajectories.background import foreground
from runreel.stream.trajectories.tool_errors import is_pause

_INTERRUPTIONS = ("SystemExit", "KeyboardInterrupt", "GreenletExit")


def shutdown(run: Trajectory, settings: RuleSettings) -> Flag | None:
    """The process ended before the run did."""
    cause = _cut_off_by(run)
    if cause is None:
        return None
    waiting = [step for step in foreground(run) if _was_interrupted(step)]
    step = waiting[-1] if waiting else None
    place = f" during {step.kind} {step.name}" if step else ""
    return flag("shutdown", True, f"cut off{place}: {cause}", step)


def exception(run: Trajectory, settings: RuleSettings) -> Flag | None:
    """The agent raised."""
    if run.error is None or is_pause(run.error) or _cut_off_by(run) is not None:
        return None
    source = next((step for step in reversed(run.steps) if _escaped(step, run)), None)
    return flag("exception", True, str(run.error), source)


def tool_error(run: Trajectory, settings: RuleSettings) -> Flag | None:
    """A tool raised, or returned an error. If the agent went on, it is only a warning."""
    errors = [step for step in run.steps if step.kind == "tool" and step.reading.error]
    if _cut_off_by(run) is not None:
        errors = [step for step in errors if not _was_interrupted(step)]
    if not errors:
        return None
    fatal = [step for step in errors if _escaped(step, run)]
    step = fatal[-1] if fatal else errors[0]
    return flag("tool_error", bool(fatal), f"{step.name}: {step.reading.error}", step)


def abandoned(run: Trajectory, settings: RuleSettings) -> Flag | None:
    """The run fell silent without ending. The tail of a run, seen alone, proves nothing."""
    if not run.fell_silent or run.ended or run.started is None or run.started.open_ended:
        return None
    last = next(reversed(foreground(run)), None)
    evidence = f"fell silent after {last.kind} {last.name}" if last else "fell silent at its start"
    return flag("abandoned", True, evidence, last)


def partial(run: Trajectory, settings: RuleSettings) -> Flag | None:
    """A trace lacks spans, or its sender dropped part of one."""
    lack = run.ended.attributes.get("partial") if run.ended else None
    return flag("partial", False, lack, None) if lack else None


def _cut_off_by(run: Trajectory) -> str | None:
    return run.ended.attributes.get(SHUTDOWN) if run.ended else None


def _was_interrupted(step: RecordedStep) -> bool:
    """In a run that was cut off. A signal's handler raises inside whichever call is under way."""
    raised = step.error.type if step.error else None
    return step.event.ending != "finished" or raised in _INTERRUPTIONS


def _escaped(step: RecordedStep, run: Trajectory) -> bool:
    return bool(step.error and run.error and str(step.error) == str(run.error))
