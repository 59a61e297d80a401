"""The idempotent merge: what must change, given what arrived and what is stored. Pure."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from runreel.schemas import codec
from runreel.schemas.events import Label, Silence
from runreel.schemas.messages import Assembled
from runreel.schemas.trajectory import in_order
from runreel.settings import Settings
from runreel.sinks import rows
from runreel.sinks.rows import Row
from runreel.stream import derive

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
    if old_row and not fresh and old_row["step_count"] >= len(held["steps"]):
        return

    run = derive.trajectory(run_id, events, pieces[0].flags, pieces[0].score)
    unjudged = {(event.source, event.seq) for event in events if not isinstance(event, Label)}
    if unjudged - {(event.source, event.seq) for event in pieces[0].events}:
        run = derive.flagged(run, settings)  # no single piece saw the whole
    run_row, step_rows = rows.to_rows(run, settings.prices)

    new_steps = {(row["source"], row["seq"]): row for row in step_rows}
    if all(_same(new_steps.get((old["source"], old["seq"])), old) for old in held["steps"]):
        kept = {(old["source"], old["seq"]) for old in held["steps"]}
        changes["steps"].append += [row for key, row in new_steps.items() if key not in kept]
    else:  # a late step renumbered the others, or supplied the base of a delta
        changes["steps"].replace.add(run_id)
        changes["steps"].append += step_rows
    changes["runs"].append.append(run_row)
    if old_row:
        changes["runs"].replace.add(run_id)


def _same(new: Row | None, old: Row) -> bool:
    return new is not None and all(old.get(column) == value for column, value in new.items())
