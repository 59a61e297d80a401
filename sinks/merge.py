"""The idempotent merge: what must change, given what arrived and what is stored. Pure."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from runreel.schemas import codec
from runreel.schemas.events import Event, Label, Silence, Step
from runreel.schemas.messages import Assembled
from runreel.schemas.trajectory import Trajectory, in_order
from runreel.settings import Settings
from runreel.sinks import rows
from runreel.sinks.rows import Row
from runreel.stream import derive
from runreel.stream.signatures import signature

COMMIT_ORDER = ("pending_labels", "steps", "runs")
"""A run's row comes last, so a run that can be seen is whole."""

Stored = Mapping[str, Mapping[str, Sequence[Row]]]
"""Table -> run id -> its rows."""


@dataclass
class Change:
    """To one table: drop all rows of the runs in `replace`, then add `append`."""

    append: list[Row] = field(default_factory=list)
    replace: set[str] = field(default_factory=set)


def merge(arrived: Iterable[Assembled], stored: Stored, settings: Settings) -> dict[str, Change]:
    """Applying the result, or any prefix of it in COMMIT_ORDER, and merging again is harmless."""
    by_run: defaultdict[str, list[Assembled]] = defaultdict(list)
    for piece in arrived:
        by_run[piece.run_id].append(piece)
    changes = {table: Change() for table in COMMIT_ORDER}
    for run_id, pieces in by_run.items():
        held = {table: stored[table].get(run_id, ()) for table in COMMIT_ORDER}
        _merge_run(run_id, pieces, held, changes, settings)
    return changes


def rederive(stored: Stored, settings: Settings) -> dict[str, Change]:
    """What today's rules, readers and prices would change in these runs' rows."""
    changes = {table: Change() for table in COMMIT_ORDER}
    for run_id, (old_row, *_) in stored["runs"].items():
        old_steps = stored["steps"].get(run_id, ())
        if len(old_steps) >= old_row["step_count"]:  # or else retention has taken its steps
            run = derive.trajectory(run_id, rows.events_of(old_row, old_steps))
            kept = {"stored_at": old_row["stored_at"]}
            _store(derive.flagged(run, settings), old_row, old_steps, changes, settings, kept)
    return changes


def _merge_run(
    run_id: str,
    pieces: list[Assembled],
    held: Mapping[str, Sequence[Row]],
    changes: dict[str, Change],
    settings: Settings,
) -> None:
    old_row = next(iter(held["runs"]), None)
    known = rows.events_of(old_row, [*held["steps"], *held["pending_labels"]])
    events = in_order([*known, *(event for piece in pieces for event in piece.events)])
    seen = {(event.source, event.seq) for event in known}
    fresh = [event for event in events if (event.source, event.seq) not in seen]

    if old_row is None and all(isinstance(event, Label | Silence) for event in events):
        changes["pending_labels"].append += [
            {"run_id": run_id, "event": codec.encode_event(event)}
            for event in fresh
            if isinstance(event, Label)
        ]
        return
    # The step count lags if a crash fell between the commits of `steps` and `runs`.
    only_labels = all(isinstance(event, Label) for event in fresh)
    if old_row and only_labels and old_row["step_count"] >= len(held["steps"]):
        if fresh:
            changes["runs"].replace.add(run_id)
            changes["runs"].append.append(_relabelled(old_row, events))
        return

    run = derive.trajectory(run_id, events, pieces[0].flags, pieces[0].score)
    unjudged = {(event.source, event.seq) for event in events if not isinstance(event, Label)}
    if unjudged - {(event.source, event.seq) for event in pieces[0].events}:
        run = derive.flagged(run, settings)  # no single piece saw the whole
    _store(run, old_row, held["steps"], changes, settings, {})


def _relabelled(old_row: Row, events: list[Event]) -> Row:
    """No rule reads a label, so the flags stay."""
    run = derive.trajectory(old_row["run_id"], events, rows.flags_of(old_row))
    return old_row | {
        "labels": run.labels,
        "failed": run.failed,
        "signature": old_row["signature"] if run.failures else signature(run),
        "events": [codec.encode_event(e) for e in run.events if not isinstance(e, Step)],
    }


def _store(
    run: Trajectory,
    old_row: Row | None,
    old_steps: Sequence[Row],
    changes: dict[str, Change],
    settings: Settings,
    kept: Row,
) -> None:
    run_row, step_rows = rows.to_rows(run, settings.prices)
    new_steps = {(row["source"], row["seq"]): row for row in step_rows}
    if all(_same(new_steps.get((old["source"], old["seq"])), old) for old in old_steps):
        held = {(old["source"], old["seq"]) for old in old_steps}
        changes["steps"].append += [row for key, row in new_steps.items() if key not in held]
    else:  # a late step renumbered the others, or supplied the base of a delta
        changes["steps"].replace.add(run.run_id)
        changes["steps"].append += [row | kept for row in step_rows]
    if old_row is None or not _same(run_row, old_row):
        changes["runs"].append.append(run_row | kept)
        changes["runs"].replace |= {run.run_id} if old_row else set()


def _same(new: Row | None, old: Row) -> bool:
    return new is not None and all(old.get(column) == value for column, value in new.items())
