"""Lets a command that replays clean up after SIGTERM, as it does after Ctrl-C."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager


class _Terminated(KeyboardInterrupt):
    """Unwinds as Ctrl-C does. A replay would take any other exception for the agent's own."""


@contextmanager
def unwinding_on_sigterm() -> Iterator[None]:
    """Make SIGTERM unwind the block, and then exit with status 143.

    So workers are ended, temporary folders deleted, and the verdicts so far stored. Outside the
    main thread it does nothing, since only that one may set a handler.
    """
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    before = signal.signal(signal.SIGTERM, _raise_terminated)
    try:
        yield
    except _Terminated:
        raise SystemExit(128 + signal.SIGTERM) from None
    finally:
        signal.signal(signal.SIGTERM, before)


def _raise_terminated(*_: object) -> None:
    raise _Terminated
