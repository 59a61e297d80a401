"""Replays runs in worker processes, one run in each at a time."""

import os
import re
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Generator, Iterable
from contextlib import suppress
from multiprocessing import Pipe
from multiprocessing.connection import wait
from pathlib import Path

from runreel.errors import RunreelError
from runreel.references import Unloadable
from runreel.replayer import worker
from runreel.replayer.plans import Breakpoint, Fetch, Item, Plan
from runreel.replayer.results import Result, Verdict

_START_SECONDS = 120.0
_FRAME = re.compile(r'File "(.+)", line (\d+) in (.+)')


def cores() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


class Pool:
    """Workers are fresh processes: a copy of this one would lack the threads of its pools."""

    def __init__(self, plan: Plan, fetch: Fetch, size: int) -> None:
        self._plan, self._fetch, self._size = plan.portable(), fetch, size
        self._workers: list[_Worker] = []

    def replay(self, items: Iterable[Item]) -> Generator[Result, None, None]:
        """Packed results, in the order that they finish."""
        remaining = iter(items)
        while True:
            while (free := self._free()) or len(self._workers) < self._size:
                if (item := next(remaining, None)) is None:
                    break
                (free or self._start()).take(item)
            busy = [each for each in self._workers if each.item]
            if not busy:
                return
            # A child of the agent can hold the pipe open, so a death must also be looked for.
            ready = wait([each.connection for each in busy], 0.25)
            for each in busy:
                if result := self._attend(each, each.connection in ready):
                    yield result

    def close(self) -> None:
        while self._workers:
            self._workers.pop().kill()

    def _free(self) -> "_Worker | None":
        return next((each for each in self._workers if each.item is None), None)

    def _start(self) -> "_Worker":
        self._workers.append(_Worker(self._plan))
        return self._workers[-1]

    def _attend(self, each: "_Worker", has_spoken: bool) -> Result | None:
        if not (has_spoken or each.connection.poll()):
            if each.status() is not None:
                return self._lost(each, "crashed")
            return self._lost(each, "hung") if time.monotonic() > each.deadline else None
        try:
            message = each.connection.recv()
        except (EOFError, OSError):
            return self._lost(each, "crashed")
        if isinstance(message, RunreelError):
            raise message
        if isinstance(message, Result):
            each.item, each.fresh = None, False
            return message
        if isinstance(message, Breakpoint) and each.item:
            self._workers.remove(each)
            each.kill()
            return self._plan.packed(self._plan.replay(each.item, self._fetch))
        if message is None:
            each.begin()
            return None
        try:
            each.send(self._fetch(message))
        except RunreelError as error:
            each.send(error)
        return None

    def _lost(self, each: "_Worker", verdict: Verdict) -> Result | None:
        self._workers.remove(each)
        place = each.place(ask=verdict == "hung")
        status, item = each.kill(), each.item
        assert item
        if verdict == "hung":
            seconds = self._plan.timeout if each.loaded else max(self._plan.timeout, _START_SECONDS)
            what = f"no end within {seconds:g} s"
        else:
            how = signal.strsignal(-status) if status < 0 else f"exit status {status}"
            what = f"the process died ({how})"
        reason = f"{what}, at {place}" if place else what
        if not each.loaded:
            raise Unloadable(f"cannot load the agent: {reason}")
        if not each.fresh:  # an earlier run may have left the process in a bad state
            self._start().take(item)
            return None
        run, _ = self._plan.open(item, self._fetch)
        result = Result(run.run_id, verdict, True, reason, was_failed=run.failed, cause=reason)
        return self._plan.signed(run, result)


class _Worker:
    def __init__(self, plan: Plan) -> None:
        self.item: Item | None = None
        self.loaded, self.fresh = False, True
        self.deadline = time.monotonic() + max(plan.timeout, _START_SECONDS)
        self._timeout = plan.timeout
        self._dump = tempfile.TemporaryFile()  # noqa: SIM115
        self.connection, theirs = Pipe()
        with theirs:
            descriptors = theirs.fileno(), self._dump.fileno()
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", worker.__name__, *map(str, descriptors)],
                stdin=subprocess.DEVNULL,
                pass_fds=descriptors,
                start_new_session=True,
            )
        self.send((sys.path, plan))

    def take(self, item: Item) -> None:
        self.item = item
        if self.loaded:
            self.begin()

    def begin(self) -> None:
        self.loaded, self.deadline = True, time.monotonic() + self._timeout
        self.send(self.item)

    def send(self, message: object) -> None:
        with suppress(OSError):  # it has died, which the next read shows
            self.connection.send(message)

    def status(self) -> int | None:
        return self._process.poll()

    def place(self, ask: bool) -> str | None:
        """The innermost line of the main thread that is in no library."""
        if ask:
            self._process.send_signal(worker.DUMP)
            time.sleep(0.2)
        self._dump.seek(0)
        main_thread = self._dump.read().decode(errors="replace").rpartition("hread 0x")[2]
        ours = (str(Path(worker.__file__).parents[1]), str(Path(os.__file__).parent), "<")
        for path, line, function in _FRAME.findall(main_thread):
            if not path.startswith(ours) and "site-packages" not in path:
                return f"{path.removeprefix(f'{Path.cwd()}/')}:{line} in {function}"
        return None

    def kill(self) -> int:
        """With whatever the agent started. Returns its exit status."""
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self.connection.close()
        self._dump.close()
        return self._process.wait()
