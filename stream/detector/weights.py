"""A learned detector as plain data: how it scores a run, why, and its form as JSON."""

import json
import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any

from runreel.schemas.events import clean
from runreel.schemas.messages import Flag
from runreel.stream.detector.features import VERSION, Features

_REASONS = 3
_LARGEST = 1e15  # far above any fitted number, and too small for a sum to overflow


@dataclass(frozen=True)
class Term:
    """What a detector learned of one feature."""

    weight: float
    """Of the logarithm of one plus the feature's count."""
    usual: float
    """The feature's mean count in the runs that succeeded."""


@dataclass(frozen=True)
class Detector:
    """A logistic model over one service's features, with the score at which it flags."""

    intercept: float
    threshold: float
    terms: Mapping[str, Term]
    """By the name of their feature."""
    learned: Mapping[str, Any] = field(default_factory=dict)
    """When, from what and how well. It is for people, and scoring ignores it."""

    def score(self, counts: Mapping[str, int]) -> float:
        """From 0 to 1, how likely it is that a run with these features failed."""
        odds = self.intercept + sum(
            term.weight * math.log1p(counts.get(name, 0)) for name, term in self.terms.items()
        )
        return (1 + math.tanh(odds / 2)) / 2  # the logistic function, in a form with no overflow

    def judge(self, found: Features) -> tuple[float, Flag | None]:
        """The score, and past the threshold a `suspect` flag with the strongest reasons."""
        score = self.score(found.counts)
        if score < self.threshold:
            return score, None
        names = self._reasons(found.counts)
        reasons = (_reason(name, found.counts[name], self.terms[name].usual) for name in names)
        step = next((found.steps[name] for name in names if name in found.steps), None)
        evidence = "; ".join(reasons) or "its score is past the threshold"
        return score, Flag("suspect", "warning", clean(evidence), step)

    def _reasons(self, counts: Mapping[str, int]) -> list[str]:
        """The features that raise the score most above that of a usual good run."""
        rise = {
            name: term.weight * (math.log1p(counts.get(name, 0)) - math.log1p(term.usual))
            for name, term in self.terms.items()
        }
        ranked = sorted(rise, key=lambda name: -rise[name])
        strong = [name for name in ranked if rise[name] > max(0, rise[ranked[0]] / 10)]
        # Absences tend to say one thing in several ways, and point at no step, so one is enough.
        surplus = [name for name in strong if not counts.get(name)][1:]
        return [name for name in strong if name not in surplus][:_REASONS]


def _reason(name: str, count: int, usual: float) -> str:
    if name.startswith("ends "):
        return name if count else f"does not end {name.removeprefix('ends ')}"
    return f"{name}: {count:,} (good runs average {usual:,.2f})"


def to_json(detector: Detector) -> str:
    """The file's text, with the version of the features that the weights fit."""
    return json.dumps({"version": VERSION, **asdict(detector)}, indent=1, allow_nan=False) + "\n"


def from_json(text: bytes) -> Detector:
    """Raises ValueError with what is wrong."""
    try:
        stored = json.loads(text)
        if stored["version"] != VERSION:
            raise ValueError(f"its version is {stored['version']!r:.20}, not {VERSION}")
        terms = {
            name: Term(_number(term, "weight"), _number(term, "usual", least=0))
            for name, term in stored["terms"].items()
        }
        threshold = _number(stored, "threshold", least=0, most=1)
        return Detector(_number(stored, "intercept"), threshold, terms, stored.get("learned", {}))
    except KeyError as error:
        raise ValueError(f"it lacks {error}") from None
    except (TypeError, AttributeError, RecursionError):
        raise ValueError("it does not have a detector's shape") from None


def _number(
    table: Mapping[str, Any], key: str, least: float = -_LARGEST, most: float = _LARGEST
) -> float:
    value = table[key]
    if type(value) not in (int, float) or not least <= value <= most:
        raise ValueError(f"its {key} must be a number from {least:g} to {most:g}")
    return float(value)
