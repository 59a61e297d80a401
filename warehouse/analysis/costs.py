"""The price of reproducing a failure by running the agent again, against keeping traces. Pure."""

import math
from dataclasses import dataclass

from runreel.errors import RunreelError

_GB = 2**30  # as S3 bills it
_SURE = 0.95


@dataclass(frozen=True)
class Inputs:
    """What an estimate starts from, costs in dollars. None is unknown, as is what depends on it."""

    rate: float | None
    run_cost: float | None
    run_seconds: float | None
    hourly: float
    trace_cost: float | None


@dataclass(frozen=True)
class Estimate:
    """What it takes to reproduce one failure by running the agent again."""

    reruns: float | None = None
    """On average."""
    reruns_95: int | None = None
    """Enough for a 95% chance."""
    token_cost: float | None = None
    time_cost: float | None = None
    total_cost: float | None = None
    break_even_rate: float | None = None
    """Traces pay if at least this share of runs are failures that someone has to reproduce."""
    break_even_runs: float | None = None
    """The same, as one in so many."""


def estimate(given: Inputs) -> Estimate:
    """The reruns and their cost at this failure rate. Raises RunreelError on an overflow."""
    if not given.rate:
        return Estimate()
    reruns = 1 / given.rate
    sure = math.log(1 - _SURE) / math.log1p(-given.rate) if given.rate < 1 else 1
    tokens = None if given.run_cost is None else reruns * given.run_cost
    time = None if given.run_seconds is None else reruns * given.run_seconds / 3600 * given.hourly
    total = None if tokens is None or time is None else tokens + time
    if not all(math.isfinite(figure or 0) for figure in (reruns, sure, tokens, time, total)):
        raise RunreelError("the rate is too small, or a cost too large, to compute with")
    even = _ratio(given.trace_cost, total), _ratio(total, given.trace_cost)
    return Estimate(reruns, math.ceil(sure), tokens, time, total, *even)


def trace_cost(size: float | None, storage_price: float, months: float) -> float | None:
    """The dollars that keeping `size` bytes costs, at a price in dollars a GB-month."""
    return None if size is None else size / _GB * storage_price * months


def _ratio(above: float | None, below: float | None) -> float | None:
    return above / below if above is not None and below and above / below < math.inf else None
