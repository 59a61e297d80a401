"""What a model call cost: by the user's own prices, or else by genai-prices' bundled list."""

import datetime as dt
import time
from bisect import bisect_left
from collections.abc import Mapping
from functools import lru_cache
from operator import mul
from typing import Any
from urllib.parse import urlsplit

from runreel.schemas.events import Step, Usage

_tariffs: dict[int, "_Tariff"] = {}


def cost_usd(usage: Usage, model: str, step: Step, own: Mapping[str, str]) -> float | None:
    """None, never zero, if the price or the tokens are unknown."""
    if usage.input_tokens is None or usage.output_tokens is None:
        return None
    read, written = usage.cache_read_tokens or 0, usage.cache_write_tokens or 0
    if f"{model}.input" in own:
        fresh = max(usage.input_tokens - read - written, 0)
        tokens = {
            "input": fresh,
            "output": usage.output_tokens,
            "cache_read": read,
            "cache_write": written,
        }
        prices = {kind: float(own.get(f"{model}.{kind}", own[f"{model}.input"])) for kind in tokens}
        return sum(tokens[kind] * prices[kind] for kind in tokens) / 1e6

    # Prices change, even by the hour, and a run costs what it did at its time.
    minute = (step.started_us or time.time_ns() // 1000) // 60_000_000
    tariff = _tariff(model, step.http.url if step.http else "", minute)
    if tariff is None or read + written > usage.input_tokens:
        return None
    rates = tariff.rates(usage.input_tokens)
    counts = (1, usage.input_tokens, usage.output_tokens, read, written)
    return None if rates is None else sum(map(mul, rates, counts))


class _Tariff:
    """genai-prices takes 150 µs a call. Within a tier a price is linear, so it is asked once."""

    def __init__(self, price: Any) -> None:
        self._price = price
        tiers = (tier for each in vars(price).values() for tier in getattr(each, "tiers", ()))
        self._floors = sorted({0, *(tier.start for tier in tiers)})
        self._rates: dict[int, tuple[float, ...] | None] = {}

    def rates(self, input_tokens: int) -> tuple[float, ...] | None:
        """Dollars for the call, and for a token: input, output, read from and written to cache."""
        first = self._floors[max(bisect_left(self._floors, input_tokens) - 1, 0)] + 1
        if first not in self._rates:
            try:
                base = self._cost(first, 0, 0, 0)
                moved = [(first + 1, 0, 0, 0), (first, 1, 0, 0), (first, 0, 1, 0), (first, 0, 0, 1)]
                each = [self._cost(*counts) - base for counts in moved]
                self._rates[first] = tuple(map(float, (base - first * each[0], *each)))
            except (LookupError, ValueError):
                self._rates[first] = None
        return self._rates[first]

    def _cost(self, given: int, output: int, read: int, written: int) -> Any:
        from genai_prices import Usage

        usage = Usage(
            input_tokens=given,
            output_tokens=output,
            cache_read_tokens=read,
            cache_write_tokens=written,
        )
        return self._price.calc_price(usage)["total_price"]


@lru_cache(1024)
def _tariff(model: str, address: str, minute: int) -> _Tariff | None:
    import genai_prices

    try:
        url = urlsplit(address)
    except ValueError:
        url = urlsplit("")
    if not (provider := _provider(model, f"{url.scheme}://{url.netloc}{url.path}")):
        return None
    when = dt.datetime.fromtimestamp(minute * 60, dt.UTC)
    try:
        price = genai_prices.calc_price(
            genai_prices.Usage(), model, provider_id=provider, genai_request_timestamp=when
        ).model_price
    except (LookupError, ValueError):
        return None
    # By identity, since a price cannot be hashed. Its tariff keeps it alive.
    return _tariffs.setdefault(id(price), _Tariff(price))


@lru_cache(1024)
def _provider(model: str, url: str) -> str | None:
    """By the address if it is a provider's. Behind a gateway, by the API or the model's name."""
    import genai_prices

    hints: list[dict[str, str]] = [{"provider_api_url": url}]
    hints += [{"provider_id": "aws"}] if "/converse" in url else []
    for hint in (*hints, {}):
        try:
            found = genai_prices.calc_price(genai_prices.Usage(input_tokens=1), model, **hint)  # type: ignore[call-overload]
        except (LookupError, ValueError):
            continue
        return str(found.provider.id)
    return None
