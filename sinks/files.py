"""Finds and reads the rows of given runs, without scanning a table.

Manifests and data files never change, so what is learned of one stays true and is cached.
"""

import bisect
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from cachetools import LRUCache
from pyiceberg.manifest import DataFile, ManifestContent, ManifestFile
from pyiceberg.table import Table

from runreel.errors import RunreelError
from runreel.settings import MIB
from runreel.sinks.rows import Row


class Files:
    def __init__(self) -> None:
        self._manifests: LRUCache[str, list[DataFile]] = LRUCache(1 << 20, lambda f: len(f) + 500)
        self._ids: LRUCache[str, Any] = LRUCache(256 * MIB, lambda ids: ids.nbytes + 500)

    def live(self, table: Table) -> list[DataFile]:
        snapshot = table.current_snapshot()
        manifests = snapshot.manifests(table.io) if snapshot else []
        return [file for manifest in manifests for file in self._listed(table, manifest)]

    def holding(self, table: Table, run_ids: Collection[str]) -> list[DataFile]:
        """The files with a row of any of these runs."""
        ordered = sorted(run_id.encode() for run_id in run_ids)
        wanted = pa.array(list(run_ids), pa.large_string())
        column = table.schema().find_field("run_id").field_id
        return [
            file
            for file in self.live(table)
            if _spans(
                ordered,
                (file.lower_bounds or {}).get(column),
                (file.upper_bounds or {}).get(column),
            )
            and pc.any(pc.is_in(self._ids_in(table, file), wanted)).as_py()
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
                parquet = pq.ParquetFile(source, pre_buffer=True)
                for group in _groups(parquet, ordered):
                    rows = parquet.read_row_group(group, columns)
                    rows = rows.filter(pc.is_in(rows["run_id"], wanted))
                    for row in rows.to_pylist(maps_as_pydicts="lossy"):
                        found[row["run_id"]].append(row)
        return dict(found)

    def without(self, table: Table, file: DataFile, run_ids: Collection[str]) -> pa.Table:
        """The file's rows, less those of these runs."""
        with table.io.new_input(file.file_path).open() as source:
            rows = pq.ParquetFile(source, pre_buffer=True).read()
        unwanted = pa.array(list(run_ids), pa.large_string())
        return rows.filter(pc.invert(pc.is_in(rows["run_id"], unwanted)))

    def remember(self, file: DataFile, run_ids: Any) -> None:
        self._ids[file.file_path] = pc.unique(run_ids).cast(pa.large_string())

    def _listed(self, table: Table, manifest: ManifestFile) -> list[DataFile]:
        if (files := self._manifests.get(manifest.manifest_path)) is None:
            files = [entry.data_file for entry in manifest.fetch_manifest_entry(table.io)]
            if files and manifest.content == ManifestContent.DELETES:
                raise RunreelError(
                    f"another engine left delete files in {'.'.join(table.name())}, which runreel "
                    "does not read; have that engine rewrite the table's data files"
                )
            self._manifests[manifest.manifest_path] = files
        return files

    def _ids_in(self, table: Table, file: DataFile) -> Any:
        if file.file_path not in self._ids:
            with table.io.new_input(file.file_path).open() as source:
                self.remember(
                    file, pq.ParquetFile(source, pre_buffer=True).read(["run_id"])["run_id"]
                )
        return self._ids[file.file_path]


def _groups(parquet: pq.ParquetFile, ordered: list[bytes]) -> Iterator[int]:
    column = parquet.schema.names.index("run_id")
    for group in range(parquet.num_row_groups):
        bounds = parquet.metadata.row_group(group).column(column).statistics
        if not (bounds and bounds.has_min_max) or _spans(ordered, bounds.min_raw, bounds.max_raw):
            yield group


def _spans(ordered: list[bytes], low: bytes | None, high: bytes | None) -> bool:
    first = bisect.bisect_left(ordered, low or b"")
    return first < len(ordered) and (high is None or ordered[first] <= high)
