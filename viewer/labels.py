"""The viewer's only write. A label shows at once, though the tables get it a little later."""

import threading
import time

from cachetools import TTLCache

from runreel.errors import RunreelError
from runreel.producers.sdk import api
from runreel.schemas.events import as_text
from runreel.sinks.rows import Row

_REMEMBERED_SECONDS, _BUSY_SECONDS, _FLUSH_SECONDS = 3600, 5.0, 0.5


class Labels:
    """Sends labels, and remembers each until the tables show it. Thread-safe."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._given: TTLCache[str, str] = TTLCache(100_000, _REMEMBERED_SECONDS)
        self._busy_until = 0.0

    @property
    def busy(self) -> bool:
        """Whether someone is going through runs, and should not wait for each to be stored."""
        return time.monotonic() < self._busy_until

    def give(self, run_id: str, success: bool) -> None:
        """Sends a `success` label, which waits in the spool while Kafka is away.

        Raises RunreelError if it could not be kept.
        """
        with self._lock:
            dropped = api.faults().dropped_events
            api.label(run_id, "success", success)
            api.flush(_FLUSH_SECONDS)
            if (faults := api.faults()).dropped_events > dropped:
                raise RunreelError(f"the label was not kept: {list(faults.causes)[-1]}")
            self._given[run_id] = as_text(success)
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
