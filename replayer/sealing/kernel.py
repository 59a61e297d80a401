"""A worker's side of the kernel's seal: puts it in place, and answers the supervisor."""

import ctypes
import logging
import os
import select
import socket
import struct
import sys
import threading
import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection
from types import FrameType
from typing import Protocol

from runreel.producers import native_threads
from runreel.producers.crossings.acts import Act
from runreel.producers.origins import paths
from runreel.producers.origins.stack import origin
from runreel.producers.watch.noticing import looking
from runreel.replayer.sealing import open_resources, processes, seccomp
from runreel.replayer.sealing.allowances import Allowances
from runreel.replayer.sealing.messages import Answer, Gate, Question, SealRequest

log = logging.getLogger("runreel")
_CHILDREN_SECONDS = 1.0
_poll = select.poll  # before the user's module can give it to gevent


class Judge(Protocol):
    """The guard of the replay that is under way."""

    def judge_system_call(self, act: Act, frame: FrameType | None, program: str | None) -> bool:
        """Whether it may go through. `frame` is that of the thread that waits, if it has one."""


class KernelSeal:
    """The kernel's seal on this process: answers the supervisor, and opens the seal when asked."""

    def __init__(self, channel: Connection, mappings: list[open_resources.Mapping]) -> None:
        self.judge: Judge | None = None
        self.is_tainted = False
        """A run has left a child process behind, whose attempts would be blamed on the next."""
        self._channel, self._mappings = channel, mappings
        self._files = open_resources.buffered_files()
        self._started_at_import = _threads() - {threading.get_native_id()}
        self._children = set(processes.children(os.getpid()))
        self._receive_lock, self._send_lock = native_threads.Lock(), native_threads.Lock()
        self._live_tools = 0
        self._main_thread = {
            os.getpid(): native_threads.thread_id()
        }  # gevent gives it another ident

    def listen(self) -> None:
        """Answer the supervisor until it hangs up."""
        looking.now = True
        with suppress(EOFError, OSError):
            while self._is_asked(None):
                self._answer_all()

    def finish_run(self, started_programs: bool) -> None:
        """Bring out the attempts that the run has left in buffers, mappings and children."""
        for file in self._files:
            with suppress(OSError, ValueError):
                file.flush()
        for mapping in open_resources.written(self._mappings):
            if self.judge:
                self.judge.judge_system_call(Act("write", mapping.path), None, None)
        deadline = time.monotonic() + _CHILDREN_SECONDS
        while started_programs and not self._children.issuperset(processes.children(os.getpid())):
            if time.monotonic() > deadline:
                self.is_tainted = True
                break
            time.sleep(0.005)
        self._answer_all()
        if self._live_tools:
            self.count_live_tools(-self._live_tools)

    def count_live_tools(self, change: int) -> None:
        """Count a fork's permitted tool in or out. The seal is open while any is executing."""
        with self._send_lock:
            self._live_tools = max(self._live_tools + change, 0)
            self._channel.send(Gate(self._live_tools > 0))

    @contextmanager
    def opened(self) -> Iterator[None]:
        """Open the seal for a block that is not being replayed, such as a check."""
        self._tell(Gate(True, self._started_at_import))
        try:
            yield
        finally:
            self._tell(Gate(False))

    def _answer_all(self) -> None:
        with self._receive_lock:
            while self._is_asked(0):
                question: Question = self._channel.recv()
                self._tell(Answer(question.id, self._admits(question)))

    def _is_asked(self, milliseconds: int | None) -> bool:
        waiting = _poll()
        waiting.register(self._channel.fileno(), select.POLLIN)
        return bool(waiting.poll(milliseconds))

    def _admits(self, question: Question) -> bool:
        idents = {each.native_id: each.ident for each in threading.enumerate()} | self._main_thread
        frame = sys._current_frames().get(idents.get(question.thread) or 0)
        if frame and question.act.kind == "write" and origin("", frame).purpose == "log":
            return True
        judge = self.judge
        return bool(judge and judge.judge_system_call(question.act, frame, question.program))

    def _tell(self, message: Gate | Answer) -> None:
        with self._send_lock:
            self._channel.send(message)


in_force: KernelSeal | None = None


def seal(channel: Connection, allowances: Allowances, temporary: str, own: Collection[int]) -> None:
    """Seal this process for good, or else log why the kernel cannot.

    `own` are the descriptors that lead to the terminal and to the parent.
    """
    global in_force

    def is_free(path: str) -> bool:
        private = paths.may_change(path) or paths.is_within(path, temporary)
        return private or allowances.cover(Act("write", path))

    probe = ctypes.create_string_buffer(1)
    try:
        kernel = KernelSeal(channel, open_resources.make_mappings_private(is_free))
        outside = open_resources.sockets_and_pipes(own)
        channel.send(SealRequest(allowances, temporary, outside, ctypes.addressof(probe)))
        if obstacle := channel.recv():
            raise OSError(obstacle)
        with open_resources.borrowed_socket(channel.fileno()) as same:
            listener = seccomp.install(same.fileno())
            rights = socket.SOL_SOCKET, socket.SCM_RIGHTS, struct.pack("i", listener)
            same.sendmsg([b"."], [rights], seccomp.HANDOVER)
            os.close(listener)
    except OSError as error:
        log.warning("runreel: the kernel cannot seal this worker: %s", error)
        channel.close()
        return
    in_force = kernel
    native_threads.start(kernel.listen)


def _threads() -> frozenset[int]:
    return frozenset(map(int, os.listdir("/proc/self/task")))  # noqa: PTH208
