"""Turns a provider's or a framework's token counts into a `Usage`, with genai-prices.

Input always includes cached tokens, and output includes reasoning, however the provider counts.
"""

import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, fields
from typing import Any

from runreel.schemas.events import Usage
from runreel.schemas.providers.formats import PROVIDERS
from runreel.schemas.providers.provider import Json, Provider, Reply

ITEMS = "runreel.usage.items"
"""The attribute of a step or a span that holds `ItemisedUsage.items`, as JSON."""
IS_TOTAL = "runreel.usage.is_total"
"""The attribute of an exported span whose counts are those of its whole run."""
TOO_MANY = 1 << 40
"""A count or a cost of this size is absurd, and would spoil or overflow every sum."""
UNITS = {
    "input_tokens": "input_tokens",
    "output_tokens": "output_tokens",
    "cache_read_tokens": "cache_read_tokens",
    "cache_write_tokens": "cache_write_tokens",
    "reasoning_tokens": "output_reasoning_tokens",
}
"""What genai-prices calls each count of a `Usage`."""
_USUAL = ("default", "standard", "auto", "on_demand")
# Where frameworks and gateways keep counts that the format's own maker has no place for.
_OTHER_NAMES = {
    "cache_read_tokens": (
        *("cached_tokens", "cache_read", "cache_read_input_tokens", "prompt_cache_hit_tokens"),
        *("input_token_details.cache_read", "input_tokens_details.cached_tokens"),
    ),
    "cache_write_tokens": (
        *("cache_creation_input_tokens", "input_token_details.cache_creation"),
        "prompt_tokens_details.cache_creation_tokens",
    ),
    "cache_write_1h_tokens": (
        "input_token_details.ephemeral_1h_input_tokens",
        "prompt_tokens_details.cache_creation_token_details.ephemeral_1h_input_tokens",
    ),
    "input_audio_tokens": ("input_token_details.audio",),
    "output_audio_tokens": ("output_token_details.audio",),
    "output_reasoning_tokens": (
        *("reasoning_tokens", "output_token_details.reasoning"),
        *("output_tokens_details.reasoning_tokens", "output_tokens_details.thinking_tokens"),
    ),
    "web_searches": ("server_tool_use.web_search_requests",),
}
_OTHER_PATHS = [(unit, name.split(".")) for unit, names in _OTHER_NAMES.items() for name in names]


@dataclass(frozen=True, kw_only=True)
class ItemisedUsage(Usage):
    """A usage whose price depends on more than the counts that an event has fields for."""

    items: Mapping[str, Any]
    """Other counts and terms, by genai-prices' names: `cache_write_1h_tokens`, `service_tier`."""


def of_reply(reply: Reply) -> Usage | None:
    """What a reply used, or None if it does not say."""
    units = _units(reply.counts)
    if reply.cut_short:
        units = {unit: n for unit, n in units.items() if not unit.startswith("output_")}
    return from_units(units | {k: v for k, v in reply.items.items() if v})


def read(counts: Any, cost_usd: float | None = None) -> Usage | None:
    """The usage in an object of counts under any provider's names. None if it holds none."""
    return from_units(_units(counts), cost_usd)


def from_units(units: Mapping[str, Any], cost_usd: float | None = None) -> Usage | None:
    """The usage for counts and terms under genai-prices' names. None without a count or a cost."""
    counts = {name: units.get(unit) for name, unit in UNITS.items()}
    if cost_usd is None and all(count is None for count in counts.values()):
        return None
    items = {
        name: value.lower() if isinstance(value, str) else value
        for name, value in units.items()
        if value and name not in UNITS.values()
        if (value.lower() not in _USUAL if isinstance(value, str) else _is_count(value))
    }
    if items:
        return ItemisedUsage(**counts, cost_usd=cost_usd, items=items)
    return Usage(**counts, cost_usd=cost_usd)


def items_of(usage: Usage | None) -> Mapping[str, Any]:
    """`ItemisedUsage.items`, and nothing for any other usage."""
    return usage.items if isinstance(usage, ItemisedUsage) else {}


def without_items(usage: Usage) -> Usage:
    """The part that an event has fields for."""
    return Usage(**{each.name: getattr(usage, each.name) for each in fields(Usage)})


def as_attributes(usage: Usage | None) -> dict[str, str]:
    """The part that an event or a span must carry as an attribute."""
    items = items_of(usage)
    return {ITEMS: json.dumps(items, sort_keys=True)} if items else {}


def items_in(attributes: Mapping[str, Any]) -> Json:
    """What `as_attributes` wrote, less anything that belongs in a field."""
    if ITEMS in attributes:
        with suppress(TypeError, ValueError, AttributeError, RecursionError):
            written = json.loads(attributes[ITEMS]).items()
            return {name: value for name, value in written if name not in UNITS.values()}
    return {}


def restored(usage: Usage, attributes: Mapping[str, Any]) -> Usage:
    """An event's usage with its items. A negative, endless or absurd number becomes unknown."""
    known = {
        name: number
        for name, number in vars(usage).items()
        if isinstance(number, int | float) and 0 <= number < TOO_MANY
    }
    units = {unit: known.get(name) for name, unit in UNITS.items()}
    units |= items_of(usage) or items_in(attributes)
    return from_units(units, known.get("cost_usd")) or Usage()


def _units(counts: Any) -> Json:
    if not (counts and isinstance(counts, dict)):
        return {}
    counts = _sound(counts)
    provider = next((each for each in PROVIDERS if each.is_usage(counts)), None)
    units = _extracted(provider, counts) | provider.usage_items(counts) if provider else {}
    for unit, path in _OTHER_PATHS:
        if path[0] in counts and not units.get(unit):
            found = counts
            for key in path:
                found = found.get(key) if isinstance(found, dict) else None
            if _is_count(found):
                units[unit] = found
    return units


def _extracted(provider: Provider, counts: Json) -> Json:
    """genai-prices demands both totals, so one that is missing is lent a 0 and then taken out."""
    totals = dict(zip(("input_tokens", "output_tokens"), provider.count_names, strict=True))
    units = {unit: counts[name] for unit, name in totals.items() if _is_count(counts.get(name))}
    if not (extractor := provider.extractor_for(counts)):
        return units
    import genai_prices

    missing = totals.keys() - units.keys()
    reply = {provider.counts_key: counts | {totals[unit]: 0 for unit in missing}}
    found = genai_prices.extract_usage(reply, provider_id=extractor[0], api_flavor=extractor[1])
    return {unit: n for unit, n in vars(found.usage).items() if unit not in missing}


def _is_count(value: Any) -> bool:
    return type(value) is int and 0 <= value < TOO_MANY


def _sound(tree: Any) -> Any:
    """Without the nulls, and the numbers that cannot be counts."""
    if isinstance(tree, list):
        return list(map(_sound, tree))
    if not isinstance(tree, dict):
        return tree
    kept: Json = {}
    for key, value in tree.items():
        if isinstance(value, dict | list):
            kept[key] = _sound(value)
        elif isinstance(value, str) or _is_count(value):
            kept[key] = value
        elif isinstance(value, float) and value.is_integer() and _is_count(int(value)):
            kept[key] = int(value)
    return kept
