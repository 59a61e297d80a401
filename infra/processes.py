"""Starts, finds and stops the stack's processes, which outlive the command that started them."""

import json
import subprocess
import time
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import psutil

from runreel.locks import locked


class Processes:
    """Named processes, each with a log, a lock and a record of its id in one folder."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def log(self, name: str) -> Path:
        """The file that its output is appended to."""
        return self._folder / f"{name}.log"

    def start(self, name: str, command: Sequence[str], cwd: Path, env: Mapping[str, str]) -> None:
        """The process inherits a lock, by which the SDK can tell cheaply that the stack is up."""
        with locked(self._folder / f"{name}.running") as running, self.log(name).open("a") as log:
            process = psutil.Popen(
                list(command),
                cwd=cwd,
                env=dict(env),
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                pass_fds=[running],
                start_new_session=True,
            )
        self._record(name).write_text(json.dumps([process.pid, _birth(process)]))

    def find(self, name: str) -> psutil.Process | None:
        """None unless the very process that we started is alive: ids are reused."""
        try:
            pid, birth = json.loads(self._record(name).read_text())
            process = psutil.Process(pid)
            if abs(_birth(process) - birth) < 2 and _alive(process):
                return process
        except (OSError, ValueError, psutil.Error):
            pass
        return None

    def stop(self, names: Iterable[str], patience: float) -> None:
        """SIGTERM, and SIGKILL for whatever is left after `patience` seconds."""
        running = [process for process in map(self.find, names) if process]
        for send, seconds in ((psutil.Process.terminate, patience), (psutil.Process.kill, 10)):
            for process in running:
                with suppress(psutil.NoSuchProcess):
                    send(process)
            deadline = time.monotonic() + seconds
            while (running := list(filter(_alive, running))) and time.monotonic() < deadline:
                time.sleep(0.05)

    def _record(self, name: str) -> Path:
        return self._folder / f"{name}.pid"


def _birth(process: psutil.Process) -> float:
    """Seconds after boot, which setting the clock does not change."""
    return process.create_time() - psutil.boot_time()


def _alive(process: psutil.Process) -> bool:
    """A process can show as a zombie while its other threads still hold its files."""
    try:
        with suppress(psutil.TimeoutExpired):
            process.wait(0)  # reaps it, if it is our child
        zombie = process.status() == psutil.STATUS_ZOMBIE
        return process.is_running() and (not zombie or process.num_threads() > 1)
    except psutil.NoSuchProcess:
        return False
