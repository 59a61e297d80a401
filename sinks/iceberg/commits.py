"""One commit to one table: checked again before each retry, and keeping few snapshots.

A table's fence is a sequence number. A writer that read the table before it cannot commit, and
must start again. That makes it safe, whatever the clocks say, to delete such a writer's files.
"""

import math
import random
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Literal, TypeVar

from pyiceberg.catalog import MetastoreCatalog
from pyiceberg.exceptions import CommitFailedException
from pyiceberg.manifest import DataFile
from pyiceberg.table import Table, update
from pyiceberg.table.metadata import TableMetadata
from pyiceberg.table.refs import MAIN_BRANCH, SnapshotRefType
from pyiceberg.table.snapshots import Operation, Snapshot, ancestors_of

from runreel.errors import RunreelError
from runreel.sinks import tables
from runreel.sinks.iceberg import file_names, position_deletes
from runreel.sinks.iceberg.file_index import FileIndex
from runreel.sinks.iceberg.manifests import PendingSnapshot
from runreel.sinks.iceberg.position_deletes import Positions, is_delete_file

T = TypeVar("T")
FENCE = "runreel.fence"
KEPT_SNAPSHOTS = "history.expire.min-snapshots-to-keep"
_USUALLY_KEPT = 8
_RETRIES, _RESTARTS = 40, 10


class Conflict(Exception):
    """Another commit has made this work useless. Read the table again, and start over."""


class Outrun(CommitFailedException):
    """Other writers changed the same files during every attempt. Less work at once may win."""


@dataclass(frozen=True)
class Edit:
    """What one commit does to a table: files in, files out, and properties to set.

    The files may be data files or delete files. `same_rows` tells other engines that only the files
    changed. `drop_history` also removes every older snapshot that no tag or branch holds. `moved`
    says where rows of the removed files are in the added ones; without it, the edit is given up if
    any of those rows is deleted before the commit.
    """

    added: Sequence[DataFile] = ()
    removed: Sequence[DataFile] = ()
    properties: Mapping[str, str] = field(default_factory=dict)
    same_rows: bool = False
    drop_history: bool = False
    moved: Callable[[Positions], Positions] | None = None


def refuse_if_unwritable(table: Table, files: FileIndex) -> None:
    """Raises RunreelError if another engine has made the table one that runreel could damage."""
    if table.metadata.format_version != 2:
        raise RunreelError(f"{'.'.join(table.name())} is no longer an Iceberg v2 table")
    files.refuse_if_unreadable(table)


def commit(
    table: Table,
    files: FileIndex,
    edit: Edit,
    still_true: Callable[[Table], None] = lambda _: None,
    slow: bool = False,
) -> None:
    """Make the edit the table's current snapshot, retrying while other writers get in first.

    `table` is as it was read before the edit's files were written, and is brought up to date.
    `still_true` sees each newer state of it, and raises to give up. So does this, with Conflict.
    After `slow` work the table has surely changed, so the first attempt does not count on it.
    """
    refuse_if_unwritable(table, files)
    pending = PendingSnapshot(table, files, edit.added, edit.removed)
    deleted = files.deleted(table, [file for file in edit.removed if not is_delete_file(file)])
    if slow:
        table.refresh()
    for attempt in range(_RETRIES):
        if attempt or slow:
            try:
                refuse_if_unwritable(table, files)
                still_true(table)
                if fence(table) > pending.began or not _all_live(table, files, edit.removed):
                    raise Conflict
                deleted = _keep_deleted(table, files, edit, pending, deleted)
            except Exception:
                _discard(table, pending)
                raise
        number = table.metadata.next_sequence_number()
        with suppress(CommitFailedException, FileNotFoundError):
            snapshot = pending.snapshot(_operation(edit))
            _send(table, _updates(table, snapshot, edit, _format_version(table, edit, pending)))
            return
        time.sleep(random.uniform(0, 0.01 * min(attempt + 1, 10)))
        table.refresh()

        # A refusal may be the answer to a request that was sent twice, and applied the first time.
        rivals = [each for each in table.snapshots() if each.sequence_number == number]
        if table.snapshot_by_id(pending.snapshot_id):
            return
        if not rivals and table.metadata.next_sequence_number() > number:  # too long ago to tell
            if edit.added and _all_live(table, files, edit.added):
                return
            if fence(table) > pending.began:
                _discard(table, pending, files.reachable(table))
            raise Conflict
    _discard(table, pending)
    raise CommitFailedException("other writers keep getting in first")


def retry_on_conflict(work: Callable[[], T], seconds: float = math.inf) -> T:
    """Do work that reads tables and commits, again after a Conflict or if its files are erased.

    Raises Outrun after ten attempts, or at the first conflict once `seconds` have passed.
    """
    deadline = time.monotonic() + seconds
    for attempt in range(1, _RESTARTS + 1):
        try:
            return work()
        except FileNotFoundError:
            if attempt == _RESTARTS:
                raise
        except Conflict:
            if time.monotonic() > deadline:
                break
    raise Outrun("other writers keep getting in first")


def fence(table: Table) -> int:
    """The table's fence: a writer that read it at a lower sequence number cannot commit."""
    return int(table.properties.get(FENCE, 0))


def raise_fence(
    table: Table,
    files: FileIndex,
    to: int | None = None,
    drop_history: bool = False,
    properties: Mapping[str, str] | None = None,
) -> None:
    """Commit a higher fence: `to`, or by default one that stops every writer that has begun.

    `properties` are set in the same commit.
    """
    to = table.metadata.next_sequence_number() if to is None else to
    before = fence(table)

    def unmoved(newer: Table) -> None:
        if fence(newer) != before:
            raise Conflict

    fenced = {**(properties or {}), FENCE: str(max(to, before))}
    commit(table, files, Edit(properties=fenced, drop_history=drop_history), unmoved)


def held(table: Table) -> dict[int, str]:
    """Snapshot id -> the tag, or the branch other than main, that holds it."""
    found = {}
    for name, ref in table.metadata.refs.items():
        if name != MAIN_BRANCH:
            found[ref.snapshot_id] = name
            if ref.snapshot_ref_type == SnapshotRefType.BRANCH:
                line = ancestors_of(table.snapshot_by_id(ref.snapshot_id), table.metadata)
                found |= {each.snapshot_id: name for each in line}
    return found


def _expirable(table: Table, keep: int) -> list[Snapshot]:
    """All but the newest `keep`, the current one, and those that are held."""
    spared = {*held(table), table.metadata.current_snapshot_id}
    ordered = sorted(table.snapshots(), key=lambda each: each.sequence_number or 0, reverse=True)
    return [each for each in ordered[keep:] if each.snapshot_id not in spared]


def expire_snapshots(table: Table, before: float, dry_run: bool = False) -> int:
    """Remove the snapshots that had a successor by that time, and return how many.

    It removes none if a writer gets in first, since a writer drops old snapshots itself.
    """
    reached = [s.sequence_number or 0 for s in table.snapshots() if s.timestamp_ms <= before * 1000]
    old = _expirable(table, int(table.properties.get(KEPT_SNAPSHOTS, 1)))
    old = [each for each in old if (each.sequence_number or 0) < max(reached, default=0)]
    if old and not dry_run:
        try:
            _send(table, [_removal(old)])
        except CommitFailedException:
            return 0
    return len(old)


def _removal(snapshots: Collection[Snapshot]) -> update.RemoveSnapshotsUpdate:
    ids = [each.snapshot_id for each in snapshots]
    return update.RemoveSnapshotsUpdate.model_validate({"snapshot_ids": ids})


def _keep_deleted(
    table: Table, files: FileIndex, edit: Edit, pending: PendingSnapshot, before: Positions
) -> Positions:
    """See that rows deleted from the removed files since `before` stay deleted in their copies.

    Returns what is deleted from those files now.
    """
    now = files.deleted(table, before.keys())
    if now != before:
        if edit.moved is None or not all(before[file] <= now[file] for file in now):  # a rollback
            raise Conflict
        since = {file: now[file] - before[file] for file in now}
        pending.add(files.write_deletes(table, edit.moved(since)))
    return now


def _format_version(table: Table, edit: Edit, pending: PendingSnapshot) -> dict[str, str]:
    """The property that keeps releases away from our delete files, if it has to change.

    They refuse to read such files, but their maintenance would mistake them for data files.
    """
    wanted = current = table.properties.get(tables.FORMAT_PROPERTY, "1")
    enabled = position_deletes.are_enabled({**table.properties, **edit.properties})
    if current == "1" and any(map(is_delete_file, pending.added)):
        wanted = "2"
    elif current == "2" and not (enabled or pending.has_delete_files):
        wanted = "1"
    return {} if wanted == current else {tables.FORMAT_PROPERTY: wanted}


def _updates(table: Table, snapshot: Snapshot, edit: Edit, more: Mapping[str, str]) -> list[Any]:
    """The metadata changes that make the snapshot current, and drop old ones.

    Even an empty snapshot matters: a commit of properties alone would conflict with nothing.
    """
    main = {"ref_name": MAIN_BRANCH, "type": SnapshotRefType.BRANCH}
    updates: list[Any] = [
        update.AddSnapshotUpdate(snapshot=snapshot),
        update.SetSnapshotRefUpdate.model_validate(main | {"snapshot_id": snapshot.snapshot_id}),
    ]
    if properties := {**edit.properties, **more}:
        updates.append(update.SetPropertiesUpdate(updates=properties))
    if edit.drop_history:
        old = [each for each in table.snapshots() if each.snapshot_id not in held(table)]
    else:
        old = _expirable(table, int(table.properties.get(KEPT_SNAPSHOTS, _USUALLY_KEPT)) - 1)
    if old:
        updates.append(_removal(old))
    return updates


class _SameHistory(update.ValidatableTableRequirement):
    """Requires that the table's snapshots and tags are unchanged.

    Removing a snapshot would also remove a tag that was put on it a moment ago.
    """

    type: Literal["runreel-same-history"] = "runreel-same-history"
    history: str

    def validate(self, base_metadata: TableMetadata | None) -> None:  # type: ignore[override]
        if base_metadata is None or _history(base_metadata) != self.history:
            raise CommitFailedException("the table's snapshots or tags have changed")


def _history(metadata: TableMetadata) -> str:
    refs = sorted((name, ref.snapshot_id) for name, ref in metadata.refs.items())
    return repr((refs, [each.snapshot_id for each in metadata.snapshots]))


def _send(table: Table, updates: Sequence[Any]) -> None:
    main = table.metadata.refs.get(MAIN_BRANCH)
    unmoved = {"ref": MAIN_BRANCH, "snapshot_id": main.snapshot_id if main else None}
    requirements: list[Any] = [
        update.AssertTableUUID(uuid=table.metadata.table_uuid),
        update.AssertRefSnapshotId.model_validate(unmoved),
    ]
    if isinstance(table.catalog, MetastoreCatalog):  # a REST server knows only the standard ones
        requirements.append(_SameHistory(history=_history(table.metadata)))
    # Not through a Transaction, which would retry a conflict by itself, a stale writer's too.
    answer = table.catalog.commit_table(table, tuple(requirements), tuple(updates))
    table.metadata, table.metadata_location = answer.metadata, answer.metadata_location


def _operation(edit: Edit) -> Operation:
    if edit.same_rows:
        return Operation.REPLACE
    # Other engines look for deletes that conflict with their work in overwrites, not in appends.
    deletes = edit.removed or any(map(is_delete_file, edit.added))
    return Operation.OVERWRITE if deletes else Operation.APPEND


def _all_live(table: Table, files: FileIndex, wanted: Collection[DataFile]) -> bool:
    return not wanted or set(wanted) <= {*files.live(table), *files.delete_files(table)}


def _discard(table: Table, pending: PendingSnapshot, spared: Collection[str] = ()) -> None:
    """Delete the files of a commit that was given up. A sweep finds any that stay.

    It is done at once, since they may hold a run that was just erased.
    """
    for path in (*pending.written, *(file.file_path for file in pending.added)):
        if file_names.base(path) not in spared:
            with suppress(OSError):
                table.io.delete(path)
