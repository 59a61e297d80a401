"""What a model call cost: by the user's own prices, or else by genai-prices' bundled list.

The list is never updated over the network.
"""

import datetime as dt
import time
from collections.abc import Mapping
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from runreel.schemas.events import Step, Usage
from runreel.schemas.providers.provider import SELF_HOSTED
from runreel.schemas.providers.tariffs import Tariff
from runreel.schemas.providers.usage import UNITS, items_of

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo, Provider

_FEES = {
    "web_searches": "web_searches_kcount",
    "storage_searches": "storage_searches_kcount",
    "code_executions": "code_executions_kcount",
}
"""The price that the list must have for each use of a server's tool."""
_LAST_RESORTS = ("openai", "aws", "google")
"""Sellers of models, such as those for embeddings, that the list cannot place by name."""
_tariffs: dict[int, Tariff] = {}
"""By the identity of a price in the list, which has no hash."""


def cost_usd(usage: Usage, model: str, step: Step, own: Mapping[str, str]) -> float | None:
    """The cost of a call at its own time. None, never zero, if any part of it is unknown."""
    if usage.input_tokens is None or usage.output_tokens is None:
        return None
    items = items_of(usage)
    # Prices change, even by the hour, and a run costs what it did at its time.
    minute = (step.started_us or time.time_ns() // 1000) // 60_000_000
    url = step.http.url.partition("?")[0] if step.http else ""
    if f"{model}.input" not in own:
        used = {unit: n for name, unit in UNITS.items() if (n := getattr(usage, name))}
        used.update(items)
        seller = used.pop("seller") if isinstance(used.get("seller"), str) else None
        tariff = _tariff(model, url, minute, seller)
        if tariff and (cost := tariff.cost_usd(used)) is not None:
            return cost
        return _listed(model, url, minute, tuple({**used, **items}.items()))
    fees = tuple((k, v) for k, v in items.items() if type(v) is int and not k.endswith("_tokens"))
    for_tools = _listed(model, url, minute, fees) if fees else 0
    return None if for_tools is None else for_tools + _by_own_prices(usage, model, own)


def _by_own_prices(usage: Usage, model: str, own: Mapping[str, str]) -> float:
    read, written = usage.cache_read_tokens or 0, usage.cache_write_tokens or 0
    tokens = {
        "input": max((usage.input_tokens or 0) - read - written, 0),
        "output": usage.output_tokens or 0,
        "cache_read": read,
        "cache_write": written,
    }
    prices = {kind: float(own.get(f"{model}.{kind}", own[f"{model}.input"])) for kind in tokens}
    return sum(tokens[kind] * prices[kind] for kind in tokens) / 1e6


@lru_cache(1024)
def _tariff(name: str, url: str, minute: int, seller: str | None) -> Tariff | None:
    if not (found := _listing(name, url, seller)):
        return None
    try:
        price = found[1].get_prices(dt.datetime.fromtimestamp(minute * 60, dt.UTC))
    except (ValueError, OverflowError, OSError):  # no time
        return None
    if id(price) not in _tariffs:
        _tariffs[id(price)] = Tariff(price)
    return _tariffs[id(price)]


@lru_cache(4096)  # a live rule, the final rules and the row each price the same call
def _listed(name: str, url: str, minute: int, used: tuple[tuple[str, Any], ...]) -> float | None:
    import genai_prices

    terms = {term: value for term, value in used if isinstance(value, str)}
    counts = {unit: count for unit, count in used if count and unit not in terms}
    if not (found := _listing(name, url, terms.pop("seller", None))):
        return None
    seller, model = found
    if not counts.keys() <= _known_units():
        return None
    try:
        when = dt.datetime.fromtimestamp(minute * 60, dt.UTC)
        price = model.calc_price(
            genai_prices.Usage(**counts), seller, genai_request_timestamp=when, price_context=terms
        )
    except (ValueError, OverflowError, OSError):  # counts that contradict each other, or no time
        return None
    # genai-prices bills a tier or a tool that it has no price for as if it were not there.
    if terms and price.model_price == model.get_prices(when):
        return None
    if any(getattr(price.model_price, _FEES[unit]) is None for unit in counts.keys() & _FEES):
        return None
    return float(price.total_price)


@lru_cache(1)
def _known_units() -> frozenset[str]:
    """The counts that genai-prices can extract, and so knows."""
    from genai_prices.data_snapshot import get_snapshot

    extractors = [each for seller in get_snapshot().providers for each in seller.extractors or ()]
    return frozenset([*_FEES, *(rule.dest for each in extractors for rule in each.mappings)])


@lru_cache(1024)
def _listing(name: str, url: str, seller: str | None) -> "tuple[Provider, ModelInfo] | None":
    """By the address if it is a seller's. Behind a gateway, by the API or the model's name."""
    import genai_prices

    if seller == SELF_HOSTED:
        return None
    hints: list[dict[str, Any]] = [{"provider_api_url": url}]
    hints += [{"provider_id": seller}] if seller else []
    hints += [{}, *({"provider_id": each} for each in _LAST_RESORTS)]
    for hint in hints:
        try:
            found = genai_prices.calc_price(genai_prices.Usage(), name, **hint)
        except (LookupError, ValueError):
            continue
        return found.provider, found.model
    return None
