"""One logistic regression over the agent's words, the run's length, and counts that earn a place.

Choosing and scaling the columns is part of a fit, so cross-validation tests those choices too.
"""

import warnings
from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.stats import rankdata
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression

from runreel.stream.detector.weights import Detector, Term, Wording
from runreel.warehouse.learning.examples import Array, Runs

_RAREST = 3  # runs that must have a term
_MOST_TERMS = 20_000
_LEAD = 0.1  # by which a count alone must pass the AUROC of run length, to be used
_LEAST_SCALE = 0.1  # or a count that hardly varies would be blown up
_DECIMALS = 6


@dataclass(frozen=True)
class Model:
    """Weights for some columns of the runs that it was fitted to."""

    intercept: float
    counts: Array
    count_weights: Array
    words: Array
    idf: Array
    word_weights: Array

    def odds(self, runs: Runs) -> Array:
        """Each run's log-odds of failure, were both outcomes equally common."""
        by_counts = np.log1p(runs.counts[:, self.counts]) @ self.count_weights
        return self.intercept + by_counts + self._by_words(runs)

    def detector(self, runs: Runs, prior: float, threshold: float) -> Detector:
        """The same model as plain data, with `prior` added to its log-odds."""
        good = runs.only(~runs.failed)
        terms = {
            runs.names[column]: Term(float(weight), float(good.counts[:, column].mean()))
            for column, weight in zip(self.counts, self.count_weights, strict=True)
        }
        pairs = map(tuple, np.column_stack([self.idf, self.word_weights]).round(_DECIMALS).tolist())
        by_number = dict(zip(runs.numbers[self.words].tolist(), pairs, strict=True))
        wording = Wording(by_number, float(self._by_words(good).mean()))
        return Detector(self.intercept + prior, threshold, terms, wording=wording)

    def _by_words(self, runs: Runs) -> Array:
        return _tf_idf(runs.words[:, self.words], self.idf) @ self.word_weights


def separation(runs: Runs) -> Array:
    """For each count alone, its AUROC in whichever direction does better."""
    bad, good = runs.failed.sum(), (~runs.failed).sum()
    aurocs = (rankdata(runs.counts, axis=0)[runs.failed].mean(axis=0) - (bad + 1) / 2) / good
    return np.maximum(aurocs, 1 - aurocs)


def regress(runs: Runs) -> Model:
    """Fit a model that weighs both outcomes alike. The runs must include both."""
    alone = separation(runs)
    counts = np.array([0, *np.flatnonzero(alone >= alone[0] + _LEAD)])
    logs = np.log1p(runs.counts[:, counts])
    centre, scale = logs.mean(axis=0), np.maximum(logs.std(axis=0), _LEAST_SCALE)

    seen = runs.words.getnnz(axis=0)
    words = np.sort(np.argsort(-seen, kind="stable")[:_MOST_TERMS])
    words = words[seen[words] >= _RAREST]
    idf = 1 + np.log((1 + len(logs)) / (1 + seen[words]))

    columns = sparse.hstack([(logs - centre) / scale, _tf_idf(runs.words[:, words], idf)], "csr")
    fitted = LogisticRegression(class_weight="balanced", max_iter=1000)
    # With nothing to learn, the solver starts at the optimum and warns that it cannot improve.
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        fitted.fit(columns, runs.failed)
    count_weights, word_weights = np.split(fitted.coef_[0], [len(counts)])
    intercept = float(fitted.intercept_[0] - count_weights @ (centre / scale))
    return Model(intercept, counts, count_weights / scale, words, idf, word_weights)


def _tf_idf(words: Array, idf: Array) -> Array:
    """As `Wording.parts` does for one run, which leaves each row with a length of 1, or 0."""
    weighted = words.multiply(idf).tocsr()
    sizes = np.sqrt(weighted.multiply(weighted).sum(axis=1).A1)
    return sparse.diags(1 / np.maximum(sizes, 1)) @ weighted
