"""Labelled runs as learning takes them: one by one, and then as matrices."""

from array import array
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from scipy import sparse

from runreel.stream.detector.features import LENGTH
from runreel.stream.detector.words import BUCKETS

Array = Any


@dataclass(frozen=True)
class Example:
    """One labelled run, as the counts of its features and of its terms."""

    counts: Mapping[str, int]
    failed: bool
    group: Hashable
    """Runs of one group are alike, so they are never on both sides of a split."""
    words: Mapping[int, int] = field(default_factory=dict)


@dataclass(frozen=True)
class Runs:
    """Examples as rows."""

    failed: Array
    counts: Array
    names: list[str]
    """Of the columns of `counts`. The first is the run's length."""
    words: Array
    """Sparse: one plus the logarithm of each term's count."""
    numbers: Array
    """Of the terms in the columns of `words`."""

    def only(self, rows: Array) -> "Runs":
        """The runs that a mask selects, with the same columns."""
        return replace(
            self, failed=self.failed[rows], counts=self.counts[rows], words=self.words[rows]
        )


def tabulated(examples: Iterable[Example]) -> tuple[Runs, Array]:
    """The examples as matrices, and each one's group as a number from 0. It keeps no example."""
    failed, groups, counts = [], [], []
    group_numbers: dict[Hashable, int] = {}
    terms, times, ends = array("i"), array("f"), [0]
    for example in examples:
        failed.append(example.failed)
        groups.append(group_numbers.setdefault(example.group, len(group_numbers)))
        counts.append(example.counts)
        terms.extend(example.words.keys())
        times.extend(example.words.values())
        ends.append(len(terms))
    names = [LENGTH, *sorted({name for each in counts for name in each} - {LENGTH})]
    table = np.array([[each.get(name, 0) for name in names] for each in counts], dtype=float)
    damped = 1 + np.log(np.asarray(times, dtype=float))
    words = sparse.csr_matrix((damped, np.asarray(terms), ends), shape=(len(failed), BUCKETS))
    numbers = np.unique(terms).astype(int)
    runs = Runs(np.array(failed, dtype=bool), table, names, words[:, numbers], numbers)
    return runs, np.array(groups, dtype=int)
