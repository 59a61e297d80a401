"""Turns a provider's or a framework's token counts into a `Usage`, with genai-prices.

Input always includes cached tokens, and output includes reasoning, however the provider counts.
"""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, fields
from functools import cache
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
_NO_COUNTS = dict.fromkeys(UNITS)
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
_OTHER_KEYS = frozenset(path[0] for _, path in _OTHER_PATHS)
_FIELD_UNITS = frozenset(UNITS.values())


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
    if cost_usd is None and counts == _NO_COUNTS:
        return None
    items = {
        name: value.lower() if isinstance(value, str) else value
        for name, value in units.items()
        if value and name not in _FIELD_UNITS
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
            return {name: value for name, value in written if name not in _FIELD_UNITS}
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
    counts, units = _sound(counts), {}
    for provider in PROVIDERS:
        if provider.is_usage(counts):
            units = _extracted(provider, counts) | provider.usage_items(counts)
            break
    for unit, path in () if _OTHER_KEYS.isdisjoint(counts) else _OTHER_PATHS:
        if path[0] in counts and not units.get(unit) and (n := _count_at(path, counts)) is not None:
            units[unit] = n
    return units


def _extracted(provider: Provider, counts: Json) -> Json:
    """The counts by genai-prices' table. A total that is missing stays so, whatever adds to it."""
    totals = zip(("input_tokens", "output_tokens"), provider.count_names, strict=True)
    known = {unit: counts[name] for unit, name in totals if _is_count(counts.get(name))}
    if not (extractor := provider.extractor_for(counts)):
        return known
    units: Json = {}
    for unit, path in _paths(*extractor):
        if path[0] in counts and (count := _count_at(path, counts)) is not None:
            units[unit] = units.get(unit, 0) + count
    for unit in {"input_tokens", "output_tokens"}.difference(known):
        units.pop(unit, None)
    return units


@cache
def _paths(seller: str, flavour: str) -> list[tuple[str, Sequence[Any]]]:
    """Each unit with a place whose count adds to it.

    genai-prices' `extract_usage` follows the same table, but takes ten times as long over checks.
    """
    from genai_prices.data_snapshot import get_snapshot

    extractors = get_snapshot().find_provider(None, seller, None).extractors or ()
    (mappings,) = [each.mappings for each in extractors if each.api_flavor == flavour]
    return [(m.dest, [m.path] if isinstance(m.path, str) else m.path) for m in mappings]


def _count_at(path: Sequence[Any], tree: Any) -> int | None:
    """A step of the path is a key, or else genai-prices' `ArrayMatch`, which picks from a list."""
    for step in path:
        if isinstance(step, str):
            tree = tree.get(step) if isinstance(tree, dict) else None
        else:
            tree = step.extract(tree) if isinstance(tree, list) else None
    return tree if _is_count(tree) else None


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
        if _is_count(value) or isinstance(value, str):
            kept[key] = value
        elif isinstance(value, dict | list):
            kept[key] = _sound(value)
        elif isinstance(value, float) and value.is_integer() and _is_count(int(value)):
            kept[key] = int(value)
    return kept
