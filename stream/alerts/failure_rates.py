"""Notices a jump in a service's failure rate. Pure: time and the stored counts are arguments.

Runs are counted in slots of time. The latest `spike_seconds` are held against the twelve such
windows before them, and each jump raises one alert.

Outcomes come at least once, so a run is counted only if its id is not among the latest seen. Each
write to a slot carries the ids that it added and the state of the service's alert. One record
therefore changes all three, and reading the records again in order restores all three.
"""

import math
from collections import OrderedDict
from collections.abc import Callable
from typing import TypedDict

from cachetools import LRUCache

from runreel.schemas.messages import Alert, Flag
from runreel.settings import AlertSettings
from runreel.stream.alerts.outcomes import Outcomes

RULE = "failure_rate"
_SLOTS = 10  # in the shortest window
_BASELINE_WINDOWS = 12
_FEWEST_BASELINE_RUNS = 30
_REMEMBERED_RUNS = 500_000
_REMEMBERED_SERVICES = 10_000
_Z = 1.96


class Slot(TypedDict):
    """One service's counts in one slot of time, as they are stored."""

    runs: int
    failures: int
    added: list[str]
    """The runs that the latest write added."""
    latest: float
    """The time of the service's latest outcomes, in whichever slot."""
    raised: bool
    """Whether the service's alert stood after this write."""


class FailureRates:
    """Counts each run once, and decides when a service's alert is raised and when it is over."""

    def __init__(self, settings: AlertSettings, severity: Callable[[str], str]) -> None:
        """`severity` gives `failure`, `warning` or `off` for a service."""
        self._settings, self._severity = settings, severity
        windows = [settings.for_service(name).spike_seconds for name in (None, *settings.services)]
        self.slot_seconds = max(int(min(windows) / _SLOTS), 1)  # Faust takes only whole seconds
        self.kept_seconds = max(windows) * (_BASELINE_WINDOWS + 1) + self.slot_seconds
        self._counted: OrderedDict[str, None] = OrderedDict()
        self._states: LRUCache[str, tuple[float, bool]] = LRUCache(_REMEMBERED_SERVICES)

    def remember(self, service: str, slot: Slot) -> None:
        """Take in a slot that has been stored, just now or before a restart."""
        self._states[service] = slot["latest"], slot["raised"]
        self._counted.update(dict.fromkeys(slot["added"]))
        while len(self._counted) > _REMEMBERED_RUNS:
            self._counted.popitem(last=False)

    def count(
        self, outcomes: Outcomes, slot_at: Callable[[float], Slot | None]
    ) -> tuple[Slot | None, Alert | None]:
        """The new slot at `outcomes.at`, to store and `remember`, and the alert that it raises.

        `slot_at` gives the service's stored slot at a time. The new slot is None if every run has
        been counted before.
        """
        new = {run: failed for run, failed in outcomes.failed.items() if run not in self._counted}
        if not new:
            return None, None
        latest, raised = self._states.get(outcomes.service, (0.0, False))
        stored, failures = slot_at(outcomes.at), sum(new.values())
        slot = Slot(
            runs=len(new) + (stored["runs"] if stored else 0),
            failures=failures + (stored["failures"] if stored else 0),
            added=list(new),
            latest=max(latest, outcomes.at),
            raised=raised,
        )
        if not (failures or raised):
            return slot, None

        settings, step = self._settings.for_service(outcomes.service), self.slot_seconds
        width = max(round(settings.spike_seconds / step), 1)
        newest, written = int(slot["latest"] // step), int(outcomes.at // step)
        numbers = range(newest, newest - width * (_BASELINE_WINDOWS + 1), -1)
        slots = [slot if number == written else slot_at(number * step) for number in numbers]
        recent, usual = _total(slots[:width]), _total(slots[width:])
        slot["raised"] = _stands(recent, usual, raised, settings)
        severity = self._severity(outcomes.service)
        if raised or not slot["raised"] or severity == "off":
            return slot, None
        evidence = (
            f"{recent[0]} of {recent[1]} runs ({recent[0] / recent[1]:.1%}) failed in the last "
            f"{settings.spike_seconds:g} s, against {usual[0] / usual[1]:.1%} before"
        )
        flag = Flag(RULE, "warning" if severity == "warning" else "failure", evidence)
        return slot, Alert(None, outcomes.service, outcomes.version, flag)


def _total(slots: list[Slot | None]) -> tuple[int, int]:
    """Their failures and their runs."""
    stored = [slot for slot in slots if slot]
    return sum(slot["failures"] for slot in stored), sum(slot["runs"] for slot in stored)


def _stands(
    recent: tuple[int, int], usual: tuple[int, int], raised: bool, settings: AlertSettings
) -> bool:
    """Whether the alert stands, given the failures and runs of the window and of its baseline."""
    if usual[1] < _FEWEST_BASELINE_RUNS or not recent[1]:
        return raised
    rate, usual_rate = recent[0] / recent[1], usual[0] / usual[1]
    if raised:  # until the rate is half way back, so that it does not flap
        return rate > usual_rate * (1 + settings.spike_ratio) / 2
    return (
        recent[0] >= settings.spike_failures
        and rate >= usual_rate * settings.spike_ratio
        and wilson(*recent)[0] > wilson(*usual)[1]
    )


def wilson(failures: int, runs: int) -> tuple[float, float]:
    """The 95% interval of a rate."""
    centre = failures + _Z**2 / 2
    spread = _Z * math.sqrt(failures * (runs - failures) / runs + _Z**2 / 4)
    return (centre - spread) / (runs + _Z**2), (centre + spread) / (runs + _Z**2)
