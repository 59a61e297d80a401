"""Ends the process with SIGTERM soon after a pipe is written to, even if Python cannot run.

While C code holds the interpreter's lock, no handler and no thread of ours gets a turn. So this
thread runs no Python at all: it is a fixed list of calls into the C library, each linked to the
next by `makecontext`. That needs glibc on x86-64; elsewhere there is no timer.
"""

import ctypes
import os
import signal
from ctypes import c_int, c_long, c_size_t, c_void_p

_GRACE_SECONDS = 1
_CONTEXT_BYTES = 8 << 10  # a ucontext_t has 968 bytes
_STACK_BYTES = 64 << 10
_CELL_BYTES = 64  # room for a sem_t or a timespec


class _ContextHead(ctypes.Structure):
    """How a ucontext_t begins."""

    _fields_ = (
        ("flags", c_long),
        ("link", c_void_p),
        ("stack", c_void_p),
        ("stack_flags", c_int),
        ("stack_size", c_size_t),
    )


class KillTimer:
    """Kills the process a second after it has read one byte from `pipe`.

    Its memory is never freed.
    """

    def __init__(self, pipe: int) -> None:
        self._extension = c_long()
        self._libc = libc = ctypes.CDLL(None)
        is_glibc = hasattr(libc, "gnu_get_libc_version") and ctypes.sizeof(c_void_p) == 8
        if not (is_glibc and os.uname().machine == "x86_64"):
            return
        libc.calloc.restype = c_void_p
        heard, never, extension = (self._allocate(_CELL_BYTES) for _ in range(3))
        for semaphore in (heard, never):
            libc.sem_init(c_void_p(semaphore), 0, 0)
        self._extension = c_long.from_address(extension)
        kill = [("signal", signal.SIGTERM, signal.SIG_DFL), ("kill", os.getpid(), signal.SIGTERM)]
        self._start(
            # The byte becomes the semaphore's count, so a read that fails kills nothing.
            ("read", pipe, heard, 1),
            ("sem_wait", heard),
            ("sleep", _GRACE_SECONDS),
            ("nanosleep", extension, 0),
            *kill,
            ("sem_wait", never),  # to return from the last call would be to exit
        )

    def extend(self, seconds: float) -> None:
        """Put the kill off by `seconds`, as Python does run. It works only in the first second."""
        self._extension.value = int(seconds) + 1

    def _start(self, *calls: tuple[str, *tuple[int, ...]]) -> None:
        libc, following = self._libc, None
        # The thread and each context keep this mask, so no signal cuts a call short.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        try:
            for name, *arguments in reversed(calls):
                context = self._allocate(_CONTEXT_BYTES + _STACK_BYTES)
                if libc.getcontext(c_void_p(context)):
                    raise OSError("getcontext failed")
                head = _ContextHead.from_address(context)
                head.link, head.stack = following, context + _CONTEXT_BYTES
                head.stack_size = _STACK_BYTES
                words = [c_long(argument) for argument in arguments]
                libc.makecontext(c_void_p(context), libc[name], len(words), *words)
                following = context
            thread = ctypes.byref(c_void_p())
            if error := libc.pthread_create(thread, None, libc.setcontext, c_void_p(following)):
                raise OSError(error, os.strerror(error))
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    def _allocate(self, size: int) -> int:
        """Allocate from C, as Python's memory is freed at exit while the thread still uses it."""
        address: int | None = self._libc.calloc(c_size_t(1), c_size_t(size))
        if not address:
            raise MemoryError
        return address
