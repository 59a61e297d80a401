"""The interval and the test behind a proof. Pure."""

import math
from collections.abc import Iterable, Sequence

import numpy as np
from scipy.special import stdtrit

RISK = 0.025
"""How often one claim may be made by chance alone. An interval has this on each side."""


def paired_interval(differences: Sequence[float]) -> tuple[float, float]:
    """Give a 95% interval for the mean of differences between -1 and 1, one from each run.

    It is Student's, after adding two made-up runs that favour neither version: half a run at each
    end, and one in the middle. Without them a few runs that happen to agree would look certain.
    """
    if len(differences) < 2:
        return -1.0, 1.0
    count = len(differences) + 2
    mean = sum(differences) / count
    squares = sum(each * each for each in differences) + 1
    error = math.sqrt((squares / count - mean * mean) / (count - 1))
    margin = float(stdtrit(len(differences) - 1, 1 - RISK)) * error
    return max(mean - margin, -1.0), min(mean + margin, 1.0)


def chance_of_no_fewer(runs: Iterable[tuple[int, int, int]]) -> float:
    """Give the chance of this many new failures or more, if the versions are alike on each run.

    A run is its old failures, its new failures, and how many forks each version had. For one run
    this is Fisher's exact test, and for several it is the exact test with the runs as strata.
    """
    chances, seen = np.ones(1), 0
    for old, new, size in runs:
        failures = old + new
        ways = [math.comb(size, k) * math.comb(size, failures - k) for k in range(failures + 1)]
        chances = np.convolve(chances, [each / math.comb(2 * size, failures) for each in ways])
        seen += new
    return float(chances[seen:].sum())
