"""A learned detector as plain data: how it scores a run, why, and its form as JSON."""

import heapq
import json
import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any

from runreel.schemas.events import clean
from runreel.schemas.messages import Flag
from runreel.schemas.trajectory import Trajectory
from runreel.stream.detector.features import LENGTH, features, length_only
from runreel.stream.detector.words import spelled, words

VERSION = 2
"""Of the file. Version 1 is the same without `wording`."""
_WORDING = "wording"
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
class Wording:
    """What a detector learned of the agent's words and tools: a linear model over their TF-IDF."""

    terms: Mapping[int, tuple[float, float]]
    """By a term's number, its inverse document frequency and its weight."""
    usual: float
    """What these add to the log-odds of a run that succeeded, on average."""

    def parts(self, counts: Mapping[int, int]) -> dict[int, float]:
        """What each known term of a run adds to its log-odds."""
        terms = self.terms
        known = {
            n: (1 + math.log(count)) * terms[n][0] for n, count in counts.items() if n in terms
        }
        size = math.hypot(*known.values())
        return {number: terms[number][1] * value / size for number, value in known.items()}


@dataclass(frozen=True)
class Detector:
    """A logistic model over one service's runs, with the score at which it flags."""

    intercept: float
    threshold: float
    terms: Mapping[str, Term]
    """By the name of their feature."""
    learned: Mapping[str, Any] = field(default_factory=dict)
    """When, from what and how well. It is for people, and scoring ignores it."""
    wording: Wording | None = None
    """None in a detector of version 1."""

    def judge(self, run: Trajectory) -> tuple[float, Flag | None]:
        """From 0 to 1, how likely it is that the run failed; and past the threshold, a flag."""
        found = features(run) if self.terms.keys() - {LENGTH} else length_only(run)
        parts = self.wording.parts(words(run)) if self.wording else {}
        odds = self.intercept + sum(
            term.weight * math.log1p(found.counts.get(name, 0)) for name, term in self.terms.items()
        )
        odds += sum(parts.values())
        score = (1 + math.tanh(odds / 2)) / 2  # the logistic function, in a form with no overflow
        if score < self.threshold:
            return score, None
        reasons: list[tuple[str, int | None]] = []
        for name in self._strongest(found.counts, sum(parts.values())):
            if name == _WORDING:
                reasons += _telling_terms(run, parts)
            else:
                text = _reason(name, found.counts[name], self.terms[name].usual)
                reasons.append((text, found.steps.get(name)))
        step = next((at for _, at in reasons if at is not None), None)
        evidence = "; ".join(text for text, _ in reasons) or "its score is past the threshold"
        return score, Flag("suspect", "warning", clean(evidence), step)

    def _strongest(self, counts: Mapping[str, int], by_wording: float) -> list[str]:
        """The features that raise the score most above that of a usual good run."""
        rise = {
            name: term.weight * (math.log1p(counts.get(name, 0)) - math.log1p(term.usual))
            for name, term in self.terms.items()
        }
        if self.wording:
            rise[_WORDING] = by_wording - self.wording.usual
        ranked = sorted(rise, key=lambda name: -rise[name])
        strong = [name for name in ranked if rise[name] > max(0, rise[ranked[0]] / 10)]
        # Absences tend to say one thing in several ways, and point at no step, so one is enough.
        surplus = [name for name in strong if name != _WORDING and not counts.get(name)][1:]
        return [name for name in strong if name not in surplus][:_REASONS]


def _telling_terms(run: Trajectory, parts: Mapping[int, float]) -> list[tuple[str, int | None]]:
    """The detector knows only numbers, so the words come from the run that is being scored."""
    numbers = [n for n in heapq.nlargest(_REASONS, parts, key=parts.__getitem__) if parts[n] > 0]
    return spelled(run, numbers) or [("lacks the words and tools of good runs", None)]


def _reason(name: str, count: int, usual: float) -> str:
    if name.startswith("ends "):
        return name if count else f"does not end {name.removeprefix('ends ')}"
    return f"{name}: {count:,} (good runs average {usual:,.2f})"


def to_json(detector: Detector) -> str:
    """The file's text, with one key a line, since `wording` has thousands of numbers."""
    stored = {"version": VERSION, **asdict(detector)}
    lines = [f' "{key}": {json.dumps(value, allow_nan=False)}' for key, value in stored.items()]
    return "{\n" + ",\n".join(lines) + "\n}\n"


def from_json(text: bytes) -> Detector:
    """Raises ValueError with what is wrong."""
    try:
        stored = json.loads(text)
        if stored["version"] not in (1, VERSION):
            raise ValueError(f"its version is {stored['version']!r:.20}, not 1 or {VERSION}")
        terms = {
            name: Term(_number(term, "weight"), _number(term, "usual", least=0))
            for name, term in stored["terms"].items()
        }
        threshold = _number(stored, "threshold", least=0, most=1)
        wording = None if stored["version"] == 1 else _wording(stored["wording"])
        learned = stored.get("learned", {})
        return Detector(_number(stored, "intercept"), threshold, terms, learned, wording)
    except KeyError as error:
        raise ValueError(f"it lacks {error}") from None
    except (TypeError, AttributeError, RecursionError):
        raise ValueError("it does not have a detector's shape") from None


def _wording(stored: Mapping[str, Any]) -> Wording:
    terms = {}
    for number, pair in stored["terms"].items():
        named = dict(zip(("idf", "weight"), pair, strict=False))
        terms[int(number)] = _number(named, "idf", least=1), _number(named, "weight")
    return Wording(terms, _number(stored, "usual"))


def _number(
    table: Mapping[str, Any], key: str, least: float = -_LARGEST, most: float = _LARGEST
) -> float:
    value = table[key]
    if type(value) not in (int, float) or not least <= value <= most:
        raise ValueError(f"its {key} must be a number from {least:g} to {most:g}")
    return float(value)
