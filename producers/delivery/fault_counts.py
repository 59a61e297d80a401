"""Counts what goes wrong in recording, since none of it may raise into the agent."""

import logging
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from runreel.producers import native_threads
from runreel.schemas.events import RunEnded

log = logging.getLogger("runreel")
_MOST_CAUSES = 1000
_LONGEST_CAUSE = 500
_REPORTED = ("dropped_events", "dropped_payloads")


@dataclass(frozen=True)
class Faults:
    """What has gone wrong in this process's recording since `init`.

    Attributes:
        dropped_events: How many events were lost whole.
        dropped_payloads: How many were kept, with the reason in place of their content.
        causes: Each fault as it was logged, and how often it happened.
    """

    dropped_events: int = 0
    dropped_payloads: int = 0
    causes: Mapping[str, int] = field(default_factory=dict)


class FaultCounter:
    """Counts a process's faults by cause, and the drops not yet reported. Thread-safe."""

    def __init__(self) -> None:
        self._lock = native_threads.RLock()  # a finalizer may record while this is held
        self._causes: Counter[str] = Counter()
        self._totals: Counter[str] = Counter()
        self._unreported: Counter[str] = Counter()

    def add(self, cause: str, events: int = 0, payloads: int = 0) -> None:
        """Count a fault and what it lost. Each cause is logged the first time."""
        cause = cause[:_LONGEST_CAUSE]
        with self._lock:
            if cause not in self._causes and len(self._causes) >= _MOST_CAUSES:
                cause = "other faults"
            new = cause not in self._causes
            self._causes[cause] += 1
            for name, count in zip(_REPORTED, (events, payloads), strict=True):
                self._totals[name] += count
                self._unreported[name] += count
        if new:
            log.warning("runreel: %s", cause)

    def read(self) -> Faults:
        """Give a snapshot of all the counts so far."""
        with self._lock:
            events, payloads = (self._totals[name] for name in _REPORTED)
            return Faults(events, payloads, dict(self._causes))

    def take_report(self) -> Counter[str]:
        """Take the drops since the last report, for a run's last event to carry."""
        with self._lock:
            report, self._unreported = +self._unreported, Counter()
            return report

    def put_back(self, report: Counter[str]) -> None:
        """Count a report as unreported again, because the event that carried it was dropped."""
        with self._lock:
            self._unreported += report


def with_drop_counts(ended: RunEnded, report: Counter[str]) -> RunEnded:
    """Add a report's counts of drops to the attributes of a run's last event."""
    counts = {name: str(count) for name, count in report.items()}
    return replace(ended, attributes={**ended.attributes, **counts}) if counts else ended
