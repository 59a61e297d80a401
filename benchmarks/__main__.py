"""Measures runreel beside its peers, prints the table and draws the chart."""

import argparse
import importlib
import json
import os
import signal
import tempfile
from dataclasses import asdict
from pathlib import Path

from benchmarks import report, workload
from benchmarks.bench import Bench, Result
from runreel import settings

MEASURES = {
    "capture": "recording",
    "watch": "recording",
    "queries": "recording",
    "storage": "tables",
    "ingest": "pipeline",
    "labels": "tables",
    "memory": "pipeline",
    "proof": "replaying",
    "reading": "tables",
    "replay": "replaying",
    "upkeep": "tables",
    "viewer": "tables",
}
"""Modules, and their folders. Each has `measure(bench) -> Iterator[Result]`."""
_SHARED = Path(__file__).parents[2] / "shared/data/tau-bench/airline-gpt-4o.json"


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("measures", nargs="*", help=f"of {', '.join(MEASURES)}; all by default")
    parser.add_argument("--data", type=Path, default=_SHARED, help="τ-bench's airline trajectories")
    parser.add_argument("--scale", type=float, default=1.0, help="of every size; try 0.05")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--out", type=Path, default=Path("build/benchmarks"), help="for results")
    options = parser.parse_args()
    if unknown := set(options.measures) - set(MEASURES):
        parser.error(f"there is no measure {', '.join(unknown)}")
    if not options.data.is_file():
        parser.error(f"{options.data} is missing; docs/benchmarks.md says where to get it")

    cache = settings.load().cache / "benchmarks"
    for name in [name for name in os.environ if name.startswith(("RUNREEL_", "AWS_"))]:
        if name not in ("RUNREEL_CACHE", "AWS_CA_BUNDLE"):  # it reaches only servers it starts
            del os.environ[name]
    os.environ |= {"AWS_EC2_METADATA_DISABLED": "true", "RUNREEL_CONFIG": os.devnull}
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    for folder in (cache, options.out):
        folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="runreel-bench-") as scratch:
        os.environ["RUNREEL_HOME"] = f"{scratch}/home"
        conversations = workload.real(options.data)
        bench = Bench(conversations, Path(scratch), cache, options.scale, options.repeats)
        try:
            for name in options.measures or MEASURES:
                bench.say(f"measuring {name}")
                module = importlib.import_module(f"benchmarks.{MEASURES[name]}.{name}")
                found = module.measure(bench)
                text = json.dumps([asdict(result) for result in found], indent=1)
                (options.out / f"{name}.json").write_text(text)
        finally:
            bench.stop_servers()

    kept = [options.out / f"{name}.json" for name in options.measures or MEASURES]
    results = [Result(**each) for path in kept for each in json.loads(path.read_text())]
    print(report.table(results))
    report.draw(results, options.out / "chart.svg")
    bench.say(f"the chart and every figure are in {options.out}")


main()
