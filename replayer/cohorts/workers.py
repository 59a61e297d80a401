"""Drives one worker process: starts it, gives it runs, and says how it hung or died."""

import os
import re
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Generator
from contextlib import ExitStack, suppress
from dataclasses import replace
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from pathlib import Path

from runreel.errors import RunreelError
from runreel.producers.delivery.backlog import PackedEvents
from runreel.producers.origins.stack import is_installed, shown
from runreel.references import Unloadable
from runreel.replayer.cohorts.jobs import (
    DUMP,
    Breakpoint,
    Done,
    Host,
    Job,
    Loaded,
    Reserve,
    Settle,
    Spent,
    Stopped,
)
from runreel.replayer.forks.borrowing import Wanted
from runreel.replayer.forks.fork_budget import ForkBudget
from runreel.replayer.git import Checkout
from runreel.replayer.plans import Fetch, Plan
from runreel.replayer.results import Result, Seal, Verdict
from runreel.replayer.sealing import processes, supervisor, temporary
from runreel.replayer.sealing.allowances import Allowances
from runreel.schemas.trajectory import Trajectory
from runreel.warehouse.packed import Packed

_START_SECONDS, _STOPPED_SECONDS = 120.0, 3.0
# Imported and not run, since a script's lines would be taken for the user's.
_COMMAND = "from runreel.replayer.cohorts.worker import main; main()"
_FRAME = re.compile(r'File "(.+)", line (\d+) in (.+)')


def cores() -> int:
    """Count the cores that this process may use."""
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


class Worker:
    """Starts a worker process and gives it one job at a time.

    The process is fresh, since a copy of this one would lack the threads of its pools.

    With a checkout it runs that revision's code. It is of no use once it is closed.
    """

    def __init__(
        self, plan: Plan, fetch: Fetch, checkout: Checkout | None = None, reads_input: bool = False
    ) -> None:
        self._plan, self._fetch = plan, fetch
        self._seal: Seal | None = None
        self.code_hash: str | None = None
        """Of the code that it has loaded. None until it has."""
        self._held = ExitStack()
        self._dump = self._held.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        private = self._held.enter_context(temporary.new())
        moved = checkout.moved if checkout else str
        (self._connection, theirs), (channel, their_channel) = Pipe(), Pipe()
        with theirs, their_channel:
            descriptors = theirs.fileno(), their_channel.fileno(), self._dump.fileno()
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-c", _COMMAND, *map(str, descriptors)],
                stdin=None if reads_input else subprocess.DEVNULL,
                cwd=moved(str(Path.cwd())),
                pass_fds=descriptors,
                start_new_session=True,
            )
        supervisor.supervise(channel, self._process.pid)
        if isinstance(plan.agent, str) and ".py:" in plan.agent:
            plan = replace(plan, agent=moved(plan.agent))
        search_path = [moved(str(folder)) for folder in sys.path]
        self._send((search_path, private, checkout and checkout.folders, plan))

    @property
    def is_closed(self) -> bool:
        """Whether the process has been ended, so that another must be started."""
        return self._connection.closed

    def do(
        self, job: Job, budget: ForkBudget | None = None, host: Host | None = None
    ) -> Generator[Connection, None, Result | None]:
        """Have the worker do a job, and return its packed result, or None at a breakpoint.

        Meanwhile it yields what to wait on, and never blocks for long.
        """
        if isinstance(job.item, Trajectory):
            job = replace(job, item=Packed.of(job.item))
        elif isinstance(job.item, Path):
            job = replace(job, item=job.item.absolute())
        seconds = self._plan.timeout if self._seal else max(self._plan.timeout, _START_SECONDS)
        deadline, stopped = time.monotonic() + seconds, None
        self._send(job)
        while not isinstance(message := (yield from self._next(deadline)), Done):
            if isinstance(message, RunreelError):
                raise message
            if isinstance(message, Breakpoint):
                self.close()
                return None
            if isinstance(message, _Lost):
                return self._lost(job, message.verdict, seconds, stopped)
            if isinstance(message, Loaded):
                self._seal, self.code_hash = message.seal, message.code_hash
                seconds = self._plan.timeout
                deadline = time.monotonic() + seconds
            elif isinstance(message, Stopped):
                stopped = message.result
                deadline = min(deadline, time.monotonic() + _STOPPED_SECONDS)
            else:
                self._serve(message, budget, host or Host())
        if message.is_used_up:
            self.close()
        return message.result

    def close(self) -> int:
        """Kill the process, with whatever the agent started, and return its exit status."""
        if not self.is_closed:
            # A child may have left the group. Without /proc none is found.
            for target in (*processes.children(self._process.pid), -self._process.pid):
                with suppress(ProcessLookupError, PermissionError):
                    os.kill(target, signal.SIGKILL)
            self._connection.close()
        status = self._process.wait()
        self._held.close()
        return status

    def _next(self, deadline: float) -> Generator[Connection, None, object]:
        # A child of the agent can hold the pipe open, so a death must also be looked for.
        while not self._connection.poll():
            if self._process.poll() is not None and not self._connection.poll():
                return _Lost("crashed")
            if time.monotonic() > deadline:
                return _Lost("hung")
            yield self._connection
        try:
            return self._connection.recv()
        except (EOFError, OSError):
            return _Lost("crashed")

    def _serve(self, message: object, budget: ForkBudget | None, host: Host) -> None:
        if isinstance(message, Spent) and budget:
            budget.spent = message.dollars
        elif isinstance(message, Reserve):
            self._send(bool(budget and budget.shared and budget.shared.reserve(message.estimate)))
        elif isinstance(message, Settle) and budget and budget.shared:
            budget.shared.settle(message.estimate, message.cost)
        elif isinstance(message, Wanted):
            self._send(host.lend and host.lend(message))
        elif isinstance(message, PackedEvents):
            host.keep(message)
        elif isinstance(message, str):
            try:
                self._send(self._fetch(message))
            except RunreelError as error:
                self._send(error)

    def _lost(self, job: Job, verdict: Verdict, seconds: float, stopped: Result | None) -> Result:
        place = self._stuck_line(ask=verdict == "hung" and not stopped)
        status = self.close()
        if verdict == "hung":
            what = f"no end within {seconds:g} s"
        else:
            how = signal.strsignal(-status) if status < 0 else f"exit status {status}"
            what = f"the process died ({how})"
        reason = f"{what}, at {place}" if place else what
        if not self._seal:
            raise Unloadable(f"cannot load the agent: {reason}")
        run, _ = self._plan.open(job.item, self._fetch)
        allowed = self._plan.settings.allow
        seal = "off" if Allowances(allowed).everything else self._seal
        result = Result(run.run_id, verdict, True, reason, was_failed=run.failed, cause=reason)
        result = replace(result, seal=seal, allowed=allowed)
        return self._plan.with_agent(run, stopped or result)

    def _send(self, message: object) -> None:
        with suppress(OSError):  # it has died, which the next read shows
            self._connection.send(message)

    def _stuck_line(self, ask: bool) -> str | None:
        """Find in the dump the main thread's innermost line that is in no library."""
        if ask:
            self._process.send_signal(DUMP)
            time.sleep(0.2)
        self._dump.seek(0)
        main_thread = self._dump.read().decode(errors="replace").rpartition("hread 0x")[2]
        ours = (str(Path(__file__).parents[2]), "<")
        for path, line, function in _FRAME.findall(main_thread):
            if not (path.startswith(ours) or is_installed(path)):
                return f"{shown(path)}:{line} in {function}"
        return None


class _Lost:
    def __init__(self, verdict: Verdict) -> None:
        self.verdict = verdict
