"""One pass of maintenance over the tables. It may be killed at any point, and run twice at once."""

import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, dataclass
from functools import partial

from runreel.settings import Settings
from runreel.sinks.iceberg import Table, commits, table_folder
from runreel.sinks.iceberg.file_index import FileIndex
from runreel.sinks.iceberg.lake import Lake
from runreel.sinks.maintenance import compaction, delete_files, expiry, retention
from runreel.sinks.tables import SCHEMAS
from runreel.sinks.writer import Writer

_RETENTION_SECONDS = 3600.0


@dataclass(frozen=True)
class Done:
    """What a pass did to one table. docs/maintenance.md says what each count is."""

    table: str
    cleared_runs: int = 0
    merged_files: int = 0
    new_files: int = 0
    expired_snapshots: int = 0
    deleted_files: int = 0
    deleted_bytes: int = 0
    waiting_files: int = 0
    removed_delete_files: int = 0


def maintain(
    lake: Lake,
    settings: Settings,
    files: FileIndex | None = None,
    *,
    scheduled: bool = False,
    dry_run: bool = False,
    stopped: Callable[[], bool] = lambda: False,
    fold_deletes: bool = False,
) -> list[Done]:
    """Clear applied labels, compact, apply retention and sweep, and say what was done.

    A `scheduled` pass leaves out the slow jobs if they were done lately. With `fold_deletes`, every
    file that has a deleted row is copied without it.

    `stopped` is asked between pieces of work. A job that fails keeps no other from running, and the
    first error is raised at the end.
    """
    if (runs := lake.table("runs")) is None:
        return []
    files, now = files or FileIndex(), time.time()
    counts: dict[str, Counter[str]] = {name: Counter() for name in SCHEMAS if lake.table(name)}
    last, errors = table_folder.read_note(runs, "schedule"), []

    def table(name: str) -> Table:
        return lake.table(name) or lake.create(name)

    def clear_labels() -> None:
        for run_ids in retention.labelled(table("pending_labels"), table("runs"), files):
            if stopped():
                return
            if not dry_run:
                retention.clear_labels(Writer(lake, settings, files), run_ids)
            counts["pending_labels"]["cleared_runs"] += len(run_ids)

    def retain() -> None:
        for run_ids in retention.due(table("runs"), files, settings, now):
            if not (dry_run or retention.delete_steps(lake, files, run_ids, stopped)):
                return
            counts["steps"]["cleared_runs"] += len(run_ids)

    def compact(name: str) -> None:
        planned = table(name)
        commits.refuse_if_unwritable(planned, files)
        buffer_bytes, thorough = settings.max_buffer_bytes, not scheduled
        for groups in compaction.plan(planned, files, buffer_bytes, thorough, fold_deletes):
            if stopped():
                return
            went, came = (
                (sum(map(len, groups)), len(groups))
                if dry_run
                else compaction.compact(lake, files, name, groups, thorough)
            )
            counts[name].update(merged_files=went, new_files=came)

    def tidy(name: str) -> None:
        removed = delete_files.tidy(table(name), files, dry_run=dry_run)
        counts[name].update(removed_delete_files=removed)

    def sweep(name: str) -> None:
        grace = settings.grace_seconds
        swept = expiry.sweep(
            table(name), files, grace, patient=scheduled, dry_run=dry_run, stopped=stopped
        )
        counts[name].update(asdict(swept))

    def remember() -> None:
        for name in () if dry_run else counts:
            table_folder.remember_outside(found := table(name), files.reachable_paths(found))

    jobs: list[tuple[str, float, Callable[[], None]]] = [("remember", 0, remember)]
    if "pending_labels" in counts:
        jobs.append(("labels", 0, clear_labels))
    jobs += [(f"compact {name}", 0, partial(compact, name)) for name in counts]
    if "steps" in counts and (shortest := retention.shortest_seconds(settings)):
        jobs.append(("retention", min(shortest / 24, _RETENTION_SECONDS), retain))
    jobs += [(f"tidy {name}", 0, partial(tidy, name)) for name in counts]
    between = settings.grace_seconds / expiry.SWEEPS_A_GRACE
    jobs += [(f"sweep {name}", between, partial(sweep, name)) for name in counts]

    finished: dict[str, float] = {}
    for job, seconds, work in jobs:
        if stopped():
            break
        if scheduled and 0 <= now - last.get(job, 0) < seconds:
            continue
        try:
            commits.retry_on_conflict(work)
        except Exception as error:
            errors.append(error)
        else:
            finished |= {job: now} if seconds and not stopped() else {}
    if finished and not dry_run:
        with suppress(OSError):  # on a full disk the jobs are merely done again
            table_folder.write_note(runs, "schedule", last | finished)
    if errors:
        raise errors[0]
    return [Done(name, **counted) for name, counted in counts.items()]
