"""Maintenance on a schedule, for the sink."""

import logging
import os
import threading
import time
from collections.abc import Callable

from runreel.errors import RunreelError, first_line
from runreel.settings import Settings
from runreel.sinks.iceberg import Table, table_folder
from runreel.sinks.iceberg.file_index import FileIndex
from runreel.sinks.iceberg.lake import Lake, is_outside
from runreel.sinks.maintenance.one_pass import Done, maintain

log = logging.getLogger("runreel.maintenance")
_LEASE_INTERVALS = 3


def keep_maintaining(
    settings: Settings, stop: threading.Event, report: Callable[[bool], None] = lambda ok: None
) -> None:
    """Maintain the tables every `maintain_seconds` until `stop` is set. Never raises.

    `report` hears whether each pass succeeded. One that is left to another sink has.
    """
    lake, files, lease = Lake(settings), FileIndex(), _Lease(settings.maintain_seconds)
    while not stop.wait(settings.maintain_seconds):
        try:
            _maintain_once(lake, settings, files, lease, stop)
            succeeded = True
        except Exception as error:
            expected = is_outside(error) or isinstance(error, RunreelError)
            log.warning("maintenance failed: %s", first_line(error), exc_info=not expected)
            succeeded = False
        try:
            report(succeeded)
        except Exception:
            log.exception("cannot report on maintenance")


class _Lease:
    """Decides which sink maintains. It only saves work: two at once are safe."""

    def __init__(self, seconds: float) -> None:
        self._seconds, self._name = seconds, os.urandom(8).hex()
        self._taken_at = 0.0

    def take(self, runs: Table) -> bool:
        now = time.time()
        if 0 <= now - self._taken_at < self._seconds / 2:
            return True
        note = table_folder.read_note(runs, "turn")
        lapsed = abs(now - note.get("at", 0)) > _LEASE_INTERVALS * self._seconds
        if note.get("holder") != self._name and not lapsed:
            return False
        table_folder.write_note(runs, "turn", {"holder": self._name, "at": now})
        self._taken_at = now
        return True


def _maintain_once(
    lake: Lake, settings: Settings, files: FileIndex, lease: _Lease, stop: threading.Event
) -> None:
    if (runs := lake.table("runs")) is None or not lease.take(runs):
        return
    passed = maintain(
        lake, settings, files, scheduled=True, stopped=lambda: stop.is_set() or not lease.take(runs)
    )
    for done in passed:
        if done != Done(done.table, waiting_files=done.waiting_files):
            counts = [f"{name}={n}" for name, n in vars(done).items() if n and name != "table"]
            log.info("maintained %s: %s", done.table, " ".join(counts))
