"""Puts a last piece of work between SIGTERM and the death that it would have caused.

Nothing here happens before `catch`. From then on the program still sees the handlers that it set:
`signal.signal` and `signal.getsignal` go through `_signal`, where ours are swapped for them.

If the program has a handler, the end is the program's business. Ours only notes the signal, and
calls it. If it has none, the signal takes three ways at once, since any may be blocked:

1. `faulthandler` has the one handler in C that needs neither the main thread nor the interpreter's
   lock. It writes to a pipe, which wakes a thread that does the last work and then kills.
2. The same pipe starts a KillTimer, in case that thread never gets the interpreter's lock.
3. A Python handler stops the main thread, so that the program does not go on meanwhile.
"""

import _signal  # type: ignore[import-not-found]
import _thread
import ctypes
import faulthandler
import functools
import os
import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from types import FrameType
from typing import Any

from runreel.producers import native_threads
from runreel.producers.shutdown import open_runs
from runreel.producers.shutdown.kill_timer import KillTimer

LastWork = Callable[[Callable[[], None]], None]
"""It calls its argument once it needs no lock that the main thread might hold."""

_TERM, _DEFAULT = _signal.SIGTERM, _signal.SIG_DFL
_WINNER_WAIT_SECONDS = 1.0
# The main thread is not stopped inside these, where it may hold what the last work needs.
_LOCKING = (
    *("runreel.producers.delivery.outbox", "runreel.producers.delivery.fault_counts"),
    *("runreel.producers.sdk.process", "runreel.producers.sdk.recording"),
    "runreel.producers.origins.code",
    "logging",
)
_set_handler, _get_handler = _signal.signal, _signal.getsignal
_python = ctypes.PyDLL(None)
_python.PyOS_getsig.restype = ctypes.c_void_p


class _Catcher:
    """One process's pipe, and the threads that wait on it."""

    def __init__(self, last_work: LastWork, on_handled: Callable[[], None], seconds: float) -> None:
        self.last_work, self.on_handled, self.seconds = last_work, on_handled, seconds
        self.reader, self.writer = os.pipe()
        os.set_blocking(self.writer, False)
        self.address: int | None = None
        """That of the handler in C, while it is registered."""
        self.is_stored = False
        self._once = native_threads.Lock()
        self._timer = KillTimer(self.reader)
        native_threads.start(self._listen)

    def register(self, chain: bool) -> None:
        faulthandler.register(_TERM, self.writer, all_threads=False, chain=chain)
        self.address = _disposition()

    def is_in_place(self) -> bool:
        return self.address is not None and self.address == _disposition()

    def unregister(self) -> None:
        self.address = None
        faulthandler.unregister(_TERM)

    def finish(self) -> None:
        """Do the last work, and die. Only the first call does anything."""
        if not self._once.acquire(blocking=False):
            return
        try:
            self._timer.extend(self.seconds)
            self.last_work(self._stored)
        finally:
            _die()

    def _stored(self) -> None:
        self.is_stored = True
        _thread.interrupt_main(signal.SIGTERM)  # in case it had to be let go

    def _listen(self) -> None:
        signal.pthread_sigmask(signal.SIG_BLOCK, {_TERM})  # for a program that uses `sigwait`
        with suppress(OSError):
            if os.read(self.reader, 1):
                signal.pthread_sigmask(signal.SIG_UNBLOCK, {_TERM})
                self.finish()
                return
        # The program has closed every descriptor, and another file may get the pipe's number.
        if self.is_in_place():
            self.unregister()


class _ProgramHandler:
    """Stands in for a handler of the program's."""

    def __init__(self, handler: Callable[[int, FrameType | None], object]) -> None:
        self.handler = handler

    def __call__(self, number: int, frame: FrameType | None) -> None:
        if _catcher:
            _catcher.on_handled()
        if _held is None:
            self.handler(number, frame)
        else:
            _held.append(functools.partial(self.handler, number, frame))


_catcher: _Catcher | None = None
_held: list[Callable[[], object]] | None = None
_masks: dict[int, set[int]] = {}


def catch(last_work: LastWork, on_handled: Callable[[], None], seconds: float) -> None:
    """Have `last_work` done before SIGTERM kills the process. Any thread may call this.

    `seconds` is about the longest that the work may take.

    `on_handled` is called before each call of a handler of the program's.
    """
    global _catcher
    if _catcher:
        _catcher.seconds = seconds
        return
    _catcher = _Catcher(last_work, on_handled, seconds)
    _signal.signal, _signal.getsignal = _signal_signal, _signal_getsignal
    if _take_over():
        return
    if _is_fatal():
        _catcher.register(chain=False)
    _python.Py_AddPendingCall(_take_over_later, None)  # only the main thread may set a handler


def release() -> None:
    """Let SIGTERM kill at once again, as it must when our threads are about to stop."""
    global _catcher
    catcher, _catcher = _catcher, None
    if not (catcher and catcher.is_in_place()):
        return
    catcher.unregister()
    if _get_handler(_TERM) is _on_sigterm:
        try:
            _set_handler(_TERM, _DEFAULT)
        except ValueError:
            _python.PyOS_setsig(_TERM, None)


@contextmanager
def held() -> Iterator[None]:
    """Put off the program's SIGTERM handler until the block is over, since it may raise or exit."""
    global _held
    if _held is not None or not _is_main_thread():
        yield
        return
    waiting: list[Callable[[], object]] = []
    _held = waiting
    try:
        yield
    finally:
        _held = None
        for handler in waiting:
            handler()


def _on_sigterm(number: int, frame: FrameType | None) -> None:
    catcher = _catcher
    if catcher:
        open_runs.stop()
        with suppress(RuntimeError):
            native_threads.start(
                catcher.finish
            )  # the pipe hears nothing if a thread of C got the signal
        if not catcher.is_stored and (
            _may_hold_a_lock(frame)
            or not native_threads.wait_until(lambda: catcher.is_stored, _WINNER_WAIT_SECONDS)
        ):
            return  # `_stored` sends it back here
        with suppress(BaseException):  # from the handler of another signal
            native_threads.sleep(catcher.seconds)
    _die()


def _may_hold_a_lock(frame: FrameType | None) -> bool:
    while frame and frame.f_globals.get("__name__") not in _LOCKING:
        frame = frame.f_back
    return frame is not None


def _die() -> None:
    while True:  # a handler in C that is still under way puts itself back
        _python.PyOS_setsig(_TERM, None)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, {_TERM})
        signal.raise_signal(_TERM)


def _disposition() -> int | None:
    """The handler as the kernel knows it, which C code may have set. None is the default."""
    address: int | None = _python.PyOS_getsig(_TERM)
    return address


def _is_fatal() -> bool:
    """Whether SIGTERM would kill this process.

    The first process of a container gets no signal for which it has no handler.
    """
    is_ours = _catcher and _catcher.is_in_place()
    return os.getpid() != 1 and bool(is_ours or _disposition() is None)


def _take_over() -> bool:
    """Put ours in place of the handler that is set. False unless this is the main thread."""
    if not _is_main_thread():
        return False
    handler = _get_handler(_TERM)
    if _is_fatal():
        _signal_signal(_TERM, _DEFAULT)
    elif callable(handler) and handler is _shown(handler):
        action = ctypes.create_string_buffer(256)  # keeps what `siginterrupt` or C code set
        _python.sigaction(_TERM, None, action)
        _set_handler(_TERM, _ProgramHandler(handler))
        _python.sigaction(_TERM, action, None)
    return True


def _is_main_thread() -> bool:
    """Whether this is the main thread, which `threading` cannot tell under gevent.

    Python checks this before it looks at a handler.
    """
    try:
        _set_handler(_TERM, None)
    except TypeError:
        return True
    except ValueError:
        pass
    return False


@ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_void_p)  # type: ignore[untyped-decorator]
def _take_over_later(_: object) -> int:
    if _catcher:
        _take_over()
    return 0


def _shown(handler: Any) -> Any:
    if handler is _on_sigterm:
        return _DEFAULT
    return handler.handler if isinstance(handler, _ProgramHandler) else handler


@functools.wraps(_get_handler)
def _signal_getsignal(number: int, /) -> Any:
    return _shown(_get_handler(number))


@functools.wraps(_set_handler)
def _signal_signal(number: int, handler: Any, /) -> Any:
    catcher = _catcher
    is_default = type(handler) is int and handler == _DEFAULT
    is_valid = callable(handler) or (type(handler) is int and handler == _signal.SIG_IGN)
    if not (catcher and number == _TERM and (is_default or is_valid) and _is_main_thread()):
        return _shown(_set_handler(number, handler))
    catcher.unregister()  # whoever registered it, the new handler takes its place
    if not is_default or os.getpid() == 1:
        return _shown(
            _set_handler(_TERM, _ProgramHandler(handler) if callable(handler) else handler)
        )
    before = _set_handler(_TERM, _on_sigterm)
    catcher.register(chain=True)
    return _shown(before)


def _before_fork() -> None:
    """Block SIGTERM, or a child that got it before letting go of the pipe would kill its parent."""
    if _catcher:
        _masks[native_threads.thread_id()] = _signal.pthread_sigmask(signal.SIG_BLOCK, {_TERM})


def _after_fork_in_parent() -> None:
    if (mask := _masks.pop(native_threads.thread_id(), None)) is not None:
        _signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def _after_fork_in_child() -> None:
    global _held
    catcher, _held = _catcher, None
    try:
        release()
        if catcher:
            os.close(catcher.reader)
            if catcher.address:  # C code has put its handler over ours, and may still call it
                faulthandler.register(_TERM, os.open(os.devnull, os.O_WRONLY), False, chain=True)
            os.close(catcher.writer)
    except OSError:
        pass
    finally:
        _after_fork_in_parent()


os.register_at_fork(
    before=_before_fork,
    after_in_parent=_after_fork_in_parent,
    after_in_child=_after_fork_in_child,
)
