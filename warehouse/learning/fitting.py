"""Fits a detector to labelled runs, and measures it on runs that it was not fitted to."""

import random
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from sklearn.metrics import roc_auc_score, roc_curve

from runreel.errors import RunreelError
from runreel.stream.detector.weights import Detector
from runreel.warehouse.learning.examples import Array, Example, Runs, tabulated
from runreel.warehouse.learning.regression import regress, separation

FOLDS = 5
MARGIN = 0.05
"""By how much the AUROC must pass the baseline's."""
_REPEATS, _MANY_RUNS = 10, 2_000  # with more runs, other folds change little and cost much
_FEWEST = 10  # runs of each outcome
_DRAWS = 300


class TooFewLabels(RunreelError):
    """These runs cannot both fit a detector and test it."""


@dataclass(frozen=True)
class Quality:
    """How well a detector tells failed runs from good ones, in cross-validation."""

    runs: int
    failures: int
    groups: int
    auroc: float
    """The mean over the repeats."""
    auroc_sd: float
    """Between the repeats, which differ only in their folds."""
    auroc_low: float
    auroc_high: float
    """A 95% interval, from drawing the groups again."""
    baseline_auroc: float
    threshold: float
    precision: float
    recall: float
    repeats: int

    @property
    def shortfall(self) -> str | None:
        """Why the model is not worth using, if it is not."""
        if self.auroc < self.baseline_auroc + MARGIN:
            return f"it does not beat run length by {MARGIN}"
        if self.auroc_low <= 0.5:
            return "its lead over run length may be chance, since its interval reaches 0.5"
        return None


def fit(examples: Iterable[Example]) -> tuple[Detector, Quality]:
    """Fit a detector to all the examples, and measure it by cross-validation.

    The same examples in the same order always give the same result. Raises TooFewLabels.
    """
    runs, groups = tabulated(examples)
    failed = runs.failed
    _check(failed, groups)
    repeats = _REPEATS if len(failed) <= _MANY_RUNS else 2

    # Each fit weighs both outcomes alike, or a fold's share of failures would show in its scores.
    # The prior then turns the odds back into the fleet's, and changes no ranking.
    prior = float(np.log(failed.sum() / (~failed).sum()))
    odds = np.array([_out_of_fold(runs, groups, seed) for seed in range(repeats)])
    scores = (1 + np.tanh((odds + prior) / 2)) / 2
    aurocs = [roc_auc_score(failed, each) for each in odds]
    low, high = _interval(odds, failed, groups)
    threshold, precision, recall = _best_threshold(scores.ravel(), np.tile(failed, repeats))
    quality = Quality(
        runs=len(failed),
        failures=int(failed.sum()),
        groups=int(groups.max()) + 1,
        auroc=float(np.mean(aurocs)),
        auroc_sd=float(np.std(aurocs, ddof=1)),
        auroc_low=low,
        auroc_high=high,
        baseline_auroc=float(separation(runs)[0]),
        threshold=threshold,
        precision=precision,
        recall=recall,
        repeats=repeats,
    )

    return regress(runs).detector(runs, prior, threshold), quality


def _check(failed: Array, groups: Array) -> None:
    bad, good = groups[failed], groups[~failed]
    if min(len(bad), len(good)) < _FEWEST:
        raise TooFewLabels(
            f"{len(bad):,} of its labelled runs failed and {len(good):,} succeeded, "
            f"and learning needs at least {_FEWEST} of each"
        )
    if min(len(set(bad)), len(set(good))) < FOLDS:
        raise TooFewLabels(
            f"its failed runs fall in {len(set(bad)):,} groups and its good runs in "
            f"{len(set(good)):,}, and testing needs at least {FOLDS} of each; "
            "if the runs are unrelated, add --group run_id"
        )


def _out_of_fold(runs: Runs, groups: Array, seed: int) -> Array:
    """Each run's log-odds by a model that saw none of its group."""
    folds = _folds(runs.failed, groups, seed)
    odds = np.zeros(len(groups))
    for fold in range(FOLDS):
        held = folds == fold
        odds[held] = regress(runs.only(~held)).odds(runs.only(held))
    return odds.round(9)  # rounding errors must not rank runs that look alike


def _folds(failed: Array, groups: Array, seed: int) -> Array:
    """Deals the groups out in order of failure rate, so that every fold gets both outcomes."""
    rates = np.bincount(groups, weights=failed) / np.bincount(groups)
    chance = random.Random(seed)
    order = sorted(range(len(rates)), key=lambda group: (rates[group], chance.random()))
    dealt = [fold for _ in order[::FOLDS] for fold in chance.sample(range(FOLDS), FOLDS)]
    fold_of = np.empty(len(order), dtype=int)
    fold_of[order] = dealt[: len(order)]
    return fold_of[groups]


def _interval(odds: Array, failed: Array, groups: Array) -> tuple[float, float]:
    chance, size = np.random.default_rng(0), groups.max() + 1
    ranks = [np.unique(each, return_inverse=True)[1] for each in odds]
    aurocs = []
    for draw in range(_DRAWS):
        times = np.bincount(chance.integers(size, size=size), minlength=size)[groups]
        bad, good = (
            np.bincount(ranks[draw % len(ranks)], times * way) for way in (failed, ~failed)
        )
        if pairs := bad.sum() * good.sum():
            aurocs.append(bad @ (good.cumsum() - good / 2) / pairs)
    low, high = np.quantile(aurocs, [0.025, 0.975])
    return float(low), float(high)


def _best_threshold(scores: Array, failed: Array) -> tuple[float, float, float]:
    """The threshold with the highest Matthews correlation, and its precision and recall."""
    alarms, recall, cuts = (each[1:] for each in roc_curve(failed, scores, drop_intermediate=False))
    rate = failed.mean()
    flagged = recall * rate + alarms * (1 - rate)
    # The correlation, less a factor that is the same for every cut.
    best = int(np.argmax((recall - alarms) / np.sqrt(np.maximum(flagged * (1 - flagged), 1e-12))))
    threshold = cuts[best : best + 2].mean()  # halfway to the next score down
    return float(threshold), float(recall[best] * rate / flagged[best]), float(recall[best])
