"""Makes a trajectory of a run's events. The stream job, the sink and every reader use this."""

import logging
from collections.abc import Iterable
from dataclasses import replace

from runreel.errors import RunreelError
from runreel.schemas.deltas import BrokenDelta
from runreel.schemas.events import Event, Kind, Step
from runreel.schemas.messages import Flag
from runreel.schemas.providers import provider_of
from runreel.schemas.readings import Reading
from runreel.schemas.trajectory import RecordedStep, Requests, Trajectory, in_order
from runreel.settings import RuleSettings
from runreel.stream import rules
from runreel.stream.detector import scoring
from runreel.stream.rules import evidence, outcomes, own
from runreel.stream.spans import traces
from runreel.stream.trajectories.readings import Readings

log = logging.getLogger("runreel")
UNJUDGED = "unjudged"
"""The flag of a run on which runreel's own readers or rules raised."""


def trajectory(
    run_id: str, events: Iterable[Event], flags: Iterable[Flag] = (), score: float | None = None
) -> Trajectory:
    """The run that these events make, with the given flags. They may repeat, in any order."""
    ordered = in_order(events)
    sent = [event for event in ordered if isinstance(event, Step)]
    if any(step.format == traces.FORMAT for step in sent):
        return traces.trace(run_id, ordered, {flag.rule: flag for flag in flags}, score)
    requests = Requests(sent)
    readings = Readings(sent, requests)
    steps = [
        RecordedStep(number, _kind(step, requests), step, requests, readings.of)
        for number, step in enumerate(sent, 1)
    ]
    return Trajectory(run_id, ordered, steps, {flag.rule: flag for flag in flags}, score)


def flagged(run: Trajectory, settings: RuleSettings) -> Trajectory:
    """The run with its flags and score. Raises RunreelError if a user's rule cannot be loaded."""
    settings = settings.for_service(run.service)
    found = [rule(run, settings) for rule in rules.RULES]
    score, suspicion = scoring.judge(run, settings) if run.complete else (None, None)
    run = replace(run, flags=rules.graded([*found, suspicion], settings), score=score)
    if not (settings.rules and run.started and (run.complete or run.fell_silent)):
        return run
    theirs = own.findings(run, settings)
    return replace(run, flags=rules.graded([*found, *theirs, suspicion], settings))


def judged(run_id: str, events: Iterable[Event], settings: RuleSettings) -> Trajectory:
    """The flagged run, or else the `unjudged` one: one run must not stop all those behind it."""
    events = list(events)
    try:
        return flagged(trajectory(run_id, events), settings)
    except RunreelError:  # a fault of the set-up, which every run would meet
        raise
    except Exception as error:
        return unjudged(run_id, events, error, settings)


def unjudged(
    run_id: str, events: Iterable[Event], error: Exception, settings: RuleSettings
) -> Trajectory:
    """Every event, and how the run ended, without a look into any step's content."""
    log.error("runreel: run %s is kept unjudged; this is a bug in runreel", run_id, exc_info=error)
    ordered = in_order(events)
    sent = [event for event in ordered if isinstance(event, Step)]
    requests = Requests(sent)
    steps = [
        RecordedStep(number, step.kind, step, requests, lambda _: Reading())
        for number, step in enumerate(sent, 1)
    ]
    run = Trajectory(run_id, ordered, steps, {})
    settings = settings.for_service(run.service)
    cause = f"reading this run raised {type(error).__name__}: {error}"
    endings = outcomes.shutdown, outcomes.exception, outcomes.abandoned
    found = [rule(run, settings) for rule in endings]
    found.append(evidence.flag(UNJUDGED, False, cause, None))
    return replace(run, flags=rules.graded(found, settings))


def _kind(step: Step, requests: Requests) -> Kind:
    def request() -> bytes:
        try:
            return requests.of(step) or b""
        except BrokenDelta:
            return b""

    return "model" if step.kind == "http" and provider_of(step, request) else step.kind
