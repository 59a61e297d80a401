"""The harness's own Kafka and S3, and its agents and jobs, which come back when they die."""

import itertools
import json
import os
import signal
import subprocess
import sys
import threading
import time
from collections import Counter
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from pathlib import Path

import pytest
from confluent_kafka import Consumer, KafkaException, TopicPartition

from runreel import settings
from runreel.infra.stack import Stack
from runreel.kafka import clients
from runreel.schemas import codec
from runreel.schemas.messages import Assembled
from runreel.sinks.iceberg.lake import Lake
from runreel.sinks.writer import Writer
from tests.kit.commands import eventually, runreel_process
from tests.kit.servers.cluster import Cluster
from tests.kit.servers.postgres import Postgres
from tests.kit.servers.spark import spark

SETTINGS = {
    "max_message_bytes": 60_000,
    "heartbeat_seconds": 1,
    "abandon_seconds": 5,
    "fragment_seconds": 4,
    "commit_seconds": 1,
    "maintain_seconds": 5,
    "grace_seconds": 120,
}


def patiently(call, errors=KafkaException):
    """What `call` gives once it stops raising, since the servers have their own troubles."""
    for _ in range(100):
        with suppress(errors):
            return call()
        time.sleep(1)
    return call()


class World:
    """If it is `shared`, it has three brokers, a catalog in Postgres, and Spark."""

    def __init__(self, home, rate, broken="", shared=False):
        self.flushed = {}
        """Run id -> its key, how many of its steps must be stored, and whether its end must."""
        self.corrupt = set()
        """Values that must become dead letters."""
        self.labels = {}
        """Run id -> the last late label that Kafka has confirmed."""
        self.deleted = set()
        """The runs that Spark has deleted or `erase` has erased."""
        self.doomed, self.sending = set(), threading.RLock()
        """The runs that Spark is to delete. Whoever holds the lock sends none of their events."""
        self.cluster = self.spark = None
        self.exits = Counter()
        """How often each kind of process stopped with an error of its own."""
        self.stack = Stack(settings.load(home=home))
        self.wanted = {"agent": 2, "stream": 2, "sink": 2}
        self._rate, self._numbers, self._shared = rate, itertools.count(), shared
        self._alive = {role: [] for role in self.wanted}
        self._lock, self._stop, self._readers = threading.RLock(), threading.Event(), []
        self._variables = os.environ | {
            **{f"RUNREEL_{name.upper()}": str(value) for name, value in SETTINGS.items()},
            "RUNREEL_HOME": str(home),
            "PYTHONPATH": os.pathsep.join([str(Path(__file__).parents[2]), *sys.path]),
            "BREAK": broken,
        }

    def __enter__(self):
        with ExitStack() as servers:
            servers.callback(self._stop_stack)
            self.settings = replace(self.stack.up(["kafka", "s3"]), **SETTINGS)
            if self._shared:
                self._share(servers)
            self._servers = servers.pop_all()
        # Spelled out, so that a process that starts while both servers are down still finds them.
        self._variables |= {
            "RUNREEL_KAFKA": self.settings.kafka,
            "RUNREEL_WAREHOUSE": self.settings.warehouse,
            "RUNREEL_CATALOG": json.dumps(self.settings.catalog),
        }
        self._supervisor = threading.Thread(target=self._supervise)
        self._supervisor.start()
        return self

    def __exit__(self, *_):
        self._stop.set()
        self._supervisor.join()
        for process in itertools.chain(*self._alive.values()):
            process.kill()
            process.wait()
        self._servers.close()

    def _share(self, servers):
        self.cluster = servers.enter_context(Cluster(self.settings.home / "cluster"))
        self.stack.processes.stop(["kafka"], patience=0)
        postgres = servers.enter_context(Postgres())
        database = postgres.new_database()
        catalog = self.settings.catalog | {"uri": postgres.uri(database)}
        self.settings = replace(
            self.settings, kafka=self.cluster.address, catalog=catalog, on_stack=False
        )
        patch = servers.enter_context(pytest.MonkeyPatch.context())
        patch.setenv("AWS_ENDPOINT_URL", catalog["s3.endpoint"])
        patch.setenv("AWS_ACCESS_KEY_ID", catalog["s3.access-key-id"])
        patch.setenv("AWS_SECRET_ACCESS_KEY", catalog["s3.secret-access-key"])
        in_spark = postgres.as_catalog(database, self.settings.warehouse)
        self.spark = servers.enter_context(spark(in_spark))

    def _stop_stack(self):
        for name in self.stack.running():
            self.stack.processes.find(name).kill()
        self.stack.down()

    def working(self, role, chance):
        """One of that role's processes that has got to work."""
        found = []

        def look():
            with self._lock:
                found[:] = [p for p in self._alive[role] if p.poll() is None and p.at_work()]
            return bool(found)

        eventually(look, True, 300)
        return chance.choice(found)

    def offsets(self, topic):
        """The end of each partition."""
        with closing(self.consumer("reader")) as consumer:
            return patiently(
                lambda: [consumer.get_watermark_offsets(p, 60)[1] for p in self.partitions(topic)]
            )

    def partitions(self, topic):
        name = self.settings.topic(topic)
        return [TopicPartition(name, number) for number in range(self.settings.partitions)]

    def consumer(self, group):
        properties = {"group.id": self.settings.topic(group), "enable.auto.commit": False}
        return Consumer(clients.client_properties(self.settings, properties))

    def drain(self, seconds):
        """Stop the load, and wait until all that reached a spool or a topic is in the tables."""
        with self._lock:
            self.wanted["agent"] = 0
            agents = list(self._alive["agent"])
        for agent in agents:
            agent.terminate()
        for reader in self._readers:
            reader.join(seconds)
        self.command("flush")
        self.settle(seconds)

    def command(self, *arguments):
        """What one of runreel's commands prints."""
        done = runreel_process(*arguments, env=self._variables, timeout=900)
        assert done.status == 0, done.err
        return done

    def settle(self, seconds):
        """Wait until all that is on the topics now is in the tables, and will not be read again."""
        ends, partitions = self.offsets("events"), self.partitions("events")

        def uncommitted():
            committed = patiently(lambda: consumer.committed(partitions, 60))
            return [at for at, end in zip(committed, ends, strict=True) if max(at.offset, 0) < end]

        with closing(self.consumer("stream")) as consumer:
            eventually(uncommitted, [], seconds)
        ends, producer = self.offsets("runs"), clients.new_producer(self.settings)
        writer = Writer(Lake(self.settings), self.settings)

        turns = itertools.count(1)

        def behind():
            # The sink gives up on a dead worker's chunks only when a later message comes.
            for each in self.partitions("runs") if next(turns) % 20 == 0 else ():
                nothing = codec.encode(Assembled("nothing", [], []))
                producer.produce(each.topic, nothing, partition=each.partition)
            producer.flush()
            time.sleep(0.5)
            offsets = patiently(writer.progress, Exception).stored["runs"]
            stored = {int(name.split(".")[-1]): at for name, at in offsets.items()}
            return [number for number, end in enumerate(ends) if stored.get(number, 0) < end]

        eventually(behind, [], seconds)

    def _supervise(self):
        while not self._stop.wait(0.2):
            with self._lock:
                for role, processes in self._alive.items():
                    for process in [each for each in processes if each.poll() is not None]:
                        processes.remove(process)
                        if process.returncode not in (0, -signal.SIGKILL, -signal.SIGTERM):
                            self.exits[role] += 1
                    if len(processes) < self.wanted[role]:
                        processes.append(self._start(role))

    def _start(self, role):
        name = f"{role}-{next(self._numbers)}"
        log = Path(f"{name}.log").absolute()
        arguments = ["agent", name, str(self._rate / 2)] if role == "agent" else ["job", role]
        with log.open("w") as file:
            process = subprocess.Popen(
                [sys.executable, "-m", f"tests.faults.{arguments[0]}", *arguments[1:]],
                stdout=subprocess.PIPE if role == "agent" else file,
                stderr=file,
                env=self._variables,
            )
        process.log, heard = log, threading.Event()
        process.at_work = lambda: heard.is_set() or "assigned partitions" in log.read_text()
        if role == "agent":
            self._readers.append(threading.Thread(target=self._listen, args=(process, heard)))
            self._readers[-1].start()
        return process

    def _listen(self, agent, heard):
        with agent.stdout as lines:
            for line in lines:
                if line.endswith(b"\n"):  # or else it was killed in mid-sentence
                    self.flushed.update(json.loads(line))
                    heard.set()
