"""Finds and reads the rows of given runs, without scanning a table.

Manifests and data files never change, so what is learned of one stays true and is cached.
"""

import bisect
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from cachetools import LRUCache
from pyiceberg.manifest import DataFile, ManifestContent, ManifestEntry, ManifestFile
from pyiceberg.table import Table
from pyiceberg.table.snapshots import Snapshot

from runreel.errors import RunreelError
from runreel.settings import MIB
from runreel.sinks import datafiles, names
from runreel.sinks.rows import Row


@dataclass(frozen=True)
class _Footer:
    metadata: pq.FileMetaData
    spans: list[tuple[bytes | None, bytes | None]]
    """The least and the greatest run id of each row group."""


class Files:
    """For one thread."""

    def __init__(self) -> None:
        self._lists: LRUCache[str, list[ManifestFile]] = LRUCache(64)
        self._entries: LRUCache[str, list[ManifestEntry]] = LRUCache(1 << 17, lambda e: len(e) + 50)
        self._ids: LRUCache[str, Any] = LRUCache(256 * MIB, lambda ids: ids.nbytes + 5000)
        self._footers: LRUCache[str, _Footer] = LRUCache(
            2048, lambda f: min(len(f.spans) + 1, 2048)
        )

    def manifests(self, table: Table, snapshot: Snapshot | None = None) -> list[ManifestFile]:
        """Of the current snapshot, unless another is given."""
        if (snapshot := snapshot or table.current_snapshot()) is None:
            return []
        if (found := self._lists.get(snapshot.manifest_list)) is None:
            found = self._lists[snapshot.manifest_list] = snapshot.manifests(table.io)
        return found

    def entries(self, table: Table, manifest: ManifestFile) -> list[ManifestEntry]:
        """Without those of deleted files."""
        if (found := self._entries.get(manifest.manifest_path)) is None:
            found = self._entries[manifest.manifest_path] = manifest.fetch_manifest_entry(table.io)
        return found

    def live(self, table: Table, snapshot: Snapshot | None = None) -> list[DataFile]:
        files: list[DataFile] = []
        for manifest in self.manifests(table, snapshot):
            entries = self.entries(table, manifest) if has_files(manifest) else []
            if entries and manifest.content == ManifestContent.DELETES:
                raise RunreelError(
                    f"another engine left delete files in {'.'.join(table.name())}, which runreel "
                    "does not read; have that engine rewrite the table's data files"
                )
            files += (entry.data_file for entry in entries)
        return files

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
        return set(map(names.base, paths))

    def holding(
        self, table: Table, run_ids: Collection[str], snapshot: Snapshot | None = None
    ) -> list[DataFile]:
        """The files with a row of any of these runs."""
        ordered = sorted(run_id.encode() for run_id in run_ids)
        wanted = pa.array(list(run_ids), pa.large_string())
        column = table.schema().find_field("run_id").field_id
        return [
            file
            for file in self.live(table, snapshot)
            if _spans(
                ordered,
                (file.lower_bounds or {}).get(column),
                (file.upper_bounds or {}).get(column),
            )
            and pc.any(pc.is_in(self.ids_in(table, file.file_path), wanted)).as_py()
        ]

    def rows(
        self,
        table: Table,
        files: Iterable[DataFile],
        run_ids: Collection[str],
        columns: Sequence[str] | None = None,
    ) -> dict[str, list[Row]]:
        """By run id. Only the row groups that can hold these runs are fetched."""
        ordered = sorted(run_id.encode() for run_id in run_ids)
        wanted = pa.array(list(run_ids), pa.large_string())
        found = defaultdict(list)
        for file in files:
            with table.io.new_input(file.file_path).open() as source:
                if (footer := self._footers.get(file.file_path)) is None:
                    footer = self._footers[file.file_path] = _footer(pq.read_metadata(source))
                parquet = pq.ParquetFile(source, metadata=footer.metadata, pre_buffer=True)
                for group, span in enumerate(footer.spans):
                    if _spans(ordered, *span):
                        rows = parquet.read_row_group(group, columns)
                        rows = rows.filter(pc.is_in(rows["run_id"], wanted))
                        for row in rows.to_pylist(maps_as_pydicts="lossy"):
                            found[row["run_id"]].append(row)
        return dict(found)

    def ids_in(self, table: Table, path: str) -> Any:
        if (ids := self._ids.get(path)) is None:
            ids = self._remember(path, datafiles.read_columns(table, path, ["run_id"])["run_id"])
        return ids

    def write(self, table: Table, rows: pa.Table, level: int = datafiles.QUICK) -> list[DataFile]:
        """New files of these rows, which are not yet part of the table."""
        written = list(datafiles.write(table, rows, level))
        for file, run_ids in written:
            self._remember(file.file_path, run_ids)
        return [file for file, _ in written]

    def _remember(self, path: str, run_ids: Any) -> Any:
        ids = self._ids[path] = pc.unique(run_ids).cast(pa.large_string())
        return ids


def has_files(manifest: ManifestFile) -> bool:
    return manifest.has_added_files() or manifest.has_existing_files()


def among(rows: pa.Table, run_ids: Collection[str]) -> Any:
    """For each row, whether it is of one of these runs."""
    return pc.is_in(rows["run_id"], pa.array(list(run_ids), pa.large_string()))


def without(rows: pa.Table, run_ids: Collection[str]) -> pa.Table:
    return rows.filter(pc.invert(among(rows, run_ids)))


def _footer(metadata: pq.FileMetaData) -> _Footer:
    column = metadata.schema.names.index("run_id")
    found = (
        metadata.row_group(n).column(column).statistics for n in range(metadata.num_row_groups)
    )
    spans = [(s.min_raw, s.max_raw) if s and s.has_min_max else (None, None) for s in found]
    return _Footer(metadata, spans)


def _spans(ordered: list[bytes], low: bytes | None, high: bytes | None) -> bool:
    first = bisect.bisect_left(ordered, low or b"")
    return first < len(ordered) and (high is None or ordered[first] <= high)
