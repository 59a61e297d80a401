"""This process's settings and outbox, kept right across forks and flushed at exit."""

import atexit
import logging
import os
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NoReturn

from runreel import settings as configuration
from runreel.producers.outbox import Outbox
from runreel.producers.scope import unrecorded
from runreel.settings import Settings

log = logging.getLogger("runreel")

_lock = threading.RLock()
_arguments: dict[str, Any] = {}
_settings: Settings | None = None
_outbox: Outbox | None = None
_setup_faults: list[str] = []


def configure(arguments: dict[str, Any]) -> None:
    global _arguments, _settings
    with _lock:
        close()
        _arguments, _settings = arguments, None
        _setup_faults.clear()


def arguments() -> dict[str, Any]:
    """The settings that were passed to `init`."""
    return dict(_arguments)


def settings() -> Settings:
    """Never raises: a bad setting is a fault, and its default is used."""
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
    settings()
    return list(_setup_faults)


def outbox() -> Outbox:
    global _outbox
    if _outbox is None:
        with _lock, unrecorded():
            if _outbox is None:
                _outbox = Outbox(settings())
                parents = sys.modules.get("multiprocessing.process")
                # A pool's `with` block kills its workers as soon as it has their results.
                _outbox.writes_at_once = bool(parents and parents.parent_process())
    return _outbox


def existing_outbox() -> Outbox | None:
    return _outbox


@atexit.register
def _at_exit() -> None:
    close()
    # CPython forgets that Ctrl-C ended the program as soon as any string is evaluated, as our lazy
    # imports do, and would exit with status 1. Evaluating this one reminds it.
    if getattr(sys, "last_type", None) is KeyboardInterrupt and not hasattr(sys, "ps1"):
        with suppress(KeyboardInterrupt):
            exec("raise KeyboardInterrupt")


def close() -> None:
    global _outbox
    with _lock, unrecorded():
        closing, _outbox = _outbox, None
        if closing:
            closing.close()


def _before_fork() -> None:
    _lock.acquire()
    if _outbox:
        _outbox.writing.acquire()


def _after_fork_in_parent() -> None:
    if _outbox:
        _outbox.writing.release()
    _lock.release()


def _after_fork_in_child() -> None:
    global _lock, _outbox
    inherited, _outbox, _lock = _outbox, None, threading.RLock()
    if inherited:
        inherited.disown()
    os._exit = _flush_and_exit  # the usual way out of a forked child, which skips atexit


def _flush_and_exit(status: int, exit: Callable[[int], NoReturn] = os._exit) -> NoReturn:
    try:
        close()
    finally:
        exit(status)


os.register_at_fork(
    before=_before_fork,
    after_in_parent=_after_fork_in_parent,
    after_in_child=_after_fork_in_child,
)
