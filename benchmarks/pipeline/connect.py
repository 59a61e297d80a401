"""Iceberg's Kafka Connect sink, appending the same events as rows, one a JSON message.

It does less than runreel's two jobs: it does not group, flag, rebuild prompts or merge. Its table
is on the local disk, and its first pass only warms the JVM up.
"""

import json
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import psutil

from benchmarks.bench import Bench
from benchmarks.pipeline import jobs
from runreel.infra import broker, maven
from runreel.kafka import clients
from runreel.producers.ids import new_run_id
from runreel.schemas.events import Event
from runreel.settings import Settings

_ICEBERG, _CONNECT = "1.12.0", "4.1.2"  # the sink needs a class that Kafka 4.4 has moved
_JARS = {  # resolved apart, since Hadoop would bring in an older Jetty than Connect's
    f"connect-{_CONNECT}": (
        *(f"org.apache.kafka:connect-{part}:{_CONNECT}" for part in ("runtime", "json")),
        "org.slf4j:slf4j-simple:1.7.36",
    ),
    f"iceberg-sink-{_ICEBERG}": (
        *(
            f"org.apache.iceberg:iceberg-{p}:{_ICEBERG}"
            for p in ("kafka-connect", "parquet", "orc")
        ),
        *(f"org.apache.hadoop:hadoop-client-{part}:3.4.3" for part in ("api", "runtime")),
        "org.apache.avro:avro:1.12.2",
    ),
}


def rates(bench: Bench, runs: list[list[Event]]) -> list[float]:
    """Events a CPU second, for each repeat."""
    messages = [
        (run_id.encode(), _row(run_id, event))
        for run in runs
        for run_id in [new_run_id()]
        for event in run
    ]
    found = []
    with bench.servers() as settings, _worker(bench, settings) as worker:
        for number in range(1, bench.repeats + 2):
            before = jobs.cpu_seconds(worker)
            jobs.send(settings, messages)
            wanted = number * len(messages)
            jobs.wait(lambda n=wanted: _stored(settings.home) >= n, "Kafka Connect", 300)
            found.append(len(messages) / (jobs.cpu_seconds(worker) - before))
    return found[1:]


def _row(run_id: str, event: Event) -> bytes:
    def text(*names: str) -> str:
        return b"".join(getattr(event, name, None) or b"" for name in names).decode(errors="ignore")

    row = {"run_id": run_id, "seq": event.seq, "name": getattr(event, "name", "")}
    row |= {"request": text("request", "input"), "response": text("response", "output")}
    return json.dumps(row).encode()


def _stored(folder: Path) -> int:
    metadata = folder / "warehouse/bench/steps/metadata"
    try:
        version = int((metadata / "version-hint.text").read_text())
    except (FileNotFoundError, ValueError):
        return 0
    snapshots = json.loads((metadata / f"v{version}.metadata.json").read_text())["snapshots"]
    return max((int(each["summary"]["total-records"]) for each in snapshots), default=0)


@contextmanager
def _worker(bench: Bench, settings: Settings) -> Iterator[psutil.Process]:
    for name, coordinates in _JARS.items():
        if not (bench.cache / name).exists():
            maven.fetch(coordinates, bench.cache / name, bench.say)
    jars, folder = ":".join(f"{bench.cache / name}/*" for name in _JARS), settings.home
    clients.ensure_topics(settings)
    files = {
        "worker.properties": {
            "bootstrap.servers": settings.kafka,
            "listeners": "http://127.0.0.1:0",
            "key.converter": "org.apache.kafka.connect.storage.StringConverter",
            "value.converter": "org.apache.kafka.connect.json.JsonConverter",
            "value.converter.schemas.enable": "false",
            "offset.storage.file.filename": "offsets",
            "offset.flush.interval.ms": 1000,  # an idle task answers a commit only this often
            "plugin.discovery": "service_load",
        },
        "sink.properties": {
            "name": settings.namespace,
            "connector.class": "org.apache.iceberg.connect.IcebergSinkConnector",
            "topics": settings.topic("events"),
            "iceberg.catalog.type": "hadoop",
            "iceberg.catalog.warehouse": folder / "warehouse",
            "iceberg.tables": "bench.steps",
            "iceberg.tables.auto-create-enabled": "true",
            "iceberg.control.topic": settings.topic("flags"),
            "iceberg.control.commit.interval-ms": round(1000 * settings.commit_seconds),
            "iceberg.kafka.bootstrap.servers": settings.kafka,
        },
    }
    folder.mkdir(parents=True, exist_ok=True)
    for name, properties in files.items():
        (folder / name).write_text("".join(f"{k}={v}\n" for k, v in properties.items()))
    command = [broker.java(), "-Xmx1g", "-Djava.net.preferIPv4Stack=true", "-cp", jars]
    command += ["org.apache.kafka.connect.cli.ConnectStandalone", *files]
    with (folder / "connect.log").open("w") as log:
        process = subprocess.Popen(command, cwd=folder, stdout=log, stderr=log)
    try:
        yield psutil.Process(process.pid)
    finally:
        process.kill()
        process.wait()
