"""This process's settings and outbox, kept right across forks and emptied however it ends."""

import atexit
import logging
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from types import BuiltinFunctionType
from typing import Any, NoReturn

from runreel import settings as configuration
from runreel.producers import native_threads
from runreel.producers.context import unrecorded
from runreel.producers.delivery.outbox import Outbox
from runreel.producers.sdk.scope import active
from runreel.producers.shutdown import open_runs, serverless
from runreel.settings import Settings

log = logging.getLogger("runreel")

_lock = native_threads.RLock()
_arguments: dict[str, Any] = {}
_settings: Settings | None = None
_outbox: Outbox | None = None
_setup_faults: list[str] = []
_is_prepared = False
_may_freeze = False
_leaves_signals = False
_SIGTERM = "runreel.producers.shutdown.sigterm"  # imported only by a process that records


def configure(arguments: dict[str, Any]) -> None:
    """Flush and close what was set up before, and take these arguments of `init` from now on."""
    global _arguments, _settings
    with _lock:
        close()
        _arguments, _settings = arguments, None
        _setup_faults.clear()


def arguments() -> dict[str, Any]:
    """The settings that were passed to `init`."""
    return dict(_arguments)


def settings() -> Settings:
    """This process's settings. Never raises: a bad one is a fault, and its default is used."""
    global _settings
    if _settings is None:
        try:
            _settings = configuration.load(on_fault=setup_fault, **_arguments)
        except Exception as error:
            reason = f"the settings cannot be read ({type(error).__name__})"
            setup_fault(f"{reason}; no payloads are stored")
            _settings = Settings(redact_function=configuration.Refusal(reason))
    return _settings


def setup_fault(cause: str) -> None:
    """Log what went wrong in `init` or in the settings, and keep it for `faults()`."""
    if cause not in _setup_faults:
        _setup_faults.append(cause)
        log.error("runreel: %s", cause)


def setup_faults() -> list[str]:
    """What went wrong in `init` or in the settings."""
    settings()
    return list(_setup_faults)


def outbox() -> Outbox:
    """This process's outbox, which the first call makes."""
    global _outbox
    if _outbox is None:
        settings()  # before the lock, since it may log, and so let another greenlet run
        with _lock, unrecorded():
            if _outbox is None:
                _outbox = Outbox(settings())
                # A pool's `with` block kills its workers as soon as it has their results.
                _outbox.writes_at_once = _worker() is not None or _Exit.is_over
    return _outbox


def existing_outbox() -> Outbox | None:
    """The outbox, or None if nothing has been recorded."""
    return _outbox


def leave_signals_alone() -> None:
    """Catch no SIGTERM in this process, which is runreel's own, whatever is recorded in it."""
    global _leaves_signals
    _leaves_signals = True


def prepare_for_end() -> None:
    """Before a run or a label, see to it that the ways out which skip `atexit` store it too."""
    global _is_prepared, _may_freeze
    open_runs.wait_if_stopping()
    if _is_prepared:
        return
    with _lock, unrecorded():
        if _is_prepared:
            return
        try:
            _may_freeze = serverless.may_freeze(settings())
            if settings().catch_sigterm and not (_leaves_signals or _Exit.is_over):
                from runreel.producers.shutdown import sigterm

                sigterm.catch(_before_death, _handler_called, settings().flush_seconds + 1)
        except Exception as error:
            setup_fault(f"SIGTERM may lose the last runs: {error!r}")
        _is_prepared = True


def before_returning() -> None:
    """After a run or a label, flush if the process may freeze, and hold if it is ending."""
    if _may_freeze and (current := _outbox) and not active() and not open_runs.is_stopping():
        with undisturbed():
            native_threads.beside_greenlets(current.flush_before_freeze, otherwise=None)
    open_runs.wait_if_stopping()


@contextmanager
def undisturbed() -> Iterator[None]:
    """Run a block that writes, in the program's own thread, without its SIGTERM handler."""
    sigterm = sys.modules.get(_SIGTERM)
    with sigterm.held() if hasattr(sigterm, "held") else nullcontext(), unrecorded():  # type: ignore[union-attr]
        yield


@contextmanager
def writing_paused() -> Iterator[None]:
    """Run a block between two writes, or after `flush_seconds` if a write is stuck."""
    with ExitStack() as stack:
        if (current := _outbox) and current.writing.acquire(timeout=settings().flush_seconds):
            stack.callback(current.writing.release)
        yield


def close(waits: bool = True) -> None:
    """Spool what is queued and, if it `waits`, give Kafka `flush_seconds` to take it."""
    global _outbox, _is_prepared
    with _lock, unrecorded():
        closing, _outbox, _is_prepared = _outbox, None, False
        if closing:
            closing.close(waits)


def _worker() -> Any:
    """This process, if `multiprocessing` started it."""
    processes = sys.modules.get("multiprocessing.process")
    return processes.current_process() if processes and processes.parent_process() else None


def _before_death(stored: Callable[[], None]) -> None:
    open_runs.stop()
    open_runs.cut_off()
    with _lock:
        if _outbox:
            _outbox.spool()
    stored()
    # A pool's `terminate` waits for its workers, and must not wait for Kafka too.
    close(waits=not (_worker() and _worker().daemon))


def _before_exit() -> None:
    open_runs.stop(open_runs.EXIT, spared=native_threads.thread_id())
    try:
        with unrecorded():
            open_runs.cut_off()
        close()
    finally:
        if hasattr(sigterm := sys.modules.get(_SIGTERM), "release"):
            sigterm.release()  # type: ignore[union-attr]
    if open_runs.is_dying():
        open_runs.wait_if_stopping()


class _Exit:
    """Its work is done when `atexit` lets go of it, which is after every other callback.

    Those may yet record, or wait for a run in a daemon thread.
    """

    is_over = False

    def __init__(self) -> None:
        self._is_called = False

    def __call__(self) -> None:
        self._is_called = True
        if _outbox:  # in case one of the others never returns
            with undisturbed():
                _outbox.spool()

    def __del__(self) -> None:
        if not self._is_called:  # `multiprocessing` clears the callbacks in a forked child
            return
        _Exit.is_over = True
        with suppress(SystemExit, KeyboardInterrupt), undisturbed():  # from a signal's handler
            _before_exit()
        # CPython forgets that Ctrl-C ended the program as soon as any string is evaluated, as our
        # lazy imports do, and would exit with status 1. Evaluating this one reminds it.
        if getattr(sys, "last_type", None) is KeyboardInterrupt and not hasattr(sys, "ps1"):
            with suppress(KeyboardInterrupt):
                exec("raise KeyboardInterrupt")


def _store_before_hard_exit() -> None:
    """`os._exit` is the usual way out of a forked child, and of many a handler of SIGTERM."""
    os._exit = _store_and_exit


def _store_and_exit(status: int, exit: Callable[[int], NoReturn] = os._exit) -> NoReturn:
    with undisturbed():
        try:
            _before_exit()
        finally:
            exit(status)


def _handler_called() -> None:
    open_runs.note_sigterm()
    if isinstance(os._exit, BuiltinFunctionType):  # and not a test's stand-in
        _store_before_hard_exit()


def _before_fork() -> None:
    _lock.acquire()
    if _outbox:
        _outbox.writing.acquire()


def _after_fork_in_parent() -> None:
    if _outbox:
        _outbox.writing.release()
    _lock.release()


def _after_fork_in_child() -> None:
    global _lock, _outbox, _is_prepared
    inherited, _outbox, _lock, _is_prepared = _outbox, None, native_threads.RLock(), False
    if inherited:
        inherited.disown()
    _store_before_hard_exit()


atexit.register(_Exit())
os.register_at_fork(
    before=_before_fork,
    after_in_parent=_after_fork_in_parent,
    after_in_child=_after_fork_in_child,
)
