"""Erases runs: from every table, old snapshot and replaced file, and from the local spool."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from functools import partial

from runreel.errors import RunreelError, UnknownRun
from runreel.producers.delivery.spool_purge import purge
from runreel.schemas.codec import MAX_RUN_ID
from runreel.sinks.iceberg import commits, table_folder
from runreel.sinks.iceberg.file_index import FileIndex, without
from runreel.sinks.iceberg.lake import Lake
from runreel.sinks.iceberg.rewriting import rewrite
from runreel.sinks.maintenance import delete_files, expiry
from runreel.warehouse.reader import Warehouse

_TABLES = ("runs", "steps", "replays", "proof_trials", "explanations", "pending_labels")
"""`runs` is first, so that a run that can be seen is whole."""
_WHOLE_ID_LENGTHS = (32, 36)  # a trace id, a UUID
_DESCENDANTS = """
    WITH wanted AS (SELECT unnest(?::VARCHAR[]) AS id), forks AS (
        SELECT run_id, fork_run_id, borrowed FROM replays
        UNION ALL SELECT run_id, fork_run_id, borrowed FROM proof_trials
        UNION ALL SELECT run_id, fork.fork_run_id, fork.borrowed
                  FROM explanations, unnest(fork_runs) AS made(fork)
    )
    SELECT run_id, 'child' AS kind FROM runs WHERE parent_run_id IN (FROM wanted)
    UNION SELECT run_id, 'fork' FROM runs WHERE forked_from IN (FROM wanted)
    UNION SELECT fork_run_id, 'fork' FROM forks
          WHERE run_id IN (FROM wanted) AND fork_run_id IS NOT NULL
    UNION SELECT fork_run_id, 'fork' FROM forks, unnest(borrowed) AS loans(loan)
          WHERE regexp_extract(loan, '.* from run (.*)', 1) IN (FROM wanted)
            AND fork_run_id IS NOT NULL
    ORDER BY ALL
"""


@dataclass(frozen=True)
class Target:
    """A run that an erase would take, and why."""

    run_id: str
    reason: str
    """`chosen`, `not stored`, `already erased`, or a `fork` or `child` of one of those."""


def find(
    warehouse: Warehouse, run_ids: Iterable[str] = (), where: str | None = None
) -> list[Target]:
    """What an erase would take, with forks and children. Changes nothing.

    `warehouse` is from `open_warehouse`. `run_ids` are ids, or unique parts of ids. `where` is a
    SQL condition on `runs`, whose runs are taken too. Raises UnknownRun for a part that names no
    one run, and RunreelError if a tag or branch holds one of the runs.
    """
    erased = _erased(warehouse)
    found = dict(_resolve(warehouse, part, erased) for part in run_ids)
    if where is not None:
        found |= dict.fromkeys(warehouse.cohort(where), "chosen")
    found |= _descendants(warehouse, found)
    with warehouse.lake.explained():
        _refuse_if_held(warehouse.lake, FileIndex(), found)
    return [Target(*pair) for pair in found.items()]


def erase(warehouse: Warehouse, run_ids: Collection[str]) -> set[str]:
    """Erase runs, with their forks and children, and return the ids that were newly erased.

    `warehouse` is from `open_warehouse`, and `run_ids` are whole ids. It blocks until their rows
    and files are gone, and also finishes any erase that was interrupted. Raises RunreelError if a
    tag or branch holds one of the runs, or a file that may be another table's does.
    """
    lake, files, before = warehouse.lake, FileIndex(), _erased(warehouse)
    gone, noted = before | set(run_ids), set(before)
    if not gone:
        return set()
    with lake.explained():
        gone |= _descendants(warehouse, gone).keys()
        _refuse_if_held(lake, files, gone)
        for table in filter(None, map(lake.table, _TABLES)):
            commits.refuse_if_unwritable(table, files)
            table_folder.remember_outside(table, files.reachable_paths(table))
        while True:
            # 1. From here on every merge drops them, and an interrupted erase is known.
            warehouse.writer.append("erased", [{"run_id": each} for each in sorted(gone - noted)])
            noted |= gone

            # 2. A writer that read the tables before that must start again.
            for name in _TABLES:
                commits.retry_on_conflict(partial(_fence, lake, files, name))

            # 3. It may have stored a fork or a child first.
            gone |= _descendants(warehouse, gone).keys()
            if gone == noted:
                break

        # 4. The rows, deleted ones too, and then the snapshots and files that still hold them.
        for name in _TABLES:
            rewrite(lake, files, name, gone, lambda rows: without(rows, gone))
            commits.retry_on_conflict(partial(_drop_stale_deletes, lake, files, name))
        for name in _TABLES:
            expiry.scrub(lake, files, name, gone)
    purge(warehouse.settings, gone)
    with lake.explained():
        _refuse_if_held(lake, files, gone)  # by a tag that was made meanwhile
        _refuse_if_left_elsewhere(lake, files, gone)
    return gone - before


def _fence(lake: Lake, files: FileIndex, name: str) -> None:
    commits.raise_fence(lake.create(name), files)


def _drop_stale_deletes(lake: Lake, files: FileIndex, name: str) -> None:
    delete_files.tidy(lake.create(name), files, strict=True)


def _has_bytes(lake: Lake, run_id: str) -> bool:
    """Whether any table's files hold a row of the run, even one that another engine deleted."""
    with lake.explained():
        tables = filter(None, map(lake.table, _TABLES))
        return any(FileIndex().holding(table, [run_id]) for table in tables)


def _erased(warehouse: Warehouse) -> set[str]:
    return {row["run_id"] for row in warehouse.rows("SELECT run_id FROM erased")}


def _resolve(warehouse: Warehouse, part: str, erased: set[str]) -> tuple[str, str]:
    if not (part and part.isprintable() and len(part.encode()) <= MAX_RUN_ID):
        raise UnknownRun(f"{part!r} is not a run id")
    if part in erased:
        return part, "already erased"
    if warehouse.known([part]):
        return part, "chosen"
    whole = len(part) in _WHOLE_ID_LENGTHS and not part.strip("0123456789abcdef-")
    if whole or _has_bytes(warehouse.lake, part):
        return part, "not stored"
    # Erased ids count, or a repeated command could take another run that has the same part.
    earlier = sorted(each for each in erased if part in each)
    if not earlier:
        return warehouse.resolve(part), "chosen"
    sql = "SELECT run_id FROM runs WHERE contains(run_id, ?) ORDER BY run_id LIMIT 4"
    found = sorted({*earlier, *(row["run_id"] for row in warehouse.rows(sql, [part]))})
    if len(found) > 1:
        raise UnknownRun(f"{part!r} is part of several run ids, among them {', '.join(found[:4])}")
    return earlier[0], "already erased"


def _descendants(warehouse: Warehouse, run_ids: Collection[str]) -> dict[str, str]:
    """These runs' forks and children, at any depth, each with which of the two it is.

    A fork copies its run and what it borrowed, and a child is given its input by its parent.
    """
    found: dict[str, str] = {}
    latest = list(run_ids)
    while latest:
        rows = warehouse.rows(_DESCENDANTS, [latest])
        new = {r["run_id"]: r["kind"] for r in rows if r["run_id"] not in run_ids}
        latest = [run_id for run_id in new if run_id not in found]
        found |= new
    return found


def _refuse_if_left_elsewhere(lake: Lake, files: FileIndex, run_ids: Collection[str]) -> None:
    for name in _TABLES:
        if paths := expiry.holding_elsewhere(lake.create(name), files, run_ids):
            named = ", ".join(paths[:3]) + (" and more" if paths[3:] else "")
            raise RunreelError(
                f"the runs have left the tables, but rows of theirs remain in {named}. Another "
                f"engine wrote that under the data path of the table {name}, and it may be another "
                "table's; delete it, and erase again"
            )


def _refuse_if_held(lake: Lake, files: FileIndex, run_ids: Collection[str]) -> None:
    for name in _TABLES:
        if (table := lake.table(name)) is None:
            continue
        for snapshot_id, ref in commits.held(table).items():
            if files.holding(table, run_ids, table.snapshot_by_id(snapshot_id)):
                raise RunreelError(
                    f"the tag or branch {ref!r} of the table {name} holds a run that is to be "
                    "erased; drop it, and erase again"
                )
