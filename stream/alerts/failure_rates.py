"""Notices a jump in a service's failure rate. Pure: time is an argument."""

import math
from collections import Counter, OrderedDict
from dataclasses import dataclass, field

from cachetools import LRUCache

from runreel.schemas.messages import Alert, Flag
from runreel.schemas.trajectory import Trajectory
from runreel.settings import Settings

_SLOTS = 10  # in a window
_BASELINE_WINDOWS = 12
_FEWEST_BASELINE_RUNS = 30
_REMEMBERED_RUNS = 100_000
_Z = 1.96


@dataclass
class _Service:
    runs: Counter[int] = field(default_factory=Counter)
    failures: Counter[int] = field(default_factory=Counter)
    raised: bool = False

    def between(self, first: int, last: int) -> tuple[int, int]:
        slots = range(first, last + 1)
        return sum(self.failures[s] for s in slots), sum(self.runs[s] for s in slots)


class Spikes:
    """Holds the latest window against the twelve before it, and alerts once for each jump."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._services: LRUCache[str, _Service] = LRUCache(10_000)
        self._counted: OrderedDict[str, None] = OrderedDict()  # a rebalance reads runs again

    def add(self, run: Trajectory, at: float) -> Alert | None:
        started = run.started
        if started is None or run.forked_from or not (run.complete or run.fell_silent):
            return None
        if run.run_id in self._counted:
            return None
        self._counted[run.run_id] = None
        if len(self._counted) > _REMEMBERED_RUNS:
            self._counted.popitem(last=False)

        settings = self._settings.for_service(started.service)
        service = self._services.setdefault(started.service, _Service())
        slot = int(at * _SLOTS / settings.spike_seconds)
        oldest = slot - _SLOTS * (_BASELINE_WINDOWS + 1) + 1
        if slot not in service.runs:
            for old in [each for each in service.runs if each < oldest]:
                del service.runs[old], service.failures[old]
        service.runs[slot] += 1
        service.failures[slot] += run.failed
        if not (run.failed or service.raised):
            return None

        failures, runs = service.between(slot - _SLOTS + 1, slot)
        usual_failures, usual_runs = service.between(oldest, slot - _SLOTS)
        if usual_runs < _FEWEST_BASELINE_RUNS:
            return None
        rate, usual = failures / runs, usual_failures / usual_runs
        if service.raised:  # until the rate is half way back, so that it does not flap
            service.raised = rate > usual * (1 + settings.spike_ratio) / 2
            return None
        service.raised = (
            failures >= settings.spike_failures
            and rate >= usual * settings.spike_ratio
            and wilson(failures, runs)[0] > wilson(usual_failures, usual_runs)[1]
        )
        severity = settings.severities.get("failure_rate", "failure")
        if not service.raised or severity == "off":
            return None
        evidence = (
            f"{failures} of {runs} runs ({rate:.1%}) failed in the last "
            f"{settings.spike_seconds:g} s, against {usual:.1%} before"
        )
        flag = Flag("failure_rate", "warning" if severity == "warning" else "failure", evidence)
        return Alert(None, started.service, started.version, flag)


def wilson(failures: int, runs: int) -> tuple[float, float]:
    """The 95% interval of a rate."""
    centre = failures + _Z**2 / 2
    spread = _Z * math.sqrt(failures * (runs - failures) / runs + _Z**2 / 4)
    return (centre - spread) / (runs + _Z**2), (centre + spread) / (runs + _Z**2)
