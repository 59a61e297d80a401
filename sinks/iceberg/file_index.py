"""Finds and reads the rows of given runs, without scanning a table.

Manifests, data files and delete files never change, so what is learned of one is cached.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

import pyarrow as pa
import pyarrow.compute as pc
from cachetools import LRUCache
from pyiceberg.manifest import DataFile, ManifestContent, ManifestEntry, ManifestFile
from pyiceberg.table import Table
from pyiceberg.table.snapshots import Snapshot
from pyroaring import BitMap

from runreel.settings import MIB
from runreel.sinks import abridging, tables
from runreel.sinks.iceberg import datafiles, file_names, footers, position_deletes
from runreel.sinks.iceberg.footers import Footer, Hashes
from runreel.sinks.iceberg.position_deletes import DeleteManifest, Positions
from runreel.sinks.rows import Row

T = TypeVar("T")
_READERS = 8
_FilesByShard = dict[str | None, list[tuple[bytes | None, bytes | None, DataFile]]]
"""Shard -> its files, each after its least and greatest run id. Other engines' are under None."""


@dataclass(frozen=True)
class Found:
    """Some runs' rows in one snapshot of a table, and where they lie."""

    restoring: bool
    """Whether they are steps with their events, which may be abridged."""
    deleted: Positions
    """What was deleted then from each of the files that were searched."""
    parts: Sequence[tuple[DataFile, list[int], pa.Table]]
    """A file, positions in it, and the rows at those."""

    def rows(self, only: Collection[str] | None = None) -> dict[str, list[Row]]:
        """The rows by run id, with events as they were sent. `only` leaves out other columns."""
        found = defaultdict(list)
        for _, _, part in self.parts:
            names = [name for name in part.schema.names if only is None or name in only]
            for row in part.select(names).to_pylist(maps_as_pydicts="lossy"):
                found[row["run_id"]].append(row)
        for steps in found.values() if self.restoring else ():
            for step, event in zip(steps, abridging.restored(steps), strict=True):
                step["event"] = event
        return dict(found)

    def positions(self, run_ids: Collection[str]) -> Positions:
        """Where these runs' rows are."""
        found: defaultdict[DataFile, BitMap] = defaultdict(BitMap)
        for file, positions, part in self.parts:
            pairs = zip(positions, part["run_id"].to_pylist(), strict=True)
            found[file].update([position for position, run_id in pairs if run_id in run_ids])
        return found

    def stands(self, deleted: Positions) -> bool:
        """Whether, with these deleted from the same files, no row has gone or come back."""
        return all(before <= deleted[file] for file, before in self.deleted.items()) and not any(
            deleted[file].intersect(BitMap(positions)) for file, positions, _ in self.parts
        )


class FileIndex:
    """Finds the data files that hold given runs, and reads their rows, less the deleted ones.

    Whatever reads a snapshot raises RunreelError if it has delete files of a kind that runreel does
    not read. Not thread-safe: it caches manifests, footers, deletes and the files' indexes.
    """

    def __init__(self) -> None:
        self._lists: LRUCache[str, list[ManifestFile]] = LRUCache(64)
        self._entries: LRUCache[str, list[ManifestEntry]] = LRUCache(1 << 17, lambda e: len(e) + 50)
        self._by_shard: LRUCache[str, _FilesByShard] = LRUCache(1024)
        self._numbers: LRUCache[str, dict[str, int]] = LRUCache(1024)
        self._delete_manifests: LRUCache[str, DeleteManifest] = LRUCache(1024)
        self._named: LRUCache[str, dict[str, BitMap]] = LRUCache(
            64 * MIB, lambda named: min(sum(500 + 2 * len(n) for n in named.values()), 64 * MIB)
        )
        self._ids: LRUCache[str, Any] = LRUCache(32 * MIB, lambda ids: ids.nbytes + 5000)
        self._indexes: LRUCache[str, Hashes] = LRUCache(256 * MIB, lambda ids: 8 * len(ids) + 500)
        self._footers: LRUCache[str, Footer] = LRUCache(
            32 * MIB, lambda f: min(f.size_bytes, 32 * MIB)
        )

    def manifests(self, table: Table, snapshot: Snapshot | None = None) -> list[ManifestFile]:
        """The manifests of the current snapshot, unless another is given."""
        if (snapshot := snapshot or table.current_snapshot()) is None:
            return []
        if (found := self._lists.get(snapshot.manifest_list)) is None:
            found = self._lists[snapshot.manifest_list] = snapshot.manifests(table.io)
        return found

    def entries(self, table: Table, manifest: ManifestFile) -> list[ManifestEntry]:
        """A manifest's entries, without those of deleted files."""
        if (found := self._entries.get(manifest.manifest_path)) is None:
            found = self._entries[manifest.manifest_path] = manifest.fetch_manifest_entry(table.io)
        return found

    def live(self, table: Table, snapshot: Snapshot | None = None) -> list[DataFile]:
        """A snapshot's data files. Some of their rows may be deleted."""
        manifests = self._data_manifests(table, snapshot)
        return [entry.data_file for each in manifests for entry in self.entries(table, each)]

    def delete_files(self, table: Table) -> list[DataFile]:
        """The table's delete files, also those whose data files have gone."""
        manifests = self._of_deletes(table)
        return [entry.data_file for each in manifests for entry in self.entries(table, each)]

    def deletions(self, table: Table, files: Iterable[DataFile]) -> dict[DataFile, Positions]:
        """Delete file -> the rows that it deletes from these data files, if it deletes any."""
        if not (manifests := self._of_deletes(table).values()):
            return {}
        possible = [(f, e) for f in files for each in manifests for e in each.possible_for(f)]
        wanted = {entry.data_file for _, entry in possible}
        named = _fetched(self._named, wanted, partial(position_deletes.read, table))
        numbers = [self._sequence_numbers(table, each) for each in self._data_manifests(table)]
        found: defaultdict[DataFile, dict[DataFile, BitMap]] = defaultdict(dict)
        for file, entry in possible:
            if positions := named[entry.data_file.file_path].get(path := file.file_path):
                added = next((each[path] for each in numbers if path in each), 0)
                if added <= (entry.sequence_number or 0):
                    found[entry.data_file][file] = positions
        return dict(found)

    def deleted(self, table: Table, files: Collection[DataFile]) -> Positions:
        """The deleted rows of each of these data files."""
        found = {file: BitMap() for file in files}
        for positions in self.deletions(table, files).values():
            for file, some in positions.items():
                found[file] |= some
        return found

    def refuse_if_unreadable(self, table: Table) -> None:
        """Raise now what reading the table would raise for its delete files."""
        self._of_deletes(table)

    def reachable(self, table: Table) -> set[str]:
        """The base names of all the files that the table's metadata leads to."""
        return set(map(file_names.base, self.reachable_paths(table)))

    def reachable_paths(self, table: Table) -> set[str]:
        """The paths of those files, as the engines that wrote them spell them."""
        metadata = table.metadata
        manifests = {
            m.manifest_path: m for s in metadata.snapshots for m in self.manifests(table, s)
        }
        return {
            table.metadata_location,
            *(entry.metadata_file for entry in metadata.metadata_log),
            *(snapshot.manifest_list for snapshot in metadata.snapshots),
            *(each.statistics_path for each in metadata.statistics),
            *(each.statistics_path for each in metadata.partition_statistics),
            *manifests,
            *(e.data_file.file_path for m in manifests.values() for e in self.entries(table, m)),
        }

    def holding(
        self, table: Table, run_ids: Collection[str], snapshot: Snapshot | None = None
    ) -> list[DataFile]:
        """The files with a row of any of these runs, or, once in 2**64, of one with its hash.

        A deleted row counts, since its bytes are still there.
        """
        shards: defaultdict[str | None, list[str]] = defaultdict(list)
        for run_id in run_ids:
            shards[tables.shard(run_id)].append(run_id)
        shards[None] = list(run_ids)
        wanted = {
            shard: (sorted(map(str.encode, ids)), footers.hashed(ids))
            for shard, ids in shards.items()
        }
        possible = [
            (file, wanted[shard][1])
            for manifest in self._data_manifests(table, snapshot)
            for shard, bounded in self._files_by_shard(table, manifest).items()
            if shard in wanted
            for low, high, file in bounded
            if footers.spans(wanted[shard][0], low, high)
        ]
        indexes = self._indexes_of(table, [file for file, _ in possible])
        return [file for file, ids in possible if footers.overlap(ids, indexes[file.file_path])]

    def rows(
        self,
        table: Table,
        files: Collection[DataFile],
        run_ids: Collection[str],
        columns: Sequence[str] | None = None,
    ) -> dict[str, list[Row]]:
        """These runs' rows in those files, by run id, with events as they were sent."""
        return self.find(table, files, run_ids, columns).rows()

    def find(
        self,
        table: Table,
        files: Collection[DataFile],
        run_ids: Collection[str],
        columns: Sequence[str] | None = None,
    ) -> Found:
        """These runs' rows in those files. Only the row groups that can hold them are fetched."""
        restoring = table.name()[-1] == "steps" and (columns is None or "event" in columns)
        if restoring and columns:
            columns = list(dict.fromkeys([*columns, *abridging.COLUMNS]))
        ordered = sorted(run_id.encode() for run_id in run_ids)
        deleted, parts = self.deleted(table, files), []
        for file in files:
            if (footer := self._footers.get(file.file_path)) is None:
                footer = self._footers[file.file_path] = Footer(table.io, file)
            for first, group in footer.groups(table.io, ordered, columns):
                theirs = pc.indices_nonzero(among(group, run_ids)).to_pylist()
                if kept := [n for n in theirs if first + n not in deleted[file]]:
                    parts.append((file, [first + n for n in kept], group.take(kept)))
        return Found(restoring, deleted, parts)

    def columns(self, table: Table, file: DataFile, columns: Sequence[str]) -> pa.Table:
        """All of a file's rows that are not deleted, with those of the columns that it has."""
        rows = datafiles.read_columns(table, file.file_path, columns)
        return position_deletes.remaining(rows, self.deleted(table, [file])[file])

    def ids_in(self, table: Table, path: str) -> Any:
        """The distinct run ids in one data file, deleted rows' too, as an Arrow array."""
        if (ids := self._ids.get(path)) is None:
            ids = _run_ids(table, path)
            if ids.nbytes < MIB:
                self._ids[path] = ids
        return ids

    def all_ids(self, table: Table) -> set[str]:
        """The id of every run with a row in the table. It reads that column of every file."""
        ids = (
            self.columns(table, file, ["run_id"])["run_id"]
            if deleted
            else self.ids_in(table, file.file_path)
            for file, deleted in self.deleted(table, self.live(table)).items()
        )
        return {run_id for some in ids for run_id in some.drop_null().to_pylist()}

    def write(
        self,
        table: Table,
        rows: pa.Table,
        level: int = datafiles.QUICK,
        like: DataFile | None = None,
    ) -> list[DataFile]:
        """New files of these rows, which are not yet part of the table. See `datafiles.write`."""
        written = list(datafiles.write(table, rows, level, like))
        self._indexes.update((file.file_path, index) for file, index in written)
        return [file for file, _ in written]

    def write_deletes(self, table: Table, positions: Positions) -> list[DataFile]:
        """New delete files for these rows, which are not yet part of the table."""
        written = list(position_deletes.write(table, positions))
        self._named.update((file.file_path, named) for file, named in written)
        return [file for file, _ in written]

    def _data_manifests(self, table: Table, snapshot: Snapshot | None = None) -> list[ManifestFile]:
        self._of_deletes(table, snapshot)
        return list(self._of_kind(table, snapshot, ManifestContent.DATA))

    def _of_deletes(
        self, table: Table, snapshot: Snapshot | None = None
    ) -> dict[ManifestFile, DeleteManifest]:
        found = {}
        for manifest in self._of_kind(table, snapshot, ManifestContent.DELETES):
            if (arranged := self._delete_manifests.get(manifest.manifest_path)) is None:
                arranged = DeleteManifest(table, self.entries(table, manifest))
            found[manifest] = self._delete_manifests[manifest.manifest_path] = arranged
        return found

    def _of_kind(
        self, table: Table, snapshot: Snapshot | None, content: ManifestContent
    ) -> Iterator[ManifestFile]:
        return (m for m in self.manifests(table, snapshot) if m.content == content and has_files(m))

    def _sequence_numbers(self, table: Table, manifest: ManifestFile) -> dict[str, int]:
        if (numbers := self._numbers.get(manifest.manifest_path)) is None:
            entries = self.entries(table, manifest)
            numbers = {entry.data_file.file_path: entry.sequence_number or 0 for entry in entries}
            self._numbers[manifest.manifest_path] = numbers
        return numbers

    def _files_by_shard(self, table: Table, manifest: ManifestFile) -> _FilesByShard:
        if (by_shard := self._by_shard.get(manifest.manifest_path)) is None:
            by_shard, column = {}, table.schema().find_field("run_id").field_id
            for file in (entry.data_file for entry in self.entries(table, manifest)):
                low, high = ((b or {}).get(column) for b in (file.lower_bounds, file.upper_bounds))
                shard = file.partition[0] if file_names.parse(file.file_path) else None
                by_shard.setdefault(shard, []).append((low, high, file))
            self._by_shard[manifest.manifest_path] = by_shard
        return by_shard

    def _indexes_of(self, table: Table, files: Sequence[DataFile]) -> dict[str, Hashes]:
        footers_read = {}

        def read(file: DataFile) -> Hashes:
            footers_read[file.file_path], index = _read_index(table, file)
            return index

        found = _fetched(self._indexes, files, read)
        self._footers.update(footers_read)
        return found


def has_files(manifest: ManifestFile) -> bool:
    """Whether the manifest lists any file that is still in the table."""
    return manifest.has_added_files() or manifest.has_existing_files()


def among(rows: pa.Table, run_ids: Collection[str]) -> Any:
    """For each row, whether it is of one of these runs."""
    return pc.is_in(rows["run_id"], pa.array(list(run_ids), pa.large_string()))


def without(rows: pa.Table, run_ids: Collection[str]) -> pa.Table:
    """The rows that are of none of these runs."""
    return rows.filter(pc.invert(among(rows, run_ids)))


def _fetched(
    cache: LRUCache[str, T], files: Collection[DataFile], read: Callable[[DataFile], T]
) -> dict[str, T]:
    """What `read` gives for each file, by path. Those that are not cached are read side by side."""
    found = {path: cache[path] for file in files if (path := file.file_path) in cache}
    if missing := [file for file in files if file.file_path not in found]:
        with ThreadPoolExecutor(_READERS) as pool:
            for file, value in zip(
                missing, (pool.map if missing[1:] else map)(read, missing), strict=True
            ):
                cache[file.file_path] = found[file.file_path] = value
    return found


def _read_index(table: Table, file: DataFile) -> tuple[Footer, Hashes]:
    footer = Footer(table.io, file)
    if (index := footer.index()) is None:
        index = footers.hashed(_run_ids(table, file.file_path).drop_null().to_pylist())
    return footer, index


def _run_ids(table: Table, path: str) -> Any:
    return pc.unique(datafiles.read_columns(table, path, ["run_id"])["run_id"])
