"""Confidence intervals for a rate, and for the difference of two."""

import math
from dataclasses import dataclass
from statistics import NormalDist


@dataclass(frozen=True)
class Rate:
    """So many failures among so many runs."""

    failures: int
    runs: int

    @property
    def value(self) -> float:
        """The share that failed. There must be at least one run."""
        return self.failures / self.runs


def wilson(rate: Rate, confidence: float = 0.95) -> tuple[float, float]:
    """The Wilson interval of a rate.

    Unlike the normal approximation, it holds for few runs and for rates near 0 or 1.
    """
    z = NormalDist().inv_cdf((1 + confidence) / 2)
    centre = rate.failures + z * z / 2
    spread = z * math.sqrt(rate.failures * (1 - rate.value) + z * z / 4)
    low, high = ((centre + side) / (rate.runs + z * z) for side in (-spread, spread))
    return low if rate.failures else 0.0, high if rate.failures < rate.runs else 1.0


def newcombe(before: Rate, after: Rate, confidence: float = 0.95) -> tuple[float, float]:
    """The interval of `after` less `before`, built from their Wilson intervals."""
    before_low, before_high = wilson(before, confidence)
    after_low, after_high = wilson(after, confidence)
    difference = after.value - before.value
    return (
        difference - math.hypot(after.value - after_low, before_high - before.value),
        difference + math.hypot(after_high - after.value, before.value - before_low),
    )
