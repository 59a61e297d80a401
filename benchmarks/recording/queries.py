"""What a recorded query costs, beside OpenTelemetry's instrumentation of the same driver.

The peer keeps the statement; runreel also keeps its parameters and rows, and redacts them. Each
figure includes a twentieth of starting and ending a run. Times are CPU clocks.
"""

import json
import statistics
import subprocess
import sys
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

from benchmarks import peers
from benchmarks.bench import Bench, Result, variables
from benchmarks.recording.capture import runs_in
from benchmarks.recording.queried import OUTSIDE, PEER, PLAIN, QUERIES, RECORDED, RUNS
from runreel.kafka import clients
from tests.kit.servers.postgres import Postgres
from tests.kit.servers.redis_server import redis_server

Rounds = dict[tuple[str, str], list[dict[str, float]]]
"""Each round's CPU seconds, by driver and set-up."""
_DRIVERS, _ROUNDS = ("sqlite3", "psycopg", "redis"), 30
_READS = ("execute", "select", "hgetall")
_PINS = Path(__file__).with_name("driver_peers.txt")


def measure(bench: Bench) -> Iterator[Result]:
    with Postgres() as postgres, redis_server() as port:
        repeats = [_rounds(bench, postgres.uri("postgres"), port) for _ in range(bench.repeats)]
    for driver in _DRIVERS:
        for clock, what in (("thread", "the agent's thread"), ("process", "the whole process")):
            ours, theirs = (_added(repeats, driver, setup, clock) for setup in (RECORDED, PEER))
            measured = f"A recorded {driver} query, added to {what}"
            yield Result(measured, "CPU µs", ours, {PEER: theirs}, target_ratio=1)
        outside = _added(repeats, driver, OUTSIDE, "thread")
        yield Result(f"A {driver} query outside a run, added", "CPU µs", outside, target=2)


def _added(repeats: list[Rounds], driver: str, setup: str, clock: str) -> list[float]:
    pairs = (zip(each[driver, setup], each[driver, PLAIN], strict=True) for each in repeats)
    medians = (statistics.median(a[clock] - b[clock] for a, b in each) for each in pairs)
    return [median / (RUNS * QUERIES) * 1e6 for median in medians]


def _rounds(bench: Bench, *servers: object) -> Rounds:
    """The set-ups take turns, and both tracers are checked to have delivered every query."""
    rounds: Rounds = defaultdict(list)
    exports, count = peers.job_file(bench, {}).with_name("exports"), bench.scaled(_ROUNDS) + 1
    with bench.servers() as settings, peers.receiver(exports) as sending, ExitStack() as running:
        clients.ensure_topics(settings)
        processes = {}
        for setup in (PLAIN, OUTSIDE, RECORDED, PEER):
            python = peers.python(bench, _PINS) if setup == PEER else sys.executable
            started = peers.start(
                python,
                "recording.queried",
                *(setup, *servers),
                given=sending if setup == PEER else variables(settings),
                stdin=subprocess.PIPE,
            )
            processes[setup] = running.enter_context(started)
        for driver in _DRIVERS:
            for number in range(count):
                for setup, process in processes.items():
                    assert process.stdin and process.stdout
                    print(driver, file=process.stdin, flush=True)
                    taken = json.loads(process.stdout.readline())
                    rounds[driver, setup] += [taken] * (number > 0)  # the first only warms up
        steps = [step.name for run in runs_in(settings) for step in run.steps]
    spans = [span["name"] for span in peers.run(peers.python(bench, _PINS), "spans", exports)]
    for name, delivered in ((RECORDED, steps), (PEER, spans)):
        reads = [each for each in delivered if each.lower().endswith(_READS)]
        if len(reads) < (made := len(_DRIVERS) * count * RUNS * QUERIES):
            raise SystemExit(f"{name} delivered {len(reads)} of {made} queries: {set(delivered)}")
    return rounds
