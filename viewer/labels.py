"""The viewer's only write. A label shows at once, though the tables get it a little later."""

import threading
import time

from cachetools import TTLCache

from runreel.errors import RunreelError
from runreel.producers import ids
from runreel.producers.sdk import api
from runreel.schemas.events import Label, as_text
from runreel.sinks.rows import Row, events_of

_REMEMBERED_SECONDS, _BUSY_SECONDS, _FLUSH_SECONDS = 3600, 5.0, 0.5
_LAST_US = 2**63 - 1


class Labels:
    """Sends labels, and remembers each until the tables show it. Thread-safe."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._given: TTLCache[str, str] = TTLCache(100_000, _REMEMBERED_SECONDS)
        self._stamps: TTLCache[str, int] = TTLCache(100_000, _REMEMBERED_SECONDS)
        self._busy_until = 0.0

    @property
    def busy(self) -> bool:
        """Whether someone is going through runs, and should not wait for each to be stored."""
        return time.monotonic() < self._busy_until

    def give(self, run: Row, success: bool) -> None:
        """Sends a `success` label, which waits in the spool while Kafka is away.

        It is stamped later than those in the `events` of the run's row, and than the last one that
        was given here, so it wins whatever their clocks said. Raises RunreelError if it could not
        be kept.
        """
        run_id, labels = run["run_id"], (e for e in events_of(run, ()) if isinstance(e, Label))
        stored = [label.at_us or 0 for label in labels if label.name == "success"]
        with self._lock:
            at_us = max(ids.now_us(), 1 + max([*stored, self._stamps.get(run_id, 0)]))
            if at_us > _LAST_US:
                raise RunreelError("the run has a label with the latest time that there can be")
            dropped = api.faults().dropped_events
            api.label_at(run_id, "success", success, at_us)
            api.flush(_FLUSH_SECONDS)
            if (faults := api.faults()).dropped_events > dropped:
                raise RunreelError(f"the label was not kept: {list(faults.causes)[-1]}")
            self._given[run_id], self._stamps[run_id] = as_text(success), at_us
            self._busy_until = time.monotonic() + _BUSY_SECONDS

    def applied(self, run: Row) -> Row:
        """The run as it will be stored."""
        labels = dict(run["labels"] or {})
        with self._lock:
            given = self._given.get(run["run_id"])
            if given is None or given == labels.get("success"):
                self._given.pop(run["run_id"], None)
                return run
        flagged = any(flag["severity"] == "failure" for flag in run["flag_details"] or ())
        return run | {"labels": labels | {"success": given}, "failed": flagged or given == "false"}
