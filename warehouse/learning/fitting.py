"""Fits a detector to labelled runs, and measures it on runs that it was not fitted to."""

import random
import warnings
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.feature_extraction import DictVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score, roc_curve
from sklearn.preprocessing import StandardScaler

from runreel.errors import RunreelError
from runreel.stream.detector.weights import Detector, Term

FOLDS = 5
REPEATS = 10
MARGIN = 0.05
"""By how much the AUROC must pass the baseline's."""
_FEWEST = 10  # runs of each outcome
_DRAWS = 300
_PENALTY = 0.1  # scikit-learn's C. It is strong, since labels are usually few
_RAREST = 3  # runs that must have a feature
_MOST_FEATURES = 500
_LEAST_SCALE = 0.1  # or a feature that hardly varies would be blown up
Array = Any


class TooFewLabels(RunreelError):
    """These runs cannot both fit a detector and test it."""


@dataclass(frozen=True)
class Example:
    """One labelled run, as the counts of its features."""

    counts: Mapping[str, int]
    failed: bool
    group: Hashable
    """Runs of one group are alike, so they are never on both sides of a split."""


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

    @property
    def shortfall(self) -> str | None:
        """Why the model is not worth using, if it is not."""
        if self.auroc < self.baseline_auroc + MARGIN:
            return f"it does not beat run length by {MARGIN}"
        if self.auroc_low <= 0.5:
            return "its lead over run length may be chance, since its interval reaches 0.5"
        return None


def fit(examples: Sequence[Example]) -> tuple[Detector, Quality]:
    """Fit a detector to all the examples, and measure it by cross-validation.

    The same examples in the same order always give the same result. Raises TooFewLabels.
    """
    _check(examples)
    failed = np.array([example.failed for example in examples])
    numbers: dict[Hashable, int] = {}
    groups = np.array([numbers.setdefault(each.group, len(numbers)) for each in examples])
    vectorizer = DictVectorizer()
    counts = vectorizer.fit_transform(example.counts for example in examples)
    logs = counts.log1p()

    # Each fit weighs both outcomes alike, or a fold's share of failures would show in its scores.
    # The prior then turns the odds back into the fleet's, and changes no ranking.
    prior = float(np.log(failed.sum() / (~failed).sum()))
    odds = np.array([_out_of_fold(logs, failed, groups, seed) for seed in range(REPEATS)])
    scores = (1 + np.tanh((odds + prior) / 2)) / 2
    aurocs = [roc_auc_score(failed, each) for each in odds]
    low, high = _interval(odds, failed, groups)
    threshold, precision, recall = _best_threshold(scores.ravel(), np.tile(failed, REPEATS))
    by_length = roc_auc_score(failed, [example.counts.get("steps", 0) for example in examples])
    quality = Quality(
        runs=len(examples),
        failures=int(failed.sum()),
        groups=len(numbers),
        auroc=float(np.mean(aurocs)),
        auroc_sd=float(np.std(aurocs, ddof=1)),
        auroc_low=low,
        auroc_high=high,
        baseline_auroc=float(max(by_length, 1 - by_length)),  # short runs may be those that fail
        threshold=threshold,
        precision=precision,
        recall=recall,
    )

    weights, intercept = _regress(logs, failed)
    usual = np.asarray(counts[~failed].mean(axis=0)).ravel()
    terms = {
        vectorizer.feature_names_[column]: Term(float(weights[column]), float(usual[column]))
        for column in np.flatnonzero(weights)
    }
    return Detector(intercept + prior, threshold, terms), quality


def _check(examples: Sequence[Example]) -> None:
    bad, good = ([each.group for each in examples if each.failed == way] for way in (True, False))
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


def _regress(logs: Array, failed: Array) -> tuple[Array, float]:
    """A weight for each column, and the intercept. Choosing and scaling columns is part of it."""
    weights = np.zeros(logs.shape[1])
    seen = logs.getnnz(axis=0)
    chosen = np.argsort(-seen, kind="stable")[:_MOST_FEATURES]
    chosen = chosen[seen[chosen] >= _RAREST]
    if not len(chosen):
        return weights, 0.0
    spread = np.sqrt(StandardScaler(with_mean=False).fit(logs[:, chosen]).var_)
    scale = np.maximum(spread, _LEAST_SCALE)
    model = LogisticRegression(C=_PENALTY, class_weight="balanced", solver="newton-cholesky")
    # With nothing to learn, the solver starts at the optimum and warns that it cannot improve.
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        model.fit(logs[:, chosen].multiply(1 / scale).tocsr(), failed)
    weights[chosen] = model.coef_[0] / scale
    return weights, float(model.intercept_[0])


def _out_of_fold(logs: Array, failed: Array, groups: Array, seed: int) -> Array:
    """Each run's log-odds by a model that saw none of its group."""
    folds = _folds(failed, groups, seed)
    odds = np.zeros(len(failed))
    for fold in range(FOLDS):
        held = folds == fold
        weights, intercept = _regress(logs[~held], failed[~held])
        odds[held] = logs[held] @ weights + intercept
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
        bad, good = (np.bincount(ranks[draw % REPEATS], times * way) for way in (failed, ~failed))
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
