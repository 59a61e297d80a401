"""The idempotent merge: what must change, given what arrived and what is stored. Pure."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import pyarrow as pa

from runreel.errors import RunreelError
from runreel.schemas import codec
from runreel.schemas.events import Event, Label, Silence, Step
from runreel.schemas.messages import Assembled
from runreel.schemas.trajectory import in_order
from runreel.settings import RuleSettings
from runreel.sinks import rows
from runreel.sinks.rows import Row
from runreel.stream import derive
from runreel.stream.trajectories.signatures import signature

COMMIT_ORDER = ("pending_labels", "steps", "runs")
"""A run's row comes last, so a run that can be seen is whole."""

Stored = Mapping[str, Mapping[str, Sequence[Row]]]
"""Table -> run id -> its rows. It may also have `erased`."""


@dataclass
class Change:
    """To one table: drop all rows of the runs in `replace`, then add `append`."""

    append: list[Row] = field(default_factory=list)
    replace: set[str] = field(default_factory=set)
    columns: pa.Table | None = None
    """More rows to add, of new runs, which `prepared.py` has made without dicts."""


def merge(
    arrived: Iterable[Assembled], stored: Stored, settings: RuleSettings
) -> dict[str, Change]:
    """The change to each table that stores what has arrived.

    Applying the result, or any prefix of it in COMMIT_ORDER, and merging again is harmless.
    `stored` need not have the steps of a run of which only labels have arrived.

    A run that is erased is dropped. So is a fork or child of one, and only then does the result
    have a change to `erased`, which is applied first.
    """
    by_run: defaultdict[str, list[Assembled]] = defaultdict(list)
    for piece in arrived:
        by_run[piece.run_id].append(piece)
    changes = {table: Change() for table in COMMIT_ORDER}
    erased = stored.get("erased", {})
    descendants = _descendants_of_erased(by_run, erased)
    if descendants:
        changes["erased"] = Change([{"run_id": run_id} for run_id in sorted(descendants)])
    for run_id, pieces in by_run.items():
        held = {table: stored[table].get(run_id, ()) for table in COMMIT_ORDER}
        if run_id in erased or run_id in descendants:
            for table in filter(held.get, COMMIT_ORDER):
                changes[table].replace.add(run_id)
        else:
            _merge_run(run_id, pieces, held, changes, settings)
    return changes


def origins(arrived: Iterable[Assembled]) -> set[str]:
    """The runs that these are children or forks of."""
    return {run_id for piece in arrived for run_id in piece.origins}


def drop_applied_labels(stored: Stored) -> dict[str, Change]:
    """Removes the pending labels of each run whose row has them all."""
    changes = {table: Change() for table in COMMIT_ORDER}
    for run_id, pending in stored["pending_labels"].items():
        for row in stored["runs"].get(run_id, ()):
            if _identities(rows.events_of(None, pending)) <= _identities(rows.events_of(row, ())):
                changes["pending_labels"].replace.add(run_id)
    return changes


def rederive(stored: Stored, settings: RuleSettings) -> dict[str, Change]:
    """What today's rules, readers and prices would change in these runs' rows."""
    changes = {table: Change() for table in COMMIT_ORDER}
    for run_id, (old_row, *_) in stored["runs"].items():
        old_steps = stored["steps"].get(run_id, ())
        if not rows.lost_steps(old_row, old_steps):
            derived = _derived(run_id, rows.events_of(old_row, old_steps), settings)
            kept = {"stored_at": old_row["stored_at"]}
            _plan_rows(derived, old_row, old_steps, changes, kept)
    return changes


def _descendants_of_erased(
    by_run: Mapping[str, list[Assembled]], erased: Collection[str]
) -> set[str]:
    gone = set(erased)
    while gone and (
        more := {i for i, pieces in by_run.items() if i not in gone and origins(pieces) & gone}
    ):
        gone |= more
    return gone.difference(erased)


def _identities(events: Iterable[Event]) -> set[tuple[str, int]]:
    return {(event.source, event.seq) for event in events}


def _merge_run(
    run_id: str,
    pieces: list[Assembled],
    held: Mapping[str, Sequence[Row]],
    changes: dict[str, Change],
    settings: RuleSettings,
) -> None:
    old_row = next(iter(held["runs"]), None)
    known = rows.events_of(old_row, held["steps"])
    pending = rows.events_of(None, held["pending_labels"])
    events = in_order([*known, *pending, *(event for piece in pieces for event in piece.events)])
    seen = _identities(known if old_row else [*known, *pending])
    fresh = [event for event in events if (event.source, event.seq) not in seen]

    # Steps with no run make no row: they await a redelivery, or another engine deleted the run.
    arrived = (event for piece in pieces for event in piece.events)
    if old_row is None and all(isinstance(event, Label | Silence) for event in arrived):
        changes["pending_labels"].append += [
            {"run_id": run_id, "event": codec.encode_event(event)}
            for event in fresh
            if isinstance(event, Label)
        ]
        return
    old_steps = held["steps"]
    if old_row and old_row.get("steps_deleted"):
        _apply_labels(old_row, fresh, changes)
        changes["steps"].replace |= {run_id} if old_steps else set()
        return
    if old_row and rows.lost_steps(old_row, [e for e in events if isinstance(e, Step)]):
        # The steps were not read, retention is at work, or they are being put back. In each case
        # the row knows best.
        _apply_labels(old_row, fresh, changes)
        if any(isinstance(event, Step) for event in fresh):
            derived = _derived(run_id, events, settings)
            _plan_rows(derived, old_row, old_steps, changes | {"runs": Change()}, {})
        return
    # The step count lags if a crash fell between the commits of `steps` and `runs`.
    only_labels = all(isinstance(event, Label) for event in fresh)
    if old_row and only_labels and old_row["step_count"] >= len(old_steps):
        _apply_labels(old_row, fresh, changes)
        return

    first = pieces[0]
    unseen = _identities(e for e in events if not isinstance(e, Label)) - _identities(first.events)
    judged = not unseen and all(flag.rule != derive.UNJUDGED for flag in first.flags)
    derived = _derived(run_id, events, settings, first if judged else None)
    _plan_rows(derived, old_row, old_steps, changes, {})


def _derived(
    run_id: str, events: list[Event], settings: RuleSettings, judged: Assembled | None = None
) -> tuple[Row, list[Row]]:
    """A run's row and its steps' rows. A run that cannot be judged stops no other.

    The flags are those of `judged`, a piece that saw the whole run, or else new ones.
    """
    try:
        if judged:
            run = derive.trajectory(run_id, events, judged.flags, judged.score)
        else:
            run = derive.flagged(derive.trajectory(run_id, events), settings)
        return rows.to_rows(run, settings.prices)
    except RunreelError:
        raise
    except Exception as error:
        return rows.to_rows(derive.unjudged(run_id, events, error, settings), settings.prices)


def _apply_labels(old_row: Row, fresh: list[Event], changes: dict[str, Change]) -> None:
    if labels := [event for event in fresh if isinstance(event, Label)]:
        changes["runs"].replace.add(old_row["run_id"])
        changes["runs"].append.append(_relabelled(old_row, [*rows.events_of(old_row, ()), *labels]))


def _relabelled(old_row: Row, events: list[Event]) -> Row:
    """The row with these events' labels. No rule reads a label, so the flags stay."""
    run = derive.trajectory(old_row["run_id"], events, rows.flags_of(old_row))
    return old_row | {
        "labels": run.labels,
        "failed": run.failed,
        "signature": old_row["signature"] if run.failures else signature(run),
        "events": [codec.encode_event(e) for e in run.events if not isinstance(e, Step)],
    }


def _plan_rows(
    derived: tuple[Row, list[Row]],
    old_row: Row | None,
    old_steps: Sequence[Row],
    changes: dict[str, Change],
    kept: Row,
) -> None:
    """Add to `changes` whatever differs between a run's derived rows and its stored ones."""
    run_row, step_rows = derived
    new_steps = {(row["source"], row["seq"]): row for row in step_rows}
    if all(_same(new_steps.get((old["source"], old["seq"])), old) for old in old_steps):
        held = {(old["source"], old["seq"]) for old in old_steps}
        changes["steps"].append += [row for key, row in new_steps.items() if key not in held]
    else:  # a late step renumbered the others, or supplied the base of a delta
        changes["steps"].replace.add(run_row["run_id"])
        changes["steps"].append += [row | kept for row in step_rows]
    if old_row is None or not _same(run_row, old_row | {"steps_deleted": False}):
        changes["runs"].append.append(run_row | kept)
        changes["runs"].replace |= {run_row["run_id"]} if old_row else set()


def _same(new: Row | None, old: Row) -> bool:
    return new is not None and all(old.get(column) == value for column, value in new.items())
