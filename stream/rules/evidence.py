"""What the rules share."""

from runreel.schemas.events import clean
from runreel.schemas.messages import Flag
from runreel.schemas.trajectory import RecordedStep, Trajectory

_MAX_EVIDENCE = 500


def flag(rule: str, failure: bool, evidence: str, step: RecordedStep | None) -> Flag:
    """A flag whose evidence is short enough to store, and valid UTF-8."""
    if len(evidence) > _MAX_EVIDENCE:
        evidence = evidence[:_MAX_EVIDENCE] + "…"
    severity = "failure" if failure else "warning"
    return Flag(rule, severity, clean(evidence), step.number if step else None)  # type: ignore[arg-type]


def model_steps(run: Trajectory) -> list[RecordedStep]:
    """The model's turns: not those that the agent stopped waiting for, nor good embeddings."""
    return [
        step
        for step in run.steps
        if step.kind == "model" and step.event.ending != "cancelled"
        if step.reading.error or not step.reading.embedding
    ]


def broke_off(run: Trajectory) -> bool:
    """Whether the agent raised, or fell silent before its end."""
    return run.error is not None or (run.fell_silent and not run.complete)


def of_last_reply(
    rule: str, run: Trajectory, found: list[tuple[RecordedStep, str]], fatal: bool
) -> Flag | None:
    """A failure if it is `fatal` and the model said nothing after it. Otherwise a warning."""
    if not found:
        return None
    fatal = fatal and found[-1][0] is model_steps(run)[-1]
    step, evidence = found[-1 if fatal else 0]
    return flag(rule, fatal, evidence, step)
