"""Makes a trajectory of a run's events. The stream job, the sink and every reader use this."""

from collections.abc import Iterable
from dataclasses import replace

from runreel.schemas.deltas import BrokenDelta
from runreel.schemas.events import Event, Kind, Step
from runreel.schemas.messages import Flag
from runreel.schemas.trajectory import RecordedStep, Requests, Trajectory, in_order
from runreel.settings import Settings
from runreel.stream import detector, rules
from runreel.stream.dialects import dialect_of
from runreel.stream.reading import Readings
from runreel.stream.rules import own


def trajectory(
    run_id: str, events: Iterable[Event], flags: Iterable[Flag] = (), score: float | None = None
) -> Trajectory:
    """The events may be repeated and in any order."""
    ordered = in_order(events)
    sent = [event for event in ordered if isinstance(event, Step)]
    requests = Requests(sent)
    readings = Readings(sent, requests)
    steps = [
        RecordedStep(number, _kind(step, requests), step, requests, readings.of)
        for number, step in enumerate(sent, 1)
    ]
    return Trajectory(run_id, ordered, steps, {flag.rule: flag for flag in flags}, score)


def flagged(run: Trajectory, settings: Settings) -> Trajectory:
    """Raises RunreelError if one of the user's rules cannot be imported."""
    settings = settings.for_service(run.service)
    found = [rule(run, settings) for rule in rules.RULES]
    score, suspicion = detector.judge(run, settings) if run.complete else (None, None)
    run = replace(run, flags=rules.graded([*found, suspicion], settings), score=score)
    if not (settings.rules and run.started and (run.complete or run.fell_silent)):
        return run
    theirs = own.findings(run, settings)
    return replace(run, flags=rules.graded([*found, *theirs, suspicion], settings))


def _kind(step: Step, requests: Requests) -> Kind:
    def request() -> bytes:
        try:
            return requests.of(step) or b""
        except BrokenDelta:
            return b""

    return "model" if step.kind == "http" and dialect_of(step, request) else step.kind
