"""Derives a run's columns in the tables `runs` and `steps`, all but those that hold its events.

Every route to the tables uses this. The values are those of JSON, and a time is in microseconds
since 1970, so that they can travel from the stream job to the sink.
"""

from collections.abc import Mapping
from dataclasses import fields
from operator import attrgetter
from typing import Any

from runreel.schemas import values
from runreel.schemas.events import RunStarted, Usage
from runreel.schemas.readings import Reading
from runreel.schemas.trajectory import RecordedStep, Trajectory
from runreel.stream.trajectories.readings import read_steps, shortened, total
from runreel.stream.trajectories.signatures import signature

_USAGE = tuple(field.name for field in fields(Usage))
_usage_values = attrgetter(*_USAGE)
_NO_USAGE = (None,) * len(_USAGE)
OF_STEPS = (
    *("source", "seq", "number", "kind", "name", "lane", "parent_seq", "started_at"),
    *("duration_ms", "ending", "error", "model", "finish_reason", "tool_calls", "input", "output"),
    *_USAGE,
)
"""The columns that a step's values are for, in their order."""


def derived(
    run: Trajectory, prices: Mapping[str, str] | None
) -> tuple[dict[str, Any], list[tuple[Any, ...]]]:
    """The run's values by column, and each step's. `prices` are the user's own."""
    readings = read_steps(run, prices)
    return _of_run(run, readings), list(map(_of_step, run.steps, readings))


def _of_run(run: Trajectory, readings: list[Reading]) -> dict[str, Any]:
    started, ended = run.started or RunStarted(source="", service=""), run.ended
    metered = [reading for reading in readings if reading.usage or reading.unmetered]
    crossings = run.uncaptured
    return {
        "run_id": run.run_id,
        "service": run.service,
        "version": started.version,
        "agent": started.agent,
        "conversation_id": started.conversation_id,
        "parent_run_id": started.parent_run_id,
        "started_at": started.at_us,
        "ended_at": ended.at_us if ended else None,
        "status": run.status,
        "failed": run.failed,
        "flags": list(run.flags),
        "signature": signature(run),
        "step_count": len(run.steps),
        **{column: total(metered, column) for column in _USAGE},
        "tags": dict(run.tags),
        "labels": run.labels,
        "input": shortened(values.text(started.input)),
        "output": shortened(values.text(ended.output if ended else None)),
        "error": shortened(str(run.error)) if run.error else None,
        "unreplayable": run.unreplayable,
        "uncaptured": None if crossings is None else [shortened(str(each)) for each in crossings],
        "flag_details": [vars(flag) for flag in run.flags.values()],
        "score": run.score,
        "forked_from": run.forked_from,
        "models": sorted({reading.model for reading in readings if reading.model}),
        "tools": sorted({step.name for step in run.steps if step.kind == "tool"}),
    }


def _of_step(step: RecordedStep, reading: Reading) -> tuple[Any, ...]:
    event = step.event
    began, ended = event.started_us, event.ended_us
    return (
        event.source,
        event.seq,
        step.number,
        step.kind,
        reading.model or event.name,
        event.lane,
        event.parent_seq,
        began,
        None if began is None or ended is None else (ended - began) / 1000,
        # SDKs hang up on a stream as soon as they see its last event.
        "finished" if reading.finish_reason and event.ending == "cut_short" else event.ending,
        reading.error,
        reading.model,
        reading.finish_reason,
        [shortened(call.name) for call in reading.tool_calls] if reading.tool_calls else [],
        reading.input,
        reading.output,
        *(_usage_values(reading.usage) if reading.usage else _NO_USAGE),
    )
