"""Bytes stored for each run after `maintain`, beside OpenInference's spans in Parquet."""

import itertools
import json
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

import runreel
from benchmarks import peers, workload
from benchmarks.bench import Bench, Result
from benchmarks.workload import Conversation
from runreel.settings import Settings
from runreel.sinks import tables
from runreel.sinks.iceberg import datafiles, file_names, table_folder
from runreel.sinks.iceberg.file_index import FileIndex
from runreel.sinks.maintenance.one_pass import maintain
from runreel.warehouse.reader import Warehouse

VARIED = 200
_PEER = "OpenInference in zstd Parquet"
_PEER_TIGHT = "the same at runreel's zstd level"


def measure(bench: Bench) -> Iterator[Result]:
    """Store real and varied conversations, and compare their bytes with those of spans."""
    real = bench.conversations[: bench.scaled(len(bench.conversations))]
    others = itertools.islice(workload.endless(bench.conversations), len(bench.conversations), None)
    varied = list(itertools.islice(others, bench.scaled(VARIED)))
    for kind, conversations in {"real": real, "varied": varied}.items():
        count = len(conversations)
        data, metadata = _stored(bench, conversations)
        spans = peers.openinference_spans(bench, conversations)
        levels = {_PEER: None, _PEER_TIGHT: datafiles.FINAL}
        theirs = {name: [_in_parquet(spans, level) / count] for name, level in levels.items()}
        what = f"Stored for each of {count} {kind} runs"
        yield Result(what, "bytes", [data / count], theirs, against=_PEER, target_ratio=2)
        if kind == "real":
            yield Result("Iceberg metadata of those tables, in all", "bytes", [metadata])


def _stored(bench: Bench, conversations: list[Conversation]) -> tuple[int, int]:
    """Of every table: its live data files, and the metadata files that it still refers to."""
    home = Path(tempfile.mkdtemp(dir=bench.folder))
    job = peers.job_file(bench, {"conversations": conversations})
    peers.run(sys.executable, "tables.storage", job, given={"RUNREEL_HOME": str(home)})
    warehouse, files = Warehouse(Settings(home=home)), FileIndex()
    warehouse.catch_up()
    run_ids = warehouse.cohort("status = 'ok' AND unreplayable IS NULL")
    before = [run.events for run in warehouse.trajectories(run_ids)]
    maintain(warehouse.lake, warehouse.settings)
    after = [run.events for run in warehouse.trajectories(run_ids)]
    if len(run_ids) != len(conversations) or before != after:
        raise SystemExit("the runs are not stored whole")
    data = metadata = 0
    for table in filter(None, map(warehouse.lake.table, tables.SCHEMAS)):
        data += sum(file.file_size_in_bytes for file in files.live(table))
        used = {name for name in files.reachable(table) if not name.endswith(".parquet")}
        metadata += sum(
            f.size for f in table_folder.listing(table) if file_names.base(f.path) in used
        )
    return data, metadata


def _in_parquet(spans: list[peers.Span], level: int | None) -> int:
    """One file of one row group, with each span's attributes as JSON."""
    rows = [span | {"attributes": json.dumps(span["attributes"])} for span in spans]
    out = pa.BufferOutputStream()
    pq.write_table(pa.Table.from_pylist(rows), out, compression="zstd", compression_level=level)
    return int(out.getvalue().size)


def _record(conversations: list[Conversation]) -> None:
    from runreel.examples import airline, stand_in

    runreel.init(service="airline")
    with stand_in.serving(lambda request: script.reply()):
        for conversation in conversations:
            airline.airline = script = workload.Script(conversation)
            airline.converse(script.policy)
    runreel.flush()


if __name__ == "__main__":
    _record(json.loads(Path(sys.argv[1]).read_text())["conversations"])
    print("{}")
