"""Answers a sealed worker's system calls, from a thread of the worker's parent."""

import os
import select
import socket
import struct
import threading
import time
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import cast

from runreel.producers.crossings.acts import Act
from runreel.producers.origins import paths
from runreel.producers.watch.programs import program_of
from runreel.replayer.sealing import processes, seccomp, system_calls
from runreel.replayer.sealing.messages import Answer, Gate, Question, SealRequest
from runreel.replayer.sealing.open_resources import borrowed_socket
from runreel.replayer.sealing.seccomp import Notification

_ANSWER_SECONDS = 2.0  # a thread that waits while it holds the GIL leaves the worker unable to
_MOST_UNANSWERED = 100
# The C library tries these for names and logs, and does without them.
_SYSTEM_SERVICES = ("/run/nscd/", "/var/run/nscd/", "/run/systemd/", "/run/uuidd/", "/dev/log")


def supervise(channel: Connection, worker: int) -> None:
    """Start the thread that answers a worker's system calls, and return at once.

    The thread closes the channel when the worker has ended.
    """
    threading.Thread(
        target=_serve, args=(channel, worker), name="runreel-seal", daemon=True
    ).start()


def _serve(channel: Connection, worker: int) -> None:
    with channel, suppress(EOFError, OSError):
        request: SealRequest = channel.recv()
        try:
            processes.memory(worker, request.probe, 1)
        except OSError as error:
            channel.send(f"a process may not read its child's memory here ({error.strerror})")
            return
        channel.send(None)
        with borrowed_socket(channel.fileno()) as same:
            listeners = socket.recv_fds(cast(socket.socket, same), 1, 1)[1]
        for listener in listeners:
            os.set_inheritable(listener, False)
            try:
                _Supervisor(listener, channel, worker, request).serve()
            finally:
                os.close(listener)


class _Supervisor:
    def __init__(
        self, listener: int, channel: Connection, worker: int, request: SealRequest
    ) -> None:
        self._listener, self._channel, self._worker = listener, channel, worker
        self._allowances, self._temporary = request.allowances, request.temporary
        self._outside = dict(request.outside)
        self._gate = Gate(False)
        self._admitted: set[Act] = set()
        self._asked: dict[int, tuple[Notification, Act, float]] = {}
        self._unanswered = 0
        self._timed_out_acts: set[Act] = set()

    def serve(self) -> None:
        """Answer system calls until the worker has ended, and then raise EOFError."""
        poll = select.poll()
        for descriptor in (self._listener, self._channel.fileno()):
            poll.register(descriptor, select.POLLIN)
        while True:
            ready = dict(poll.poll(50 if self._asked else None))
            if self._channel.fileno() in ready:  # first, since a gate precedes the calls behind it
                self._hear(self._channel.recv())
            elif ready.get(self._listener, 0) & select.POLLIN:
                with suppress(FileNotFoundError):  # its thread was interrupted or killed
                    self._judge(seccomp.receive(self._listener))
            elif ready:
                return
            for waiting, act, deadline in list(self._asked.values()):
                if time.monotonic() > deadline:
                    self._timed_out_acts.add(act)
                    self._settle(self._asked.pop(waiting.id)[0], act, admitted=False)

    def _hear(self, message: Gate | Answer) -> None:
        if isinstance(message, Gate):
            self._gate = message
            return
        self._unanswered -= 1
        if asked := self._asked.pop(message.id, None):
            if message.admitted:
                self._admitted.add(asked[1])
            self._settle(*asked[:2], message.admitted)

    def _judge(self, waiting: Notification) -> None:
        try:
            acts = system_calls.acts(waiting, self._worker, self._outside)
        except (OSError, ValueError, LookupError, OverflowError, struct.error):
            acts = [Act("system", waiting.call)]
        is_open = self._gate.is_open and waiting.thread not in self._gate.except_for
        act = None if is_open else next((each for each in acts if not self._passes(each)), None)
        programs = self._programs(waiting.thread) if act else []
        if act is None or any(self._allowances.cover(Act("program", each)) for each in programs):
            self._settle(waiting, acts[0] if acts else None, admitted=True)
        elif _is_refused_silently(act) or self._unanswered >= _MOST_UNANSWERED:
            self._settle(waiting, act, admitted=False)
        else:
            self._unanswered += 1
            self._channel.send(
                Question(waiting.id, waiting.thread, act, next(iter(programs), None))
            )
            if act in self._timed_out_acts:
                self._settle(waiting, act, admitted=False)
            else:
                self._asked[waiting.id] = waiting, act, time.monotonic() + _ANSWER_SECONDS

    def _passes(self, act: Act) -> bool:
        if act.target.startswith("/") and paths.is_within(act.target, self._temporary):
            return True
        if act.kind == "write" and (paths.may_change(act.target) or _is_own_state(act.target)):
            return True
        return act in self._admitted or self._allowances.cover(act)

    def _programs(self, thread: int) -> list[str]:
        """The names of a child process and of those between it and the worker."""
        names: list[str] = []
        with suppress(OSError):
            if Path(f"/proc/{self._worker}/task/{thread}").exists():
                return []
            for process in processes.lineage(thread):
                if process == self._worker:
                    break
                command = processes.command(process)
                is_script = command[1:] and Path(f"/proc/{process}/cwd", command[1]).is_file()
                names += program_of(command), *[Path(command[1]).name][: bool(is_script)]
        return names or ["a child process"]

    def _settle(self, waiting: Notification, act: Act | None, admitted: bool) -> None:
        with suppress(FileNotFoundError):
            if not admitted:
                # Bytes left in a file's buffer would be tried again, and blamed on a later run.
                discards = waiting.call == "write" and act is not None and act.kind == "write"
                seccomp.refuse(self._listener, waiting, waiting.arguments[2] if discards else None)
                return
            if waiting.call == "connect" and act:
                self._outside[
                    processes.descriptor_target(waiting.thread, waiting.arguments[0] & 0xFFFFFFFF)
                ] = act
            seccomp.let_through(self._listener, waiting)


def _is_own_state(path: str) -> bool:
    """Whether a path is a process's own state under /proc, such as a thread's name."""
    return path.startswith("/proc/") and path.split("/")[2].isdigit()


def _is_refused_silently(act: Act) -> bool:
    """Whether an act is refused without a report, since it is no attempt of the agent's."""
    if act in (system_calls.NETLINK, system_calls.ACCEPT) or paths.is_bytecode(act.target):
        return True
    return act.kind == "network" and act.target.startswith(_SYSTEM_SERVICES)
