"""Expires snapshots, and deletes the files that nothing refers to or ever will.

Replaced files and orphans are found alike, by listing. A note beside the table says since when
each has been unused, and its grace period counts from then.
"""

import logging
import re
import time
from collections.abc import Callable, Collection
from dataclasses import dataclass

import pyarrow as pa

from runreel.sinks.iceberg import Table, commits, datafiles, file_names, manifests, table_folder
from runreel.sinks.iceberg.file_index import FileIndex
from runreel.sinks.iceberg.lake import Lake
from runreel.sinks.iceberg.table_folder import ListedFile

log = logging.getLogger("runreel.maintenance")
SWEEPS_A_GRACE = 4
_FOREIGN_SECONDS = 3 * 86_400  # no fence stops another engine, so this is how long it may take
_DELETED_AT_ONCE = 500
_METADATA = re.compile(r"v?(\d+)[-.].*metadata\.json")


@dataclass(frozen=True)
class Swept:
    """What one sweep did to one table."""

    expired_snapshots: int = 0
    deleted_files: int = 0
    deleted_bytes: int = 0
    waiting_files: int = 0
    """Unused, and still in their grace period."""


def sweep(
    table: Table,
    files: FileIndex,
    grace: float,
    *,
    patient: bool = True,
    dry_run: bool = False,
    stopped: Callable[[], bool] = lambda: False,
) -> Swept:
    """Expire old snapshots, and delete the files that have been unused for `grace` seconds.

    If `patient`, only writers that began before the last sweep have to start again.
    """
    # 1. List, and only then read the table, so that no committed file can look unused.
    note = table_folder.read_note(table, "unused")
    listed = table_folder.listing(table, files.reachable_paths(table))
    table.refresh()
    expired = commits.expire_snapshots(table, time.time() - grace / SWEEPS_A_GRACE, dry_run)

    # 2. Make sure that what is unused stays so.
    fence = note.get("next_fence", 0) if patient else table.metadata.next_sequence_number()
    fence, unused = min(fence, table.metadata.next_sequence_number()), _unused(table, files, listed)
    began = (name.began for file in unused if (name := file_names.parse(file.path)))
    if not dry_run:
        if any(commits.fence(table) <= number < fence for number in began):
            commits.raise_fence(table, files, fence)
            unused = _unused(table, files, listed)
        fence = commits.fence(table)
    now = time.time()
    dead = [file for file in unused if _is_uncommittable(table, file, fence, now)]

    # 3. Note since when, and delete what has had its time.
    known = note.get("since", {})
    since = {name: known.get(name, now) for name in (file_names.base(file.path) for file in dead)}
    due = [file for file in dead if since[file_names.base(file.path)] <= now - grace]
    if not dry_run:
        next_fence = table.metadata.next_sequence_number()
        table_folder.write_note(table, "unused", {"since": since, "next_fence": next_fence})
        for start in range(0, len(due), _DELETED_AT_ONCE):
            table_folder.delete(table, due[start : start + _DELETED_AT_ONCE])
            if stopped():
                del due[start + _DELETED_AT_ONCE :]
                break
    return Swept(expired, len(due), sum(file.size for file in due), len(unused) - len(due))


def scrub(lake: Lake, files: FileIndex, name: str, run_ids: Collection[str]) -> int:
    """Once the runs have left the table: delete, with no grace, every file that may hold them."""
    commits.retry_on_conflict(
        lambda: commits.raise_fence(lake.create(name), files, drop_history=True)
    )
    table = lake.create(name)
    listed = table_folder.listing(table)
    unused = commits.retry_on_conflict(lambda: _unused(table.refresh(), files, listed))
    fence, now, wanted = commits.fence(table), time.time(), set(run_ids)
    unwanted = {file for file in unused if _is_uncommittable(table, file, fence, now)}

    # Another engine may be about to commit its files, so they go only if they have to.
    foreign = [file for file in unused if file not in unwanted and not file_names.parse(file.path)]
    unwanted |= {f for f in foreign if f.path.endswith(".parquet") and _may_hold(table, f, wanted)}
    left = {file_names.base(file.path) for file in listed if file not in unwanted}
    unwanted |= {
        f for f in foreign if f.path.endswith(".avro") and _describes_deleted_file(table, f, left)
    }
    table_folder.delete(table, unwanted)
    return len(unwanted)


def holding_elsewhere(table: Table, files: FileIndex, run_ids: Collection[str]) -> list[str]:
    """Other engines' files with rows of these runs, where tables may share a folder.

    They are not known to be this table's, so `scrub` leaves them.
    """
    used, wanted = files.reachable(table), set(run_ids)
    return [
        file.path
        for file in table_folder.unattributed(table)
        if file.path.endswith(".parquet")
        and file_names.base(file.path) not in used
        and _may_hold(table, file, wanted, if_torn=False)
    ]


def _unused(table: Table, files: FileIndex, listed: list[ListedFile]) -> list[ListedFile]:
    owners = {file: name.owner for file in listed if (name := file_names.parse(file.path))}
    if set(owners.values()) - {file_names.owner(table)}:
        log.warning(
            "%s also holds a table that was dropped, or is in another catalog; "
            "only files that are surely this table's are deleted",
            table.location(),
        )
        listed = [file for file, owner in owners.items() if owner == file_names.owner(table)]
    used = files.reachable(table)
    return [file for file in listed if file_names.base(file.path) not in used]


def _is_uncommittable(table: Table, unused: ListedFile, fence: int, now: float) -> bool:
    """Whether no writer can commit it any more."""
    if name := file_names.parse(unused.path):
        return name.began < fence
    version, current = (
        _METADATA.fullmatch(file_names.base(path))
        for path in (unused.path, table.metadata_location)
    )
    if version and current:
        return int(version[1]) < int(current[1])
    return unused.written_at < now - _FOREIGN_SECONDS


def _may_hold(table: Table, file: ListedFile, run_ids: set[str], if_torn: bool = True) -> bool:
    """A delete file may have the content of the rows that it deletes, under `row`."""
    try:
        ids = datafiles.read_columns(table, file.path, ["run_id", "row.run_id"]).flatten()
    except (pa.ArrowInvalid, FileNotFoundError):
        return if_torn
    return any(not run_ids.isdisjoint(column.to_pylist()) for column in ids.columns)


def _describes_deleted_file(table: Table, file: ListedFile, existing: set[str]) -> bool:
    """Whether it is a manifest with the column bounds of a file that is gone."""
    if file_names.base(file.path).startswith("snap-"):
        return False
    named = manifests.files_named_in(table, file.path)
    return named is None or not named <= existing
