"""A trajectory as table rows, and back. The rows hold the events as sent; the rest is derived."""

import datetime as dt
from collections.abc import Iterable, Mapping, Sized
from typing import Any

from runreel.schemas import codec
from runreel.schemas.events import Event, Step
from runreel.schemas.messages import Flag
from runreel.schemas.trajectory import Trajectory
from runreel.stream.trajectories import columns

Row = dict[str, Any]
STEPS_DELETED: Row = {"steps_deleted": True, "unreplayable": "retention has deleted its steps"}
"""What changes in a run's row when they are."""
_EPOCH = dt.datetime(1970, 1, 1, tzinfo=dt.UTC)


def to_rows(run: Trajectory, prices: Mapping[str, str] | None = None) -> tuple[Row, list[Row]]:
    """The `runs` row and the `steps` rows, less the columns that the writer adds."""
    of_run, of_steps = columns.derived(run, prices)
    step_rows = [dict(zip(columns.OF_STEPS, each, strict=True)) for each in of_steps]
    for row, step in zip(step_rows, run.steps, strict=True):
        row["run_id"], row["event"] = run.run_id, codec.encode_event(step.event)
        row["started_at"] = _time(row["started_at"])
    events = [codec.encode_event(event) for event in run.events if not isinstance(event, Step)]
    return with_events(of_run, events), step_rows


def with_events(derived: Row, events: list[bytes]) -> Row:
    """The `runs` row of a run's derived columns, and its encoded events that are no steps."""
    times = {column: _time(derived[column]) for column in ("started_at", "ended_at")}
    return derived | times | {"events": events, "steps_deleted": False}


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


def _time(microseconds: int | None) -> dt.datetime | None:
    return None if microseconds is None else _EPOCH + dt.timedelta(microseconds=microseconds)
