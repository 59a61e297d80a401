"""The Python guard: stops one replay's uncaptured calls, and lists what it reads live."""

import errno
import io
import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from types import FrameType
from typing import Any

from runreel.producers.crossings.acts import Act
from runreel.producers.crossings.uncaptured import is_for_a_client
from runreel.producers.origins import code, paths
from runreel.producers.origins.stack import Origin, origin, shown
from runreel.producers.patching import watched_libraries
from runreel.producers.patching.imports import when_imported
from runreel.producers.sdk.scope import ReplayStopped, Scope, replays
from runreel.producers.watch import files, noticing, sockets
from runreel.replayer.results import Seal
from runreel.replayer.sealing import kernel, other_threads, temporary
from runreel.replayer.sealing.allowances import DNS_PORT, Allowances, database_of, flag_for
from runreel.schemas.crossings import Crossing

_READS = ("read", "lookup", "database", "variable")
_MOST = 20
_TRANSPORTS = tuple(
    f"runreel.producers.capture.http.{client}"
    for client in ("aiohttp", "http_client", "httpx", "requests", "urllib3")
)
_stopped_threads: dict[threading.Thread, Crossing] = {}
"""Those outside any run that a guard has raised in, and so may have ended."""


class Guard:
    """Judges each uncaptured call of replayed code: stops it, or lists it as a live read.

    A replay shares one with those of its nested agents. `on_stop` hears of each attempt.
    """

    def __init__(
        self, package: str, allowances: Allowances, on_stop: Callable[[Crossing], None]
    ) -> None:
        self.package, self.allowances, self._on_stop = package, allowances, on_stop
        self.stopped: list[Crossing] = []
        self.unseen: set[Crossing] = set()
        """Those of `stopped` that the watch could not have seen when the run was recorded."""
        self.from_outside: set[Crossing] = set()
        """Those of `stopped` that a thread outside the run tried."""
        self.live: dict[Crossing, str] = {}
        """What was read or let through, each with its whole path or its name."""
        self.outdated: dict[Crossing, None] = {}
        """What was answered from the recording, and is different today."""
        self.model_is_live = False
        """A fork has called its model, or an address that it may call."""
        self._process, self._thread = os.getpid(), threading.current_thread()
        self._temporary = temporary.folder()
        self._last_program: Crossing | None = None
        self._is_over = self._stopped_a_thread = self._is_preparing = False

    @property
    def seal(self) -> Seal:
        """The strongest layer of the seal that is in force, or "off" if all is allowed."""
        return "off" if self.allowances.everything else "kernel" if kernel.in_force else "python"

    @contextmanager
    def in_force(self) -> Iterator[None]:
        """Guard the agent for the time of the block. Its threads stay guarded afterwards too."""
        _install()
        with ExitStack() as undo:
            if not self.allowances.everything:
                undo.enter_context(temporary.in_use())
                _notice_open_files(self.package, undo)
            if sealed := kernel.in_force:
                sealed.judge = self
                undo.callback(setattr, sealed, "judge", None)
            try:
                yield
            finally:
                other_threads.settle(self.package)
                if sealed:
                    sealed.finish_run(self._last_program is not None)
                self._is_over = True

    @contextmanager
    def preparing(self) -> Iterator[None]:
        """Guard the user's code that runs around the agent, such as its class's constructor.

        That was no part of the recorded run, so an attempt fails and is no divergence.
        """
        before, self._is_preparing = self._is_preparing, True
        try:
            yield
        finally:
            self._is_preparing = before

    def crossing(self, act: Act, scope: Scope | None) -> None:
        """Judge a call that the watch has noticed, and raise unless it may happen.

        It raises ReplayStopped in the run's own code, and PermissionError elsewhere.
        """
        if self._is_over and replays:  # a thread that an earlier replay started serves this one
            replays[-1].guard.crossing(act, None)
            return
        if self._is_harmless(act) or not (scope or self._guards_this_thread()):
            return
        source = scope.origin() if scope else origin(self.package)
        if source.purpose:
            is_sent = act.kind == "network" and source.purpose in ("log", "import")
            if is_sent and not self.allowances.cover(act):
                raise PermissionError(errno.EACCES, f"a replay does not connect to {act.target}")
            return
        crossing = _crossing(act, source)
        if act.kind == "program":
            self._last_program = crossing
        is_sealed_child = act.kind == "program" and kernel.in_force is not None
        if act.kind in _READS or is_sealed_child or self.allowances.cover(act):
            if len(self.live) < 10 * _MOST and _is_the_agents_read(act, source):
                self.live[crossing] = act.target
            return
        if not scope and self._is_preparing:
            raise PermissionError(errno.EACCES, f"the seal stopped {crossing}")
        if not scope:
            self.from_outside.add(crossing)
        self._stop(crossing)
        if scope:
            raise ReplayStopped(f"the replay stopped {crossing}")
        self._lose_thread(threading.current_thread(), crossing)
        raise PermissionError(errno.EACCES, f"a replay stopped {crossing}")

    def lets_change(self, path: str) -> bool:
        """Whether a captured change is also made: the user names its path, or it is temporary."""
        path = paths.resolved(path, entry=False)
        return paths.is_within(path, self._temporary) or self.allowances.name(Act("write", path))

    def note_outdated(self, act: Act, scope: Scope) -> None:
        """List a file or variable that is no longer what the recording gave."""
        if len(self.outdated) < _MOST:
            self.outdated[_crossing(act, scope.origin())] = None

    def judge_system_call(self, act: Act, frame: FrameType | None, program: str | None) -> bool:
        """Whether a system call that the kernel holds may go on, as only a fork's model calls may.

        A refusal counts as an attempt, unless it was for a log, an import or housekeeping.
        """
        source = origin(self.package, frame) if frame else Origin(None, None, ())
        if self.model_is_live and act.kind == "network" and frame and _is_for_the_model(act, frame):
            return True
        if source.purpose in ("log", "import", "housekeeping"):
            return False
        if program and (spawn := self._last_program):
            source = Origin(spawn.site, spawn.function, ())
        crossing = _crossing(act, source)
        if not (program and self._last_program):
            self.unseen.add(crossing)
        self._stop(crossing)
        return False

    def remedy_for(self, attempt: Crossing) -> str:
        """Say what the user can do about a stopped attempt."""
        if attempt in self.from_outside:
            return (
                f"a thread outside the run tried it, so let it through with {flag_for(attempt)}, "
                "or hand that thread its work inside a function with @runreel.tool"
            )
        return f"{attempt.remedy}, or let it through with {flag_for(attempt)}"

    def check_wait(self, has_waited: bool) -> None:
        """Raises if replayed code waits for a thread that has been stopped.

        A thread that an earlier replay stopped counts only once the code `has_waited` a while.
        """
        if has_waited and (attempt := attempt_of_a_lost_thread()):
            self._stop(attempt)
        elif not self._stopped_a_thread:
            return
        raise ReplayStopped(f"the replay stopped {self.stopped[0]}")

    def _is_harmless(self, act: Act) -> bool:
        kind, target = act
        if kernel.in_force and os.getpid() != self._process:
            return True  # a forked child, whose attempts only the kernel can report
        if not target.startswith("/"):
            return False
        if paths.is_within(target, self._temporary):
            return True
        if kind == "write":
            return paths.may_change(target) or paths.is_bytecode(target)
        return kind in ("read", "lookup") and (paths.is_fixed(target) or paths.may_change(target))

    def _guards_this_thread(self) -> bool:
        """Whether a call from outside any run comes from a thread that works for the agent."""
        if threading.current_thread() in (self._thread, threading.main_thread()):
            return self._is_preparing
        if self.model_is_live and not kernel.in_force:  # it may be the one that serves the model
            return False
        return other_threads.works_for_the_agent(sys._getframe(), self.package)

    def _stop(self, crossing: Crossing) -> None:
        if crossing not in self.stopped and len(self.stopped) < _MOST:
            self.stopped.append(crossing)
            self._on_stop(crossing)

    def _lose_thread(self, thread: threading.Thread, crossing: Crossing) -> None:
        _stopped_threads[thread], self._stopped_a_thread = crossing, True
        other_threads.wake_waiters()


def attempt_of_a_lost_thread() -> Crossing | None:
    """Find the attempt at which a thread outside any run was stopped, if it has since ended."""
    stopped = list(_stopped_threads.items())
    return next((attempt for thread, attempt in stopped if not thread.is_alive()), None)


def _crossing(act: Act, source: Origin) -> Crossing:
    kind = "read" if act.kind == "lookup" else act.kind
    return Crossing(kind, shown(database_of(act.target)), source.site, source.function)


def _is_the_agents_read(act: Act, source: Origin) -> bool:
    """Whether a read is the agent's own, and not a library's search or a client's settings."""
    if act.kind == "lookup":
        libraries = {
            module.partition(".")[0] for module in source.through
        } - sys.stdlib_module_names
        if not (source.site and libraries <= {"runreel"}):
            return False
        # Resolving a path looks at the folders around the code, which are there in any case.
        return not any(paths.is_within(os.path.abspath(p), act.target) for p in (".", source.site))  # noqa: PTH100
    return act.kind != "read" or not is_for_a_client(source)


def _is_for_the_model(act: Act, frame: FrameType) -> bool:
    """Whether a captured client makes this call, or a task or look-up that one has started."""
    modules = set(other_threads.modules_under(frame))
    if not modules.isdisjoint(_TRANSPORTS) or act.target.endswith(f":{DNS_PORT}"):
        return True
    source = origin("", frame)
    on_its_behalf = {"asyncio.events", "concurrent.futures.thread"} & modules
    plumbing = {module.partition(".")[0] for module in source.through} - sys.stdlib_module_names
    return (
        bool(on_its_behalf)
        and not source.site
        and plumbing <= {"aiohappyeyeballs", "aiohttp", "anyio"}
    )


def _notice_open_files(package: str, undo: ExitStack) -> None:
    """Watch writes to the open files that the project's modules hold by name."""
    for file in code.globals_of_type(package, io.IOBase):
        with suppress(OSError, ValueError, AttributeError):
            if "write" not in vars(file) and file.writable() and files.written(file.fileno()):

                def describe(*_: Any, file: Any = file) -> list[Act]:
                    return files.written(file.fileno())

                file.write = noticing.noticed(file.write, describe)
                undo.callback(vars(file).pop, "write", None)


@cache
def _install() -> None:
    watched_libraries.install()
    files.notice_lookups()
    other_threads.end_waits(_stopped_threads)
    when_imported("logging.handlers", "runreel.replayer.sealing.logs")
    sys.addaudithook(_audit)


def _audit(event: str, arguments: tuple[Any, ...]) -> None:
    """Notice code that took hold of `open` or of a socket's methods before they were wrapped."""
    if event in _AUDITED and replays and noticing.is_replay():
        noticing.notice(_AUDITED[event], arguments)


def _opened(path: Any, mode: str | None, flags: int) -> Iterator[Act]:
    """Describe an audited `open`, but not `os.open`, which gives no mode and no starting folder."""
    if mode is not None and flags & os.O_ACCMODE and not _has_an_opener():
        yield from files.opened(path, "w")


def _has_an_opener() -> bool:
    return "tempfile" in other_threads.modules_under(sys._getframe())


_AUDITED: dict[str, noticing.Describe] = {
    "open": _opened,
    "socket.connect": sockets.connected,
    "socket.sendto": sockets.connected,
}
