"""`up` and `down`: the local stack's state, and the order in which its parts start and stop."""

import json
import os
import random
import secrets
import socket
import sys
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from runreel.errors import RunreelError
from runreel.infra import broker, s3
from runreel.infra.processes import Processes
from runreel.kafka import clients
from runreel.locks import locked
from runreel.settings import KafkaSettings, Settings, on_stack
from runreel.sinks.iceberg.lake import Lake

PARTS = ("kafka", "s3", "stream", "sink")
_START_SECONDS = 120.0
_PORT_RANGE = range(11_000, 22_000)  # with their twins, below the kernel's ephemeral ports


class Stack:
    """The local Kafka, S3 server, stream job and sink. `say` gets lines of progress."""

    def __init__(self, settings: Settings, say: Callable[[str], None] = lambda _: None) -> None:
        self._settings, self._say = settings, say
        self._folder = settings.stack_folder
        self.processes = Processes(self._folder)

    def running(self) -> list[str]:
        """The names of the parts whose processes are alive."""
        return [name for name in PARTS if self.processes.find(name)]

    def up(self, parts: Iterable[str] = PARTS) -> Settings:
        """Start whatever is not running, and return the settings that reach it.

        If that fails or is interrupted, what this call started is stopped again.
        """
        if self._settings.kafka and not self._settings.on_stack:
            raise RunreelError(
                f"Kafka is set to {self._settings.kafka}; unset it to use the local stack, or run "
                "`runreel stream` and `runreel sink` against that broker"
            )
        with locked(self._folder / "launch.lock"):
            missing = [name for name in parts if not self.processes.find(name)]
            try:
                return self._start(missing)
            except BaseException:
                self._stop(missing)
                raise

    def down(self) -> list[str]:
        """Returns the parts that were running. The data stays."""
        if not self._folder.exists():
            return []
        with locked(self._folder / "launch.lock"):
            running = self.running()
            self._stop(running)
            return running

    def _start(self, missing: list[str]) -> Settings:
        cache = self._settings.cache
        with locked(cache / "fetch.lock"):
            jars, weed = broker.fetch(cache, self._say), s3.fetch(cache, self._say)
        state = self._state(missing)
        settings, ports = on_stack(self._settings), state["ports"]
        env = {**os.environ, "AWS_EC2_METADATA_DISABLED": "true"}

        if "s3" in missing:
            self._say(f"starting S3 on 127.0.0.1:{ports['s3']}")
            command = s3.command(weed, self._folder / "s3", ports, state["key"], state["secret"])
            own = {name: value for name, value in env.items() if not name.startswith("AWS_")}
            self.processes.start("s3", command, self._folder / "s3", own | s3.ENVIRONMENT)
        if "kafka" in missing:
            self._say(f"starting Kafka on {settings.kafka}")
            command = broker.command(jars, self._folder / "kafka", ports)
            self.processes.start("kafka", command, self._folder / "kafka", env)
        self._wait("s3", lambda: self._s3_takes_writes(state))
        if "kafka" in missing or self.processes.find("kafka"):
            self._wait("kafka", lambda: _listening(ports["kafka"]) and _has_topics(settings))

        jobs = {name: _size(self.processes, name) for name in ("stream", "sink") if name in missing}
        for name in jobs:
            self._say(f"starting the {'stream job' if name == 'stream' else name}")
            command = [sys.executable, "-m", "runreel", name]
            self.processes.start(name, command, self._folder, self._job_environment())
        for name, start in jobs.items():
            self._wait(name, lambda name=name, start=start: self._logged(name, start))  # type: ignore[misc]
        return settings

    def _stop(self, parts: list[str]) -> None:
        self.processes.stop([name for name in ("stream", "sink") if name in parts], patience=15)
        self.processes.stop({"kafka"} & set(parts), patience=30)
        if "s3" in parts and self.processes.find("s3"):
            self.processes.stop(["s3"], patience=s3.STOP_SECONDS)
            s3.remove_sockets(json.loads((self._folder / "state.json").read_text())["ports"])

    def _state(self, missing: list[str]) -> dict[str, Any]:
        """Ports and credentials. Both are kept, unless a port has been taken meanwhile."""
        path = self._folder / "state.json"
        state: dict[str, Any] = (
            json.loads(path.read_text())
            if path.exists()
            else {"key": secrets.token_hex(10), "secret": secrets.token_hex(20), "ports": {}}
        )
        ports = state["ports"]
        for part, names in (("kafka", broker.PORTS), ("s3", s3.PORTS)):
            for name in names:
                while name not in ports or (part in missing and not _free(ports[name])):
                    ports[name] = random.choice([p for p in _PORT_RANGE if p not in ports.values()])
        addresses = {
            "kafka": f"127.0.0.1:{ports['kafka']}",
            "warehouse": "s3://runreel/warehouse",
            "catalog": {
                "type": "sql",
                "uri": f"sqlite:///{self._folder / 'catalog.db'}?timeout=30",
                **_s3_properties(state),
            },
        }
        for target, content in ((path, state), (self._folder / "addresses.json", addresses)):
            draft = target.with_suffix(".new")
            draft.write_text(json.dumps(content, indent=2))
            draft.replace(target)
        return state

    def _job_environment(self) -> dict[str, str]:
        """The jobs get these settings, wherever they came from, and find the stack themselves."""
        settings = self._settings
        env = {k: v for k, v in os.environ.items() if not k.startswith("RUNREEL_")}
        rules = [settings.for_service(name).rules for name in (None, *settings.services)]
        if any(rules) or settings.stream_agents:
            env["PYTHONPATH"] = os.pathsep.join([str(Path.cwd()), env.get("PYTHONPATH", "")])
        found = {"kafka", "on_stack", "redact_function"}
        own = json.loads((self._folder / "addresses.json").read_text())["catalog"]
        if settings.catalog.get("uri") == own["uri"] or not (
            settings.catalog or settings.warehouse
        ):
            found |= {"catalog", "warehouse"}
        elif settings.warehouse:  # the jobs run in another folder
            settings = replace(settings, warehouse=Lake(settings).location)
        for name, value in vars(settings).items():
            if name not in found and value not in (None, (), {}):
                text = json.dumps(value) if isinstance(value, tuple | dict) else str(value)
                env[f"RUNREEL_{name.upper()}"] = text
        return env

    def _wait(self, name: str, ready: Callable[[], bool]) -> None:
        deadline = time.monotonic() + _START_SECONDS
        while not ready():
            stopped = self.processes.find(name) is None
            if stopped or time.monotonic() > deadline:
                log = self.processes.log(name)
                last = (
                    "\n".join(log.read_text(errors="replace").splitlines()[-3:])
                    if log.exists()
                    else ""
                )
                what = "stopped" if stopped else f"was not ready in {_START_SECONDS:.0f} s"
                raise RunreelError(f"{name} {what}; {log} ends with:\n{last}")
            time.sleep(0.1)

    def _logged(self, name: str, start: int) -> bool:
        with self.processes.log(name).open("rb") as log:
            log.seek(start)
            return b"assigned partitions" in log.read()

    def _s3_takes_writes(self, state: dict[str, Any]) -> bool:
        from botocore.exceptions import BotoCoreError, ClientError

        if not _listening(state["ports"]["s3"]):
            return False
        home = self._settings.home
        lake = Lake(Settings(home=home, warehouse="s3://runreel", catalog=_s3_properties(state)))
        with suppress(BotoCoreError, ClientError):
            lake.create_bucket()
            lake.s3_client().put_object(Bucket="runreel", Key="ready", Body=os.urandom(2048))
            return True
        return False


def _s3_properties(state: dict[str, Any]) -> dict[str, str]:
    return {
        "s3.endpoint": f"http://127.0.0.1:{state['ports']['s3']}",
        "s3.region": "us-east-1",
        "s3.access-key-id": state["key"],
        "s3.secret-access-key": state["secret"],
    }


def _size(processes: Processes, name: str) -> int:
    log = processes.log(name)
    return log.stat().st_size if log.exists() else 0


def _has_topics(settings: KafkaSettings) -> bool:
    try:
        clients.ensure_topics(settings)
    except RunreelError:
        return False
    return True


def _listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def _free(port: int) -> bool:
    try:
        for each in (port, port + s3.GRPC_OFFSET):
            socket.create_server(("127.0.0.1", each)).close()
    except OSError:
        return False
    return True
