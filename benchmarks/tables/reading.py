"""One run among a million on S3, a failure rate over all of them, and a command's start."""

import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from unittest import mock

import duckdb
import pyarrow.parquet as pq
from pyiceberg.catalog import load_catalog
from pyiceberg.expressions import EqualTo

import runreel
from benchmarks.bench import Bench, Result, variables
from benchmarks.tables import counting, fleet
from runreel.settings import Settings
from runreel.sinks.iceberg import datafiles
from runreel.sinks.iceberg.file_index import FileIndex
from runreel.sinks.iceberg.lake import Lake
from runreel.warehouse.analysis import rates, reports
from runreel.warehouse.reader import Warehouse

RUNS = 1_000_000
_SCAN, _LOCAL = "PyIceberg scan", "DuckDB on a local file"
_BY = ("service", "day")
_LOOKED_UP, _SCANNED = 20, 2


def measure(bench: Bench) -> Iterator[Result]:
    """Time look-ups and failure rates over a large fleet on S3, beside PyIceberg and DuckDB."""
    helps = [_command(os.environ.copy(), "--help") for _ in range(bench.repeats + 1)][1:]
    yield Result("`runreel --help`", "s", helps, target=0.3)
    count = bench.scaled(RUNS)
    for ids in ("time-ordered", "random"):
        with bench.servers() as settings:
            bench.say(f"storing {count:,} runs with {ids} ids")
            run_ids = fleet.fill(settings, bench.conversations, count, ids == "random")
            among = f"among {count:,} runs, {ids} ids"
            yield from _look_ups(bench, settings, run_ids, among)
            shown = [_command(variables(settings), "show", i) for i in run_ids[: bench.repeats]]
            yield Result(f"Cold `runreel show` {among}", "s", shown, target=2)
            if ids == "time-ordered":
                yield from _rates(bench, settings, count)


def _look_ups(bench: Bench, settings: Settings, run_ids: list[str], among: str) -> Iterator[Result]:
    """A warm process has read another run from each file. It keeps footers, and never rows."""
    tables = [Lake(settings).create(name) for name in ("runs", "steps")]
    warming = {
        datafiles.bounds(t, file, "run_id")[0] for t in tables for file in FileIndex().live(t)
    }
    rounds = [run_ids[n :: bench.repeats][:_LOOKED_UP] or run_ids for n in range(bench.repeats)]
    scan = _scanner(settings)
    with mock.patch.dict(os.environ, variables(settings)):
        for run_id in warming:
            runreel.reproduce(run_id)
        ours = [_median_ms(runreel.reproduce, some) for some in rounds]
        if scan(run_ids[-1]) != len(runreel.reproduce(run_ids[-1]).steps):
            raise SystemExit("the scan and `reproduce` found different steps")
    theirs = [_median_ms(scan, some[:_SCANNED]) for some in rounds]
    yield Result(
        f"Warm `reproduce` {among}", "ms", ours, {_SCAN: theirs}, target_ratio=10, target=25
    )

    with counting.relay(settings.catalog["s3.endpoint"]) as (address, seen):
        relayed = replace(settings, catalog={**settings.catalog, "s3.endpoint": address})

        def requests(read: Callable[[str], object], run_id: str) -> float:
            seen.clear()
            read(run_id)
            return len(seen)

        with mock.patch.dict(os.environ, variables(relayed)):
            cold = requests(runreel.reproduce, run_ids[0])
            for run_id in warming:
                runreel.reproduce(run_id)
            ours = [max(requests(runreel.reproduce, i) for i in some) for some in rounds]
        (scan := _scanner(relayed))(run_ids[-1])
        theirs = [requests(scan, run_ids[0])]
    yield Result(f"Warm `reproduce` {among}", "S3 requests", ours, {_SCAN: theirs}, target=4)
    yield Result(f"A process's first `reproduce` {among}", "S3 requests", [cold])


def _scanner(settings: Settings) -> Callable[[str], int]:
    """PyIceberg as it comes, with its tables loaded once. It returns the run's number of steps."""
    ours = Lake(settings).create("runs").catalog
    plain = {name: value for name, value in ours.properties.items() if name != "py-io-impl"}
    catalog = load_catalog(ours.name, **plain)
    runs, steps = (catalog.load_table((settings.namespace, name)) for name in ("runs", "steps"))

    def scan(run_id: str) -> int:
        runs.scan(EqualTo("run_id", run_id)).to_arrow()
        return len(steps.scan(EqualTo("run_id", run_id)).to_arrow())

    return scan


def _rates(bench: Bench, settings: Settings, count: int) -> Iterator[Result]:
    path, sql = bench.folder / "runs.parquet", reports.failures(_BY, None)
    batches = Warehouse(settings).arrow("SELECT * EXCLUDE (events) FROM runs")
    pq.write_table(batches.read_all(), path, compression="zstd", row_group_size=122_880)
    local = duckdb.connect(config={"autoinstall_known_extensions": False})
    local.execute("SET TimeZone = 'UTC'")
    local.read_parquet(str(path)).create_view("runs")
    expected = local.execute(sql).fetchall()
    first, again, theirs = [], [], []
    for _ in range(bench.repeats):
        ask = partial(rates.failures, Warehouse(settings), _BY, None)
        first.append(_ms(ask))
        again.append(_ms(ask))
        theirs.append(_ms(lambda: local.execute(sql).fetchall()))
        if [tuple(row.values())[:5] for row in ask()] != expected:
            raise SystemExit("the warehouse and the local file give different rates")
    what = f"Failure rate by service and day over {count:,} runs"
    yield Result(f"{what}, first query", "ms", first, {_LOCAL: theirs}, target=1000)
    yield Result(f"{what}, warm", "ms", again, {_LOCAL: theirs}, target_ratio=1 / 3, target=1000)


def _command(environment: dict[str, str], *arguments: str) -> float:
    """Seconds for a new process, which may cache bytecode like any installed code."""
    environment.pop("PYTHONDONTWRITEBYTECODE", None)
    command = [str(Path(sys.executable).with_name("runreel")), *arguments]
    return _ms(partial(subprocess.check_output, command, env=environment)) / 1000


def _median_ms(read: Callable[[str], object], run_ids: Sequence[str]) -> float:
    return statistics.median(_ms(partial(read, run_id)) for run_id in run_ids)


def _ms(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return 1000 * (time.perf_counter() - began)
