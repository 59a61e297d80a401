"""What every page reads from: confined SQL, runs by their ids, and labels not yet stored."""

import json
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from runreel.errors import RunreelError, UnknownRun
from runreel.settings import Settings
from runreel.sinks.rows import Row
from runreel.viewer import stored
from runreel.viewer.drawing import Drawing, clipped
from runreel.viewer.filters import Query
from runreel.viewer.labels import Labels
from runreel.warehouse.confined import ConfinedWarehouse
from runreel.warehouse.reader import Warehouse

Questions = dict[str, Callable[[Query], Row]]
"""What answers each `GET /api/NAME`."""
Writes = dict[str, Callable[[Any], None]]
"""What takes the JSON of each `POST /api/NAME`. It raises RunreelError for any other shape."""

_LISTED_INPUT = 1000
LISTED = (
    *("run_id", "service", "version", "agent", "started_at", "ended_at", "stored_at", "status"),
    *("failed", "flag_details", "signature", "step_count", "cost_usd", "labels", "tags", "input"),
)


class Sources:
    """The warehouse as the pages see it. Thread-safe, if `by_id` is used under `reading`.

    Args:
        settings: Where the warehouse is.
        seconds: How long one query may take.
        megabytes: How much memory all queries may take together.
    """

    def __init__(self, settings: Settings, seconds: float, megabytes: int) -> None:
        self.settings = settings
        self.sql, self.labels = ConfinedWarehouse(settings, seconds, megabytes), Labels()
        self.by_id, self.reading = Warehouse(settings), threading.Lock()

    def drawing(self, part: str) -> Drawing:
        """The run whose id has this part, with its steps. Raises UnknownRun."""
        with self.reading:
            return stored.drawing(self.by_id, given_id(part))

    def row(self, part: str, *more: str) -> Row:
        """The listed columns of the run whose id has this part, and `more`. Raises UnknownRun."""
        columns = [*LISTED, "conversation_id", "tools", *more]
        with self.reading:
            run_id = self.by_id.resolve(given_id(part))
            for rows in self.by_id.stored("runs", [run_id], columns).values():
                return rows[0]
        raise UnknownRun(f"no run has the id {run_id!r}")

    def listed(self, run_ids: Sequence[str]) -> list[Row]:
        """A list's row for each of these runs that is stored, in the same order."""
        with self.reading:
            found = self.by_id.stored("runs", run_ids, LISTED)
        rows = (self.labels.applied(found[run_id][0]) for run_id in run_ids if run_id in found)
        return [row | {"input": _opening(row["input"])} for row in rows]

    def replays(self, run_id: str) -> list[Row]:
        """The run's rows of `replays`, newest first."""
        with self.reading:
            rows = self.by_id.stored("replays", [run_id]).get(run_id, [])
        return sorted(rows, key=lambda row: row["replayed_at"], reverse=True)


def _opening(text: str | None) -> str | None:
    """An input's start. One text argument is cut inside its quotes, so a page can drop its key."""
    if text and len(text) > _LISTED_INPUT:
        with suppress(ValueError, AttributeError, RecursionError):
            [(key, value)] = json.loads(text).items()
            if isinstance(value, str):
                return json.dumps({key[:100]: clipped(value, _LISTED_INPUT)})
    return clipped(text, _LISTED_INPUT)


def given_id(part: str) -> str:
    """A run's id from an address. Raises RunreelError if it is empty."""
    if not part:
        raise RunreelError("the address names no run")
    return part
