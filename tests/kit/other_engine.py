"""What another engine does to the tables, and what other readers make of them.

Its commits are put together from PyIceberg's parts, with none of runreel's code.
"""

import functools
import importlib.resources
import uuid

import duckdb
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pyiceberg import manifest
from pyiceberg.io.pyarrow import schema_to_pyarrow
from pyiceberg.manifest import DataFile, DataFileContent, FileFormat, ManifestContent
from pyiceberg.table import update
from pyiceberg.table.snapshots import Operation, Snapshot, Summary

from runreel import settings
from runreel.sinks.iceberg.lake import Lake
from tests.kit.commands import sql


def table(name):
    return Lake(settings.load()).table(name)


class _DeleteManifest(manifest.ManifestWriterV2):
    def content(self):
        return ManifestContent.DELETES

    @property
    def _meta(self):
        return super()._meta | {"content": "deletes"}


def _field(name, kind, field_id):
    return pa.field(name, kind, False, {"PARQUET:field_id": str(field_id)})


def delete(name, run_id, with_rows=False, **described):
    """Delete a run's rows as Athena does: by position, in files with no bounds on the path."""
    found, files = table(name), []
    for task in found.scan().plan_files():
        rows = pq.ParquetFile(task.file.file_path.removeprefix("file://")).read()
        positions = pc.indices_nonzero(pc.equal(rows["run_id"], run_id)).cast(pa.int64())
        if not len(positions):
            continue
        columns = {
            _field("file_path", pa.string(), 2147483546): [task.file.file_path] * len(positions),
            _field("pos", pa.int64(), 2147483545): positions,
        }
        if with_rows:
            content = rows.take(positions).to_struct_array()
            columns[_field("row", content.type, 2147483544)] = content
        path = found.location_provider().new_data_location(f"{uuid.uuid4()}-deletes.parquet")
        with found.io.new_output(path).create() as output:
            pq.write_table(
                pa.table(list(columns.values()), schema=pa.schema(list(columns))), output
            )
        known = {"content": DataFileContent.POSITION_DELETES, "file_format": FileFormat.PARQUET}
        file = DataFile.from_args(
            file_path=path,
            partition=task.file.partition,
            record_count=len(positions),
            file_size_in_bytes=len(found.io.new_input(path)),
            **known | described,
        )
        files.append(file)
    _commit_deletes(found, files)


def _commit_deletes(found, files):
    metadata, parent = found.metadata, found.current_snapshot()
    snapshot_id, number = metadata.new_snapshot_id(), metadata.next_sequence_number()
    one, listed = (
        found.io.new_output(found.location_provider().new_metadata_location(name))
        for name in (f"{uuid.uuid4()}-m0.avro", f"snap-{snapshot_id}.avro")
    )
    with _DeleteManifest(found.spec(), found.schema(), one, snapshot_id, "deflate") as writer:
        for file in files:
            writer.add(manifest.ManifestEntry.from_args(data_file=file))
    with manifest.write_manifest_list(
        2, listed, snapshot_id, parent.snapshot_id, number, "deflate"
    ) as out:
        out.add_manifests([writer.to_manifest_file(), *parent.manifests(found.io)])
    totals = {k: v for k, v in parent.summary.additional_properties.items() if "total" in k}
    snapshot = Snapshot(
        snapshot_id=snapshot_id,
        parent_snapshot_id=parent.snapshot_id,
        sequence_number=number,
        manifest_list=listed.location,
        summary=Summary(Operation.DELETE, **totals),
    )
    updates = (
        update.AddSnapshotUpdate(snapshot=snapshot),
        update.SetSnapshotRefUpdate(ref_name="main", type="branch", snapshot_id=snapshot_id),
    )
    found.catalog.commit_table(found, (), updates)


def rewrite(name, change=lambda rows: rows):
    """Replace all of a table's files, as a compaction or a copy-on-write UPDATE does."""
    found = table(name)
    rows = change(found.scan().to_arrow())
    found.overwrite(rows.cast(schema_to_pyarrow(found.schema(), include_field_ids=False)))


def set_properties(name, properties):
    table(name).transaction().set_properties(properties).commit_transaction()


@functools.cache
def _duckdb():
    database = duckdb.connect(config={"autoinstall_known_extensions": False})
    for name in ("avro", "iceberg"):
        folder = importlib.resources.files(f"duckdb_extension_{name}")
        database.load_extension(str(next(folder.rglob("*.duckdb_extension"))))
    return database


def agreed(name, *columns):
    """A table's rows in order, once runreel, PyIceberg and DuckDB's Iceberg reader agree."""
    found, listed = table(name), ", ".join(columns)
    scanned = found.scan().select(*columns).to_arrow().select(columns).to_pylist()
    query = f"select {listed} from iceberg_scan(?)"
    alone = _duckdb().execute(query, [found.metadata_location]).fetchall()
    ours, *others = (
        sorted(map(tuple, rows), key=repr)
        for rows in (sql(f"select {listed} from {name}"), map(dict.values, scanned), alone)
    )
    assert others == [ours, ours]
    return ours
