"""Deletes what is no longer wanted: old runs' steps, and labels that have found their run."""

import datetime as dt
from collections.abc import Callable, Collection, Iterator

import pyarrow as pa
import pyarrow.compute as pc

from runreel.schemas.messages import Assembled
from runreel.settings import MaintenanceSettings
from runreel.sinks import merge
from runreel.sinks.iceberg import Table, datafiles
from runreel.sinks.iceberg.file_index import FileIndex, among, without
from runreel.sinks.iceberg.lake import Lake
from runreel.sinks.iceberg.rewriting import rewrite
from runreel.sinks.rows import STEPS_DELETED
from runreel.sinks.writer import Writer

_RUNS_AT_ONCE, _LABELLED_AT_ONCE = 50_000, 1_000
_COLUMNS = ("run_id", "stored_at", "status", "failed", "step_count", "steps_deleted")
_DAY = 86_400


def shortest_seconds(settings: MaintenanceSettings) -> float | None:
    """The shortest time for which any steps are kept. None if all are kept for ever."""
    days = [each for each in (settings.keep_good_steps_days, settings.keep_steps_days) if each]
    return min(days) * _DAY if days else None


def due(
    runs: Table, files: FileIndex, settings: MaintenanceSettings, now: float
) -> Iterator[list[str]]:
    """The runs whose steps are to go, some at a time."""
    if (shortest := shortest_seconds(settings)) is None:
        return
    found: list[str] = []
    for file in files.live(runs):
        earliest = datafiles.bounds(runs, file, "stored_at")[0] or 0
        if earliest / 1e6 > now - shortest or datafiles.bounds(runs, file, "steps_deleted")[0]:
            continue
        for row in files.columns(runs, file, _COLUMNS).to_pylist():
            good = row["status"] == "ok" and not row["failed"]
            days = shortest / _DAY if good else settings.keep_steps_days
            if (
                row["step_count"]
                and not row.get("steps_deleted")
                and _older(row["stored_at"], days, now)
            ):
                found.append(row["run_id"])
        if len(found) >= _RUNS_AT_ONCE:
            yield found
            found = []
    if found:
        yield found


def delete_steps(
    lake: Lake, files: FileIndex, run_ids: Collection[str], stopped: Callable[[], bool]
) -> bool:
    """Delete these runs' steps, and mark their rows in `runs`. False if it was stopped.

    The rows are marked last, so that runs stay due until the work is done.
    """

    def marked(rows: pa.Table) -> pa.Table:
        chosen = among(rows, run_ids)
        for name, value in STEPS_DELETED.items():
            column = pc.if_else(chosen, pa.scalar(value, rows[name].type), rows[name])
            rows = rows.set_column(rows.schema.get_field_index(name), rows.field(name), column)
        return rows

    def remove() -> bool:
        return rewrite(lake, files, "steps", run_ids, lambda rows: without(rows, run_ids), stopped)

    # Until a row is marked, a redelivery puts its steps back.
    return remove() and rewrite(lake, files, "runs", run_ids, marked, stopped) and remove()


def labelled(pending: Table, runs: Table, files: FileIndex) -> Iterator[list[str]]:
    """The stored runs that still have pending labels, some at a time."""
    waiting = files.all_ids(pending)
    found = sorted(files.rows(runs, files.holding(runs, waiting), waiting, ["run_id"]))
    for start in range(0, len(found), _LABELLED_AT_ONCE):
        yield found[start : start + _LABELLED_AT_ONCE]


def clear_labels(writer: Writer, run_ids: Collection[str]) -> None:
    """Apply these runs' pending labels to their rows, and then delete the pending ones."""
    # A label and its run may have been stored at the same moment, by two writers.
    writer.commit([Assembled(run_id, [], []) for run_id in run_ids])
    writer.change(run_ids, merge.drop_applied_labels, without_steps=run_ids)


def _older(stored_at: dt.datetime | None, days: float | None, now: float) -> bool:
    return bool(days and stored_at and stored_at.timestamp() < now - days * _DAY)
