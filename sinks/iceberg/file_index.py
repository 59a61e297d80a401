"""Finds and reads the rows of given runs, without scanning a table.

Manifests and data files never change, so what is learned of one stays true and is cached.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from cachetools import LRUCache
from pyiceberg.manifest import DataFile, ManifestContent, ManifestEntry, ManifestFile
from pyiceberg.table import Table
from pyiceberg.table.snapshots import Snapshot

from runreel.errors import RunreelError
from runreel.settings import MIB
from runreel.sinks import abridging, tables
from runreel.sinks.iceberg import datafiles, file_names, footers
from runreel.sinks.iceberg.footers import Footer, Hashes
from runreel.sinks.rows import Row

_READERS = 8
_FilesByShard = dict[str | None, list[tuple[bytes | None, bytes | None, DataFile]]]
"""Shard -> its files, each after its least and greatest run id. Other engines' are under None."""


class FileIndex:
    """Finds the data files that hold given runs, and reads their rows.

    Not thread-safe: it caches manifests, footers and each file's index of run ids.
    """

    def __init__(self) -> None:
        self._lists: LRUCache[str, list[ManifestFile]] = LRUCache(64)
        self._entries: LRUCache[str, list[ManifestEntry]] = LRUCache(1 << 17, lambda e: len(e) + 50)
        self._by_shard: LRUCache[str, _FilesByShard] = LRUCache(1024)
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
        """A snapshot's data files. Raises RunreelError if another engine left delete files."""
        manifests = self._data_manifests(table, snapshot)
        return [entry.data_file for each in manifests for entry in self.entries(table, each)]

    def reachable(self, table: Table) -> set[str]:
        """The base names of all the files that the table's metadata leads to."""
        metadata = table.metadata
        manifests = {
            m.manifest_path: m for s in metadata.snapshots for m in self.manifests(table, s)
        }
        paths = [
            table.metadata_location,
            *(entry.metadata_file for entry in metadata.metadata_log),
            *(snapshot.manifest_list for snapshot in metadata.snapshots),
            *(each.statistics_path for each in metadata.statistics),
            *(each.statistics_path for each in metadata.partition_statistics),
            *manifests,
            *(e.data_file.file_path for m in manifests.values() for e in self.entries(table, m)),
        ]
        return set(map(file_names.base, paths))

    def holding(
        self, table: Table, run_ids: Collection[str], snapshot: Snapshot | None = None
    ) -> list[DataFile]:
        """The files with a row of any of these runs, or, once in 2**64, of one with its hash."""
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
        files: Iterable[DataFile],
        run_ids: Collection[str],
        columns: Sequence[str] | None = None,
    ) -> dict[str, list[Row]]:
        """These runs' rows in those files, by run id, with events as they were sent.

        Only the row groups that can hold the runs are fetched.
        """
        restoring = table.name()[-1] == "steps" and (columns is None or "event" in columns)
        if restoring and columns:
            columns = list(dict.fromkeys([*columns, *abridging.COLUMNS]))
        ordered = sorted(run_id.encode() for run_id in run_ids)
        found = defaultdict(list)
        for file in files:
            if (footer := self._footers.get(file.file_path)) is None:
                footer = self._footers[file.file_path] = Footer(table.io, file)
            for group in footer.groups(table.io, ordered, columns):
                for row in group.filter(among(group, run_ids)).to_pylist(maps_as_pydicts="lossy"):
                    found[row["run_id"]].append(row)
        for steps in found.values() if restoring else ():
            for step, event in zip(steps, abridging.restored(steps), strict=True):
                step["event"] = event
        return dict(found)

    def ids_in(self, table: Table, path: str) -> Any:
        """The distinct run ids in one data file, as an Arrow array."""
        if (ids := self._ids.get(path)) is None:
            ids = _run_ids(table, path)
            if ids.nbytes < MIB:
                self._ids[path] = ids
        return ids

    def all_ids(self, table: Table) -> set[str]:
        """The id of every run with a row in the table. It reads that column of every file."""
        ids = (self.ids_in(table, file.file_path).drop_null() for file in self.live(table))
        return {run_id for some in ids for run_id in some.to_pylist()}

    def write(self, table: Table, rows: pa.Table, level: int = datafiles.QUICK) -> list[DataFile]:
        """New files of these rows, which are not yet part of the table."""
        written = list(datafiles.write(table, rows, level))
        self._indexes.update((file.file_path, index) for file, index in written)
        return [file for file, _ in written]

    def _data_manifests(self, table: Table, snapshot: Snapshot | None) -> Iterator[ManifestFile]:
        for manifest in filter(has_files, self.manifests(table, snapshot)):
            if manifest.content == ManifestContent.DELETES and self.entries(table, manifest):
                raise RunreelError(
                    f"another engine left delete files in {'.'.join(table.name())}, which runreel "
                    "does not read; have that engine rewrite the table's data files"
                )
            yield manifest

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
        found = {path: self._indexes[path] for f in files if (path := f.file_path) in self._indexes}
        if missing := [file for file in files if file.file_path not in found]:
            with ThreadPoolExecutor(_READERS) as pool:
                read = (pool.map if missing[1:] else map)(partial(_read_index, table), missing)
                for file, (footer, index) in zip(missing, read, strict=True):
                    self._footers[file.file_path] = footer
                    self._indexes[file.file_path] = found[file.file_path] = index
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


def _read_index(table: Table, file: DataFile) -> tuple[Footer, Hashes]:
    footer = Footer(table.io, file)
    if (index := footer.index()) is None:
        index = footers.hashed(_run_ids(table, file.file_path).drop_null().to_pylist())
    return footer, index


def _run_ids(table: Table, path: str) -> Any:
    return pc.unique(datafiles.read_columns(table, path, ["run_id"])["run_id"])
