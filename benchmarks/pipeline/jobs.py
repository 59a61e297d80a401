"""Runs the real stream job and sink on the real servers, and watches them from outside."""

import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

import psutil
from confluent_kafka import Consumer, TopicPartition

from benchmarks.bench import variables
from benchmarks.pipeline.traffic import Messages
from runreel.kafka import clients
from runreel.settings import Settings
from runreel.sinks.iceberg.lake import Lake
from runreel.warehouse.reader import Warehouse


@contextmanager
def running(settings: Settings, names: Sequence[str]) -> Iterator[list[psutil.Process]]:
    """Start these jobs, and yield them once each has been given partitions of its own."""
    settings.home.mkdir(parents=True, exist_ok=True)
    clients.ensure_topics(settings)
    logs = [settings.home / f"{name}-{number}.log" for number, name in enumerate(names)]
    jobs = []

    def has_its_share(name: str, log: Path) -> bool:
        shares = log.read_text().partition("assigned partitions [")[2].rpartition("partitions [")[2]
        held = shares.partition("]")[0].count(",") + bool(shares)
        return held == settings.partitions // names.count(name)

    try:
        for name, log in zip(names, logs, strict=True):
            with log.open("w") as file:
                command = [sys.executable, "-m", "runreel", name]
                jobs.append(subprocess.Popen(command, stderr=file, env=variables(settings)))
        wait(lambda: all(map(has_its_share, names, logs)), "the jobs to start", 180)
        yield [psutil.Process(job.pid) for job in jobs]
    finally:
        for job in jobs:
            job.kill()
            job.wait()


def send(settings: Settings, messages: Messages) -> None:
    """Put these on the events topic. Returns once the broker has them."""
    clients.send(clients.new_producer(settings), settings.topic("events"), messages)


def wait(done: Callable[[], bool], what: str, seconds: float = 900) -> None:
    """Poll until `done`, or end the benchmark, naming `what` it waited for."""
    deadline = time.monotonic() + seconds
    while not done():
        if time.monotonic() > deadline:
            raise SystemExit(f"waited {seconds} s for {what}")
        time.sleep(0.2)


def wait_for_rows(settings: Settings, name: str, count: int) -> None:
    """Until the table's snapshot counts that many rows. It reads no data file."""
    lake = Lake(settings)

    def stored() -> int:
        snapshot = (table := lake.table(name)) and table.current_snapshot()
        return int(snapshot.summary["total-records"]) if snapshot else 0

    wait(lambda: stored() >= count, f"{count} rows in {name}")


def wait_for_runs(settings: Settings, run_ids: Sequence[str]) -> None:
    """Until a query finds every one of them."""
    warehouse = Warehouse(settings)
    wait(lambda: len(warehouse.known(run_ids)) == len(run_ids), "the last runs")


def cpu_seconds(process: psutil.Process) -> float:
    """User and system time so far, without its children."""
    return sum(process.cpu_times()[:2])


@contextmanager
def reader(settings: Settings, topic: str) -> Iterator[Consumer]:
    """A consumer of the whole topic, from its start."""
    properties = {"group.id": "benchmark", "enable.auto.commit": False, "fetch.wait.max.ms": 10}
    with closing(Consumer(clients.client_properties(settings, properties))) as consumer:
        numbers = range(settings.partitions)
        consumer.assign([TopicPartition(settings.topic(topic), number, 0) for number in numbers])
        yield consumer
