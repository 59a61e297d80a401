"""Writes the manifests of a snapshot that is about to be committed."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from copy import deepcopy

from pyiceberg.avro.file import AvroOutputFile
from pyiceberg.manifest import (
    DataFile,
    ManifestContent,
    ManifestEntry,
    ManifestEntryStatus,
    ManifestFile,
    ManifestWriterV2,
    write_manifest_list,
)
from pyiceberg.table import Table
from pyiceberg.table.snapshots import (
    Operation,
    Snapshot,
    SnapshotSummaryCollector,
    Summary,
    update_snapshot_summaries,
)

from runreel.sinks.iceberg import file_names, size_tiers
from runreel.sinks.iceberg.file_index import FileIndex, has_files
from runreel.sinks.iceberg.position_deletes import is_delete_file

_ENTRIES_A_MANIFEST, _FEWEST_MERGED = 256, 8


class PendingSnapshot:
    """One change of files, which can be laid over whichever snapshot is current.

    It takes the place of PyIceberg's snapshot producer, which would merge every manifest of the
    table each time that it merges any.
    """

    def __init__(
        self, table: Table, files: FileIndex, added: Sequence[DataFile], removed: Sequence[DataFile]
    ) -> None:
        self._table, self._files, self._removed = table, files, removed
        self.added = list(added)
        self._gone = {file.file_path for file in removed}
        self._reusable: dict[tuple[str, ...], list[ManifestFile]] = {}
        self.snapshot_id = table.metadata.new_snapshot_id()
        self.began = file_names.last_commit(table)
        self.written: list[str] = []
        self.has_delete_files = False
        """Whether the table has any in the snapshot that was written last."""

    def add(self, more: Sequence[DataFile]) -> None:
        """Have later snapshots add these files too."""
        self.added += more
        self._reusable.pop((), None)

    def snapshot(self, operation: Operation) -> Snapshot:
        """Write the manifests for a child of the current snapshot, and return that child."""
        metadata, path = self._table.metadata, self._new_path()
        parent, number = metadata.current_snapshot(), metadata.next_sequence_number()
        parent_id = parent.snapshot_id if parent else None
        # The list's writer stamps this attempt's sequence number on the manifests that it is given.
        # With an earlier attempt's number, other engines would take our deletes for ones they saw.
        manifests = [deepcopy(m) if m.sequence_number < 0 else m for m in self._manifests()]
        self.has_delete_files = any(
            m.content == ManifestContent.DELETES and has_files(m) for m in manifests
        )
        output = self._table.io.new_output(path)
        with write_manifest_list(2, output, self.snapshot_id, parent_id, number, "deflate") as out:
            out.add_manifests(manifests)
        fields = {
            "snapshot_id": self.snapshot_id,
            "parent_snapshot_id": parent_id,
            "sequence_number": number,
            "manifest_list": path,
            "summary": self._summary(operation, parent),
            "schema_id": metadata.current_schema_id,
        }
        return Snapshot.model_validate(fields)

    def _manifests(self) -> Iterator[ManifestFile]:
        """The new snapshot's manifests. A retry reuses what an earlier attempt wrote."""
        touched, untouched = [], {}
        for manifest in filter(has_files, self._files.manifests(self._table)):
            paths = (entry.data_file.file_path for entry in self._entries([manifest]))
            if manifest.deleted_files_count or (self._gone and not self._gone.isdisjoint(paths)):
                touched.append(manifest)
            else:
                untouched[manifest.manifest_path] = manifest
        kinds = defaultdict(list)
        for manifest in untouched.values():
            kinds[manifest.content, manifest.partition_spec_id].append(manifest)
        merged = [
            group
            for alike in kinds.values()
            for group in size_tiers.groups(
                alike, _live_entries, _ENTRIES_A_MANIFEST, _FEWEST_MERGED
            )
        ]

        if () not in self._reusable:
            status = ManifestEntryStatus.ADDED
            self._reusable[()] = self._write(
                ManifestEntry.from_args(status=status, snapshot_id=self.snapshot_id, data_file=file)
                for file in self.added
            )
        yield from self._reusable[()]
        for group in filter(None, [touched, *merged]):
            key = tuple(manifest.manifest_path for manifest in group)
            if key not in self._reusable:
                self._reusable[key] = self._write(map(self._carried_over, self._entries(group)))
            yield from self._reusable[key]
            untouched = {path: each for path, each in untouched.items() if path not in key}
        yield from untouched.values()

    def _entries(self, manifests: Iterable[ManifestFile]) -> Iterator[ManifestEntry]:
        for manifest in manifests:
            yield from self._files.entries(self._table, manifest)

    def _carried_over(self, entry: ManifestEntry) -> ManifestEntry:
        gone = entry.data_file.file_path in self._gone
        return ManifestEntry.from_args(
            status=ManifestEntryStatus.DELETED if gone else ManifestEntryStatus.EXISTING,
            snapshot_id=self.snapshot_id if gone else entry.snapshot_id,
            sequence_number=entry.sequence_number,
            file_sequence_number=entry.file_sequence_number,
            data_file=entry.data_file,
        )

    def _write(self, entries: Iterable[ManifestEntry]) -> list[ManifestFile]:
        """Removed files get a manifest of their own, which the next commit simply leaves out."""
        kinds = defaultdict(list)
        for entry in entries:
            file = entry.data_file
            kinds[file.spec_id, is_delete_file(file), entry.status].append(entry)
        table, manifests = self._table, []
        for (spec_id, of_deletes, _), alike in kinds.items():
            for start in range(0, len(alike), _ENTRIES_A_MANIFEST):
                spec, output = table.specs()[spec_id], table.io.new_output(self._new_path())
                kind = _DeleteManifestWriter if of_deletes else ManifestWriterV2
                writer = kind(spec, table.schema(), output, self.snapshot_id, "deflate")
                with writer:
                    for entry in alike[start : start + _ENTRIES_A_MANIFEST]:
                        writer.add_entry(entry)
                manifests.append(writer.to_manifest_file())
        return manifests

    def _summary(self, operation: Operation, parent: Snapshot | None) -> Summary:
        collector, schema, specs = (
            SnapshotSummaryCollector(),
            self._table.schema(),
            self._table.specs(),
        )
        for file in self.added:
            collector.add_file(file, schema, specs[file.spec_id])
        for file in self._removed:
            collector.remove_file(file, schema, specs[file.spec_id])
        # PyIceberg adds up the totals of any operation but `replace`.
        counted = Summary(Operation.OVERWRITE, **collector.build())
        totalled = update_snapshot_summaries(counted, parent.summary if parent else None)
        return Summary(operation, **totalled.additional_properties)

    def _new_path(self) -> str:
        name = file_names.manifest(self._table, self.began)
        self.written.append(self._table.location_provider().new_metadata_location(name))
        return self.written[-1]


class _DeleteManifestWriter(ManifestWriterV2):
    """PyIceberg writes only manifests of data files. Those of deletes differ in two labels."""

    def content(self) -> ManifestContent:
        return ManifestContent.DELETES

    def new_writer(self) -> AvroOutputFile[ManifestEntry]:
        writer = super().new_writer()
        writer.metadata = writer.metadata | {"content": "deletes"}
        return writer


def files_named_in(table: Table, path: str) -> set[str] | None:
    """The base names of a manifest's data files, deleted ones too. None if it is unreadable."""
    manifest = ManifestFile.from_args(manifest_path=path, partition_spec_id=0)
    try:
        entries = manifest.fetch_manifest_entry(table.io, discard_deleted=False)
    except (FileNotFoundError, EOFError, ValueError):
        return None
    return {file_names.base(entry.data_file.file_path) for entry in entries}


def _live_entries(manifest: ManifestFile) -> int:
    return (manifest.added_files_count or 0) + (manifest.existing_files_count or 0)
