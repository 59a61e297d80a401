"""Events a CPU second from Kafka to a committed table, and how long one run takes on that way."""

import io
import statistics
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import replace

import fastavro
import psutil

from benchmarks.bench import Bench, Result
from benchmarks.pipeline import connect, jobs, traffic
from runreel.kafka import clients
from runreel.producers.ids import new_run_id
from runreel.schemas import codec
from runreel.schemas.events import Error, Event
from runreel.settings import Settings
from runreel.warehouse.reader import Warehouse

_BATCHED = 4  # events a message: a model's step, and the small ones that ride along
_WARM_UP = 40


def measure(bench: Bench) -> Iterator[Result]:
    """Throughput beside its peers, then with twice the workers, then latency."""
    runs = traffic.runs(bench.conversations, bench.scaled(1500))
    events = sum(map(len, runs))
    rates: dict[str, list[float]] = {}
    with bench.servers() as settings, jobs.running(settings, ["stream", "sink"]) as both:
        load = _Load(settings, both, runs)
        for name, new_id in traffic.IDS.items():
            rates[name] = [load.rate(new_id, _BATCHED)[0] for _ in range(bench.repeats)]
        single = [load.rate(new_run_id, 1)[0] for _ in range(bench.repeats)]
        shares = load.shares
    peers = {size: _peers(bench, runs, size) for size in (_BATCHED, 1)}
    peers[1]["Kafka Connect sink"] = connect.rates(bench, runs)
    for name, ours in rates.items():
        title = f"Kafka to table, {name} ids"
        yield Result(title, "events a CPU s", ours, peers[_BATCHED], True, target=10_000)
    title, faust = "Kafka to table, one event a message", "empty Faust agent"
    yield Result(title, "events a CPU s", single, peers[1], True, faust, target_ratio=1)
    alone = [events / stream for stream, _ in shares[2 * bench.repeats :]]
    yield Result("The same, the stream job alone", "events a CPU s", alone, peers[1], True, faust)
    for name, seconds in zip(("stream job", "sink"), zip(*shares, strict=True), strict=True):
        each = [1e6 * spent / events for spent in seconds[: 2 * bench.repeats]]
        yield Result(f"The {name}'s share", "CPU µs an event", each)
    yield from _scaling(bench, runs)
    yield from _latency(bench, runs)


class _Load:
    """Gives the jobs a backlog, and times them until its last run is committed."""

    def __init__(self, settings: Settings, workers: list[psutil.Process], runs: list[list[Event]]):
        self._settings, self._workers, self._runs = settings, workers, runs
        self.shares: list[list[float]] = []
        self._stored = len(runs[:_WARM_UP])
        jobs.send(settings, traffic.messages(runs[:_WARM_UP], new_run_id, _BATCHED))
        jobs.wait_for_rows(settings, "runs", self._stored)

    def rate(self, new_id: Callable[[], str], size: int) -> tuple[float, float]:
        """Events a CPU second of all the jobs, and a second of the clock."""
        messages = traffic.messages(self._runs, new_id, size)
        before, began = list(map(jobs.cpu_seconds, self._workers)), time.monotonic()
        jobs.send(self._settings, messages)
        self._stored += len(self._runs)
        jobs.wait_for_rows(self._settings, "runs", self._stored)
        seconds, events = time.monotonic() - began, sum(map(len, self._runs))
        after = map(jobs.cpu_seconds, self._workers)
        self.shares.append([now - then for now, then in zip(after, before, strict=True)])
        return events / sum(self.shares[-1]), events / seconds


def _peers(bench: Bench, runs: list[list[Event]], size: int) -> dict[str, list[float]]:
    messages, events = traffic.messages(runs, new_run_id, size), sum(map(len, runs))
    with bench.servers() as settings:
        clients.ensure_topics(settings)
        jobs.send(settings, messages)
        where = [settings.kafka, settings.topic("events"), len(messages), bench.folder]
        command = [sys.executable, "-m", "benchmarks.pipeline.empty_faust", *map(str, where)]
        repeats = range(bench.repeats)
        return {
            "bare decoding loop": [events / _bare(settings, len(messages)) for _ in repeats],
            "empty Faust agent": [
                events / float(subprocess.check_output(command)) for _ in repeats
            ],
        }


def _bare(settings: Settings, count: int) -> float:
    schema = codec._schema("Batch", 1).parsed
    with jobs.reader(settings, "events") as consumer:
        began = time.process_time()
        while count:
            for message in consumer.consume(min(count, 1000), 1):
                fastavro.schemaless_reader(io.BytesIO(message.value()[10:]), schema, None)
                count -= 1
        return time.process_time() - began


def _scaling(bench: Bench, runs: list[list[Event]]) -> Iterator[Result]:
    found = []
    for pairs in (2, 1):
        with bench.servers() as shared:
            settings = replace(shared, partitions=4 * pairs)
            with jobs.running(settings, ["stream", "sink"] * pairs) as workers:
                load = _Load(settings, workers, runs)
                rates = [load.rate(new_run_id, _BATCHED) for _ in range(bench.repeats)]
                found.append(list(zip(*rates, strict=True)))
    for unit, two, one in zip(("events a CPU s", "events a second"), *found, strict=True):
        peer = {"one of each on 4": one}
        yield Result("Two stream jobs and sinks on 8 partitions", unit, two, peer, True)


def _latency(bench: Bench, runs: list[list[Event]]) -> Iterator[Result]:
    """Twenty failing runs a second, timed from when their last event is handed to a producer."""
    error = Error(type="KeyError", message="days")
    failing = [[*run[:-1], replace(run[-1], error=error)] for run in runs[: bench.scaled(500)]]
    ended: dict[str, float] = {}
    flagged: dict[str, float] = {}
    stored: dict[str, float] = {}

    def hear_flags() -> None:
        with jobs.reader(settings, "flags") as consumer:
            while len(stored) < len(failing):
                if (message := consumer.poll(0.1)) and message.key().decode() in ended:
                    flagged.setdefault(message.key().decode(), time.monotonic())

    def look_for_rows() -> None:
        warehouse = Warehouse(settings)
        while len(stored) < len(failing):
            found = warehouse.known([run_id for run_id in list(ended) if run_id not in stored])
            stored.update(dict.fromkeys(found, time.monotonic()))
            time.sleep(0.1)

    with bench.servers() as settings, jobs.running(settings, ["stream", "sink"]) as both:
        _Load(settings, both, runs)
        producer, topic = clients.new_producer(settings), settings.topic("events")
        for watch in (hear_flags, look_for_rows):
            threading.Thread(target=watch, daemon=True).start()
        for run in failing:
            *earlier, last = traffic.messages([run], new_run_id, 1)
            clients.send(producer, topic, earlier)
            ended[last[0].decode()] = time.monotonic()
            clients.send(producer, topic, [last])
            time.sleep(0.04)
        jobs.wait(lambda: len(stored) == len(flagged) == len(failing), "the last run", 120)
    for what, seen, target in (("its flag", flagged, 1), ("a queryable row", stored, 10)):
        marks = statistics.quantiles([seen[i] - ended[i] for i in ended], n=100, method="inclusive")
        yield Result(f"End of a run to {what}, p50", "s", [marks[49]])
        yield Result(f"End of a run to {what}, p99", "s", [marks[98]], target=target)
