"""Makes a trajectory of a run's events. The stream job, the sink and every reader use this."""

from collections.abc import Iterable
from dataclasses import replace

from runreel.schemas.deltas import BrokenDelta
from runreel.schemas.events import Event, Kind, Step
from runreel.schemas.messages import Flag
from runreel.schemas.trajectory import RecordedStep, Requests, Trajectory, in_order
from runreel.settings import Settings
from runreel.stream import detector
from runreel.stream.dialects import dialect_of
from runreel.stream.reading import Readings
from runreel.stream.rules import RULES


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
    found = (rule(run, settings) for rule in RULES)
    score, suspicion = detector.judge(run, settings) if run.complete else (None, None)
    return replace(run, flags={f.rule: f for f in (*found, suspicion) if f}, score=score)


def _kind(step: Step, requests: Requests) -> Kind:
    def request() -> bytes:
        try:
            return requests.of(step) or b""
        except BrokenDelta:
            return b""

    return "model" if step.kind == "http" and dialect_of(step, request) else step.kind
