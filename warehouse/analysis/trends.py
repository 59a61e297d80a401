"""Judges a cluster's trend against its service's traffic, so that a busy day raises no alarm."""

from dataclasses import dataclass
from typing import Literal

from runreel.warehouse.analysis.intervals import Rate, newcombe

Trend = Literal["new", "rising", "steady", "falling", "gone"]
_CHANCE = 0.01  # stricter than usual, since many clusters are judged at once


@dataclass(frozen=True)
class History:
    """Counts of the runs that have a time. `traffic` is the service's, failed or not."""

    runs: int
    recent_runs: int
    traffic: int
    recent_traffic: int
    traffic_before: int
    """Before the cluster's first run."""
    traffic_after: int
    """After its last."""
    began_lately: bool


def trend(history: History) -> Trend:
    """Which way a cluster is going. It is `steady` unless the change is beyond chance."""
    earlier = Rate(history.runs - history.recent_runs, history.traffic - history.recent_traffic)
    recent = Rate(history.recent_runs, history.recent_traffic)
    if not earlier.failures:
        return "new"
    since_first = history.traffic - history.traffic_before
    if _too_quiet(history.traffic_after, history.traffic, history.runs) or _too_quiet(
        history.traffic_after, since_first, history.runs - 1
    ):
        return "gone"
    if history.began_lately and _too_quiet(history.traffic_before, history.traffic, history.runs):
        return "new"
    if not recent.runs:
        return "steady"
    low, high = newcombe(earlier, recent, 1 - _CHANCE)
    return "rising" if low > 0 else "falling" if high < 0 else "steady"


def _too_quiet(quiet: int, traffic: int, failures: int) -> bool:
    """Whether failures spread evenly over the traffic would hardly all miss its quiet part."""
    return (1 - quiet / traffic) ** failures < _CHANCE
