"""A trajectory as table rows, and back. The rows hold the events as sent; the rest is derived."""

import datetime as dt
from collections.abc import Iterable, Mapping, Sized
from typing import Any

from runreel.schemas import codec, values
from runreel.schemas.events import Event, RunStarted, Step
from runreel.schemas.messages import Flag
from runreel.schemas.readings import Reading
from runreel.schemas.trajectory import RecordedStep, Trajectory
from runreel.sinks.tables import TOKEN_COLUMNS
from runreel.stream.trajectories.readings import read_steps, shortened, total
from runreel.stream.trajectories.signatures import signature

Row = dict[str, Any]
STEPS_DELETED: Row = {"steps_deleted": True, "unreplayable": "retention has deleted its steps"}
"""What changes in a run's row when they are."""
_EPOCH = dt.datetime(1970, 1, 1, tzinfo=dt.UTC)
_USAGE = (*TOKEN_COLUMNS, "cost_usd")


def to_rows(run: Trajectory, prices: Mapping[str, str] | None = None) -> tuple[Row, list[Row]]:
    """The `runs` row and the `steps` rows, less the columns that the writer adds."""
    readings, crossings = read_steps(run, prices), run.uncaptured
    started, ended = run.started or RunStarted(source="", service=""), run.ended
    row = {
        "run_id": run.run_id,
        "service": run.service,
        "version": started.version,
        "agent": started.agent,
        "conversation_id": started.conversation_id,
        "parent_run_id": started.parent_run_id,
        "started_at": _time(started.at_us),
        "ended_at": _time(ended.at_us if ended else None),
        "status": run.status,
        "failed": run.failed,
        "flags": list(run.flags),
        "signature": signature(run),
        "step_count": len(run.steps),
        **{column: total(readings, column) for column in _USAGE},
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
        "events": [codec.encode_event(e) for e in run.events if not isinstance(e, Step)],
        "steps_deleted": False,
    }
    return row, [_step_row(run.run_id, *pair) for pair in zip(run.steps, readings, strict=True)]


def events_of(run_row: Row | None, step_rows: Iterable[Row]) -> list[Event]:
    """The events that these rows hold. The steps' must have been restored from abridging."""
    encoded = [*(run_row["events"] if run_row else ()), *(row["event"] for row in step_rows)]
    return [codec.decode_event(event) for event in encoded]


def lost_steps(run_row: Row, step_rows: Sized) -> bool:
    """Whether retention has deleted the run's steps, or begun to. Read the run's row first."""
    return bool(run_row.get("steps_deleted")) or len(step_rows) < (run_row["step_count"] or 0)


def flags_of(run_row: Row) -> list[Flag]:
    """The flags as they were stored, whatever today's rules would find."""
    return [Flag(**flag) for flag in run_row["flag_details"]]


def _step_row(run_id: str, step: RecordedStep, reading: Reading) -> Row:
    event = step.event
    began, ended = event.started_us, event.ended_us
    return {
        "run_id": run_id,
        "source": event.source,
        "seq": event.seq,
        "number": step.number,
        "kind": step.kind,
        "name": reading.model or event.name,
        "lane": event.lane,
        "parent_seq": event.parent_seq,
        "started_at": _time(began),
        "duration_ms": None if began is None or ended is None else (ended - began) / 1000,
        # SDKs hang up on a stream as soon as they see its last event.
        "ending": "finished"
        if reading.finish_reason and event.ending == "cut_short"
        else event.ending,
        "error": reading.error,
        "model": reading.model,
        "finish_reason": reading.finish_reason,
        "tool_calls": [shortened(call.name) for call in reading.tool_calls],
        **{column: getattr(reading.usage, column, None) for column in _USAGE},
        "input": reading.input,
        "output": reading.output,
        "event": codec.encode_event(event),
    }


def _time(microseconds: int | None) -> dt.datetime | None:
    return None if microseconds is None else _EPOCH + dt.timedelta(microseconds=microseconds)
