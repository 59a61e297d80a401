"""Three real brokers that replicate, each a host of its own in a network namespace. Needs root."""

import os
import random
import re
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

from confluent_kafka import KafkaException
from confluent_kafka.admin import AdminClient

from runreel import settings
from runreel.infra import broker
from runreel.infra.processes import Processes
from runreel.kafka import clients
from runreel.locks import locked
from tests.kit.commands import eventually
from tests.kit.servers.started import Server

BROKERS = (1, 2, 3)
CLIENTS = 254
"""The host that the test's own processes are on."""
_PORTS = {"kafka": 9092, "kafka_controller": 9093}
_NOBODY = "02:00:00:00:00:01"


def _ip(command, check=True):
    done = subprocess.run(["ip", *command.split()], capture_output=True, text=True)
    assert not (check and done.returncode), f"ip {command}: {done.stderr}"
    return done.stdout


class Cluster(Server):
    def __init__(self, folder):
        assert shutil.which("ip") and os.geteuid() == 0, "namespaces need iproute2 and root"
        folder.mkdir(parents=True)
        self._folder, self._processes = folder, Processes(folder)
        self._bridge = f"rr{os.urandom(3).hex()}"
        taken = _ip("route show table all")
        networks = [f"198.18.{number}." for number in range(256)]  # reserved for benchmarks
        self._network = random.choice([each for each in networks if each not in taken])
        self.address = ",".join(self._listener(number, "kafka") for number in BROKERS)

    def start(self):
        _ip(f"link add {self._bridge} type bridge")
        _ip(f"address add {self._network}{CLIENTS}/24 dev {self._bridge}")
        _ip(f"link set {self._bridge} up")
        for number in BROKERS:
            host = self._host(number)
            _ip(f"netns add {host}")
            _ip(f"link add {host} type veth peer name eth0 netns {host}")
            _ip(f"link set {host} master {self._bridge} up")
            _ip(f"-n {host} address add {self._network}{number}/24 dev eth0")
            _ip(f"-n {host} link set eth0 up")
            _ip(f"-n {host} link set lo up")
        with ThreadPoolExecutor() as pool:
            self._commands = dict(zip(BROKERS, pool.map(self._format, BROKERS), strict=True))
        self.up()
        clients.ensure_topics(settings.Settings(kafka=self.address))

    def stop(self):
        self._processes.stop(map(self._host, BROKERS), patience=0)
        for number in BROKERS:
            _ip(f"link delete {self._host(number)}", check=False)
            _ip(f"netns delete {self._host(number)}", check=False)
        _ip(f"link delete {self._bridge}", check=False)

    def process(self, number):
        return self._processes.find(self._host(number))

    def up(self):
        """Start the brokers that are not running, and wait until every replica has caught up."""
        for number, command in self._commands.items():
            if not self.process(number):
                host = self._host(number)
                inside = ["ip", "netns", "exec", host, *command]
                self._processes.start(host, inside, self._folder / host, os.environ)
        eventually(self._is_whole, True, 300)

    @contextmanager
    def partitioned(self, number, others):
        """What this broker sends to those hosts vanishes, so neither side hears of a refusal."""
        entries = [f"{self._network}{other} dev eth0" for other in others if other != number]
        for entry in entries:
            _ip(f"-n {self._host(number)} neighbour replace {entry} lladdr {_NOBODY} nud permanent")
        try:
            yield
        finally:
            for entry in entries:
                _ip(f"-n {self._host(number)} neighbour delete {entry}")

    def _is_whole(self):
        with suppress(KafkaException):
            properties = clients.client_properties(settings.Settings(kafka=self.address))
            found = AdminClient(properties).list_topics(timeout=5)
            partitions = [each for t in found.topics.values() for each in t.partitions.values()]
            return {len(found.brokers), *(len(each.isrs) for each in partitions)} == {len(BROKERS)}
        return False

    def _host(self, number):
        return f"{self._bridge}-{number}"

    def _listener(self, number, name):
        return f"{self._network}{number}:{_PORTS[name]}"

    def _format(self, number):
        cache, folder = settings.load().cache, self._folder / self._host(number)
        with locked(cache / "fetch.lock"):
            jars = broker.fetch(cache, print)
        client, controller = (self._listener(number, name) for name in _PORTS)
        voters = (f"{each}@{self._listener(each, 'kafka_controller')}" for each in BROKERS)
        overrides = {
            "node.id": number,
            "controller.quorum.voters": ",".join(voters),
            "listeners": f"PLAINTEXT://{client},CONTROLLER://{controller}",
            "advertised.listeners": f"PLAINTEXT://{client}",
            "default.replication.factor": 3,
            "offsets.topic.replication.factor": 3,
            "min.insync.replicas": 2,
            "replica.lag.time.max.ms": 10_000,
        }
        command = broker.command(jars, folder, _PORTS, overrides)
        identity = folder / "log/meta.properties"  # each was formatted as a cluster of its own
        identity.write_text(re.sub(r"(?<=cluster\.id=).*", "r" * 21 + "g", identity.read_text()))
        return command
