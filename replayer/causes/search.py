"""Chooses where to fork next, and decides when the forks have shown enough. Pure.

A fork from a step keeps all that came before it, and makes that step and the later ones anew. If
one step settled the failure, forks from it succeed at some high rate, and forks from any later
step at some low rate. Forks from earlier steps mostly do as well as those from the step itself,
but may do badly: the recorded run may have got through a hard part before it went wrong.

So a hypothesis has a last good place, the length of the good stretch that ends there, and the two
rates, which come from a grid and are never told to the search. Bayes' rule weighs them all against
the forks so far, and the next forks go where their outcome is expected to say most about the last
good place.

Real runs need not fit any of these hypotheses: the chance of success may fall little by little.
A place is therefore named only if its own forks and those of the next place show the drop too,
with no help from the others.

A place is an index into the steps from which a fork can start. After the last place nothing is
made anew, so the failure is certain there.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]

FORKS_A_ROUND = 4
# A search that looks after every round must ask more than one that looks once, at its end.
_SURE_TO_STOP, _SURE = 0.98, 0.8
_LEAST_DROP = 0.2
_MOST_AFTER = 0.3  # a failure that more forks escape has not been settled
_FRUITLESS_FORKS = 24  # a rate of one in eight gives no success in so many less than 5% of the time
_MOST_CHOICES = 64

_GRID = (0.01, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.99)
_HIGH, _LOW = np.array(
    [(a, b) for a in _GRID for b in _GRID if b <= _MOST_AFTER and round(a - b, 1) >= _LEAST_DROP]
).T
_RATES_PRIOR = (_HIGH - _LOW) * (1 - _LOW) ** 3  # a large drop, to nearly nothing, is the likeliest
_STRETCHES = np.array([np.iinfo(np.int32).max, 16, 8, 4])
_STRETCH_PRIOR = np.array([0.9, 0.04, 0.03, 0.03])
_LOG_PRIOR = np.log(np.outer(_STRETCH_PRIOR, _RATES_PRIOR))

_FINE_GRID = np.linspace(0.005, 0.995, 100)
_IS_A_DROP = np.subtract.outer(_FINE_GRID, _FINE_GRID).round(2) >= _LEAST_DROP


@dataclass(frozen=True)
class Tally:
    """How the forks from one place ended. An undecided fork stopped before it had an outcome."""

    succeeded: int = 0
    failed: int = 0
    undecided: int = 0

    @property
    def decided(self) -> int:
        """How many forks ran to an outcome."""
        return self.succeeded + self.failed

    @property
    def forks(self) -> int:
        """How many forks were made, whatever became of them."""
        return self.decided + self.undecided


@dataclass(frozen=True)
class Decision:
    """What the forks so far show.

    Attributes:
        kind: "place" if the failure was settled at `place`, "nowhere" if no fork succeeds from
            any place, and "open" if the forks do not yet say.
        place: The place that is likeliest to be at fault. None until a fork has succeeded.
        next_places: Where to make the next round of forks. Empty unless the decision is open.
    """

    kind: Literal["place", "nowhere", "open"]
    place: int | None = None
    next_places: tuple[int, ...] = ()


def weigh(tallies: Sequence[Tally], is_final: bool = False) -> Decision:
    """Decide what the forks show, given a tally for each of one or more places.

    `is_final` says that no more forks can be made.
    """
    belief = _Belief(tallies)
    if not any(tally.succeeded for tally in tallies):
        if _is_fruitless(tallies):
            return Decision("nowhere")
        return Decision("open", None, _while_none_succeeds(tallies, belief))
    place = int(belief.places.argmax())
    if belief.places[place] < (_SURE if is_final else _SURE_TO_STOP):
        return Decision("open", place, belief.most_telling())
    if not _stands_up(place, tallies):
        return Decision("open", place, _evenly(range(len(tallies))[place : place + 2], tallies))
    return Decision("place", place)


def _stands_up(place: int, tallies: Sequence[Tally]) -> bool:
    """Whether the drop shows between a place and the next, and however undecided forks had ended.

    At worst, each one from a later place would have succeeded.
    """
    later = [Tally(t.succeeded + t.undecided, t.failed) for t in tallies[place + 1 :]]
    at_worst = _Belief([*tallies[: place + 1], *later]).places[place]
    return bool(min(at_worst, _chance_of_a_drop(tallies[place], *later[:1])) >= _SURE)


def _is_fruitless(tallies: Sequence[Tally]) -> bool:
    """Whether enough forks have failed, half of them from the start, and next to none stopped.

    The forks that stop are those that went another way, so they may be just the good ones.
    """
    failed, undecided = sum(t.failed for t in tallies), sum(t.undecided for t in tallies)
    is_enough = failed >= _FRUITLESS_FORKS and 2 * tallies[0].failed >= _FRUITLESS_FORKS
    return is_enough and undecided * 10 <= failed


def _while_none_succeeds(tallies: Sequence[Tally], belief: "_Belief") -> tuple[int, ...]:
    """After the first round, make half of the forks from the start, which keeps nothing."""
    best = belief.most_telling()
    if not any(tally.forks for tally in tallies) or 2 * tallies[0].failed >= _FRUITLESS_FORKS:
        return best
    half = FORKS_A_ROUND // 2
    return (*best[:half], *[0] * half)


def _evenly(places: Sequence[int], tallies: Sequence[Tally]) -> tuple[int, ...]:
    """Give each fork of a round to the place that has had the fewest."""
    chosen: list[int] = []
    for _ in range(FORKS_A_ROUND):
        chosen.append(min(places, key=lambda place: tallies[place].forks + chosen.count(place)))
    return tuple(chosen)


def _chance_of_a_drop(at: Tally, after: Tally | None = None) -> float:
    """How likely the rate falls by `_LEAST_DROP` between two places, by their own forks alone."""
    before = _rate_of(at.succeeded, at.failed)
    if after is None:
        return float(before[_FINE_GRID >= _LEAST_DROP].sum())
    later = _rate_of(after.succeeded, after.failed)
    return float(before @ _IS_A_DROP @ later)


def _rate_of(succeeded: int, failed: int) -> Floats:
    """The probability of each rate of the fine grid, from a flat prior."""
    return _normalised(succeeded * np.log(_FINE_GRID) + failed * np.log1p(-_FINE_GRID))


def _normalised(logs: Floats) -> Floats:
    weights: Floats = np.exp(logs - logs.max())
    weights /= weights.sum()
    return weights


def _entropy(chance: Floats) -> Floats:
    entropy: Floats = -chance * np.log(chance) - (1 - chance) * np.log1p(-chance)
    return entropy


class _Belief:
    """The probability of each hypothesis, by last good place, stretch and pair of rates."""

    def __init__(self, tallies: Sequence[Tally]) -> None:
        self._tallies = tallies
        self._last = np.arange(len(tallies))[:, None]
        self._first = np.maximum(self._last - _STRETCHES + 1, 0)
        successes = self._log_likelihood([tally.succeeded for tally in tallies], _HIGH, _LOW)
        failures = self._log_likelihood([tally.failed for tally in tallies], 1 - _HIGH, 1 - _LOW)
        self._weights = _normalised(_LOG_PRIOR + successes + failures)
        self.places: Floats = self._weights.sum(axis=(1, 2))
        """For each place, the probability that it is the last good one."""

    def most_telling(self) -> tuple[int, ...]:
        """Share a round between the two places where a fork says most about the last good one.

        That is the mutual information of the two, times the share of forks that get an outcome.
        """
        quantiles = (np.arange(_MOST_CHOICES) + 0.5) / _MOST_CHOICES
        likely = np.searchsorted(np.cumsum(self.places), quantiles)
        choices = np.unique(np.clip([likely, likely + 1], 0, len(self.places) - 1))
        at = choices[:, None, None]
        is_good = (self._first <= at) & (at <= self._last)
        joint = np.where(is_good, self._weights @ _HIGH, self._weights @ _LOW).sum(axis=2)
        given = np.clip(joint / np.maximum(self.places, 1e-300), _GRID[0], _GRID[-1])
        gain = _entropy(joint.sum(axis=1)) - _entropy(given) @ self.places
        gain *= [(self._tallies[c].decided + 1) / (self._tallies[c].forks + 1) for c in choices]
        best = choices[np.argsort(-gain, kind="stable")[:2]]
        return tuple(int(place) for place in np.resize(best, FORKS_A_ROUND))

    def _log_likelihood(self, counts: Sequence[int], good: Floats, other: Floats) -> Floats:
        """For one outcome, given its count at each place and its chance in and off the stretch."""
        sums = np.cumsum([0, *counts])
        inside = (sums[self._last + 1] - sums[self._first])[..., None]
        logs: Floats = inside * np.log(good) + (sums[-1] - inside) * np.log(other)
        return logs
