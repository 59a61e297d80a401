"""Prices the usual call with one multiplication for each count, at rates that genai-prices gives.

genai-prices checks a model's whole price again for every call, which takes longer than reading the
call does. But within one tier, and for one set of counts, a cost is a fixed part plus a rate for
each count. So the library prices a few made-up calls, and the rates follow exactly from those.
"""

import math
from bisect import bisect_left
from collections.abc import Mapping
from fractions import Fraction
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from genai_prices.types import ModelPrice

_PART_OF = {
    "cache_write_5m_tokens": "cache_write_tokens",
    "cache_write_1h_tokens": "cache_write_tokens",
    "cache_write_tokens": "input_tokens",
    "cache_read_tokens": "input_tokens",
    "output_reasoning_tokens": "output_tokens",
}
_SAMPLE = {"input_tokens": 100, "output_tokens": 100, "cache_write_tokens": 10}
"""The made-up call. Any other count is 1, so that each can grow and still fit in its whole."""


class _Rates(NamedTuple):
    """In whole parts of a dollar, of which there are `scale`, so that no sum is rounded."""

    fixed: int
    each: Mapping[str, int]
    scale: int


class Tariff:
    """One of a model's prices, with the rates that have been learned of it."""

    def __init__(self, price: "ModelPrice") -> None:
        self._price = price
        tiers = [tier for each in vars(price).values() for tier in getattr(each, "tiers", ())]
        self._starts = sorted({tier.start for tier in tiers})
        self._rates: dict[tuple[object, ...], _Rates | None] = {}

    def cost_usd(self, counts: Mapping[str, int]) -> float | None:
        """The cost of these counts, all above 0. None if only genai-prices can tell."""
        if not _are_usual(counts):
            return None
        tier = self._tier(counts.get("input_tokens", 0))
        if (key := (tier, *counts)) not in self._rates:
            self._rates[key] = self._learn(tier, counts)
        if (rates := self._rates[key]) is None:
            return None
        parts = rates.fixed
        for unit, count in counts.items():
            parts += rates.each[unit] * count
        return parts / rates.scale

    def _tier(self, input_tokens: int) -> int:
        return bisect_left(self._starts, input_tokens)

    def _learn(self, tier: int, counts: Mapping[str, int]) -> _Rates | None:
        sample = {unit: _SAMPLE.get(unit, 1) for unit in counts}
        if "input_tokens" in sample:
            sample["input_tokens"] += self._starts[tier - 1] if tier else 0
            if self._tier(sample["input_tokens"] + 1) != tier:
                return None
        try:
            cost = self._ask(sample)
            rates = {unit: self._ask(sample | {unit: n + 1}) - cost for unit, n in sample.items()}
        except ValueError:  # the price needs a count that is not among these
            return None
        fixed = cost - sum(rates[unit] * count for unit, count in sample.items())
        scale = math.lcm(fixed.denominator, *(rate.denominator for rate in rates.values()))
        return _Rates(int(fixed * scale), {u: int(r * scale) for u, r in rates.items()}, scale)

    def _ask(self, counts: Mapping[str, int]) -> Fraction:
        import genai_prices

        return Fraction(self._price.calc_price(genai_prices.Usage(**counts))["total_price"])


def _are_usual(counts: Mapping[str, int]) -> bool:
    """Whether they are whole numbers of text's tokens, and no parts outnumber their whole."""
    left = dict(counts)
    for unit, count in counts.items():
        if type(count) is not int or count < 0:
            return False
        if whole := _PART_OF.get(unit):
            left[whole] = left.get(whole, 0) - count
            if left[whole] < 0:
                return False
        elif unit not in _SAMPLE:
            return False
    return True
