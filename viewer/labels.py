"""The viewer's labels. One shows at once, though the tables get it a little later."""

import threading
import time
from collections.abc import Callable
from typing import NamedTuple

from cachetools import TTLCache

from runreel.errors import RunreelError
from runreel.producers import ids
from runreel.producers.sdk import api
from runreel.schemas.events import Label, as_text
from runreel.sinks.rows import Row, events_of

_REMEMBERED_SECONDS, _BUSY_SECONDS, _FLUSH_SECONDS = 3600, 5.0, 0.5
_LAST_US = 2**63 - 1


class _Sent(NamedTuple):
    value: str
    at_us: int
    read: Callable[[], Row]


class Labels:
    """Sends labels, and remembers each until the tables hold it or a later one. Thread-safe."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._sent: TTLCache[str, _Sent] = TTLCache(100_000, _REMEMBERED_SECONDS)
        self._stamps: TTLCache[str, int] = TTLCache(100_000, _REMEMBERED_SECONDS)
        self._busy_until = 0.0

    @property
    def busy(self) -> bool:
        """Whether someone is going through runs, and should not wait for each to be stored."""
        return time.monotonic() < self._busy_until

    def give(self, read: Callable[[], Row], success: bool) -> None:
        """Sends a `success` label, which waits in the spool while Kafka is away.

        `read` gives the run's row as it is stored, with its `events`; `applied` calls it again. The
        label is stamped later than the stored ones, and than the last one that was given here, so
        it wins whatever their clocks said. Raises RunreelError if it could not be kept.
        """
        run = read()
        run_id, stored = run["run_id"], _latest_stamp(run)
        with self._lock:
            at_us = max(ids.now_us(), 1 + max(stored, self._stamps.get(run_id, 0)))
            if at_us > _LAST_US:
                raise RunreelError("the run has a label with the latest time that there can be")
            dropped = api.faults().dropped_events
            api.label_at(run_id, "success", success, at_us)
            api.flush(_FLUSH_SECONDS)
            if (faults := api.faults()).dropped_events > dropped:
                raise RunreelError(f"the label was not kept: {list(faults.causes)[-1]}")
            self._sent[run_id], self._stamps[run_id] = _Sent(as_text(success), at_us, read), at_us
            self._busy_until = time.monotonic() + _BUSY_SECONDS

    def applied(self, run: Row) -> Row:
        """The run as it will be stored. It reads the tables while the run's label is on its way."""
        run_id = run["run_id"]
        with self._lock:
            sent = self._sent.get(run_id)
        if sent is None:
            return run
        # Only the stamp tells a label that has yet to arrive from one that another has replaced.
        stored = sent.read()
        labels = dict(stored["labels"] or {})
        if _latest_stamp(stored) >= sent.at_us:
            with self._lock:
                if self._sent.get(run_id) is sent:
                    del self._sent[run_id]
            return run | {"labels": labels, "failed": stored["failed"]}
        labels.pop("success.judged_by", None)
        flagged = any(flag["severity"] == "failure" for flag in run["flag_details"] or ())
        failed = flagged or sent.value == "false"
        return run | {"labels": labels | {"success": sent.value}, "failed": failed}


def _latest_stamp(run: Row) -> int:
    labels = (event for event in events_of(run, ()) if isinstance(event, Label))
    return max((label.at_us or 0 for label in labels if label.name == "success"), default=0)
