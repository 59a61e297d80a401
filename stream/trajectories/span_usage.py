"""Reads token counts from attributes: OpenTelemetry's GenAI, OpenInference's and OpenLLMetry's."""

from collections.abc import Mapping
from typing import Any

from runreel.producers.otlp import roles
from runreel.producers.otlp.span import Attributes
from runreel.schemas.events import Usage
from runreel.schemas.providers import usage
from runreel.schemas.providers.fast_json import parse

_USED, _COUNTED = "gen_ai.usage.", "llm.token_count."
# Unlike Anthropic's own count, the conventions' input tokens include the cached ones.
_COUNTS = {
    "input_tokens": (f"{_USED}input_tokens", f"{_USED}prompt_tokens", f"{_COUNTED}prompt"),
    "output_tokens": (
        *(f"{_USED}output_tokens", f"{_USED}completion_tokens", f"{_COUNTED}completion"),
    ),
    "cache_read_tokens": (
        *(f"{_USED}cache_read.input_tokens", f"{_USED}cache_read_input_tokens"),
        f"{_COUNTED}prompt_details.cache_read",
    ),
    "cache_write_tokens": (
        *(f"{_USED}cache_creation.input_tokens", f"{_USED}cache_creation_input_tokens"),
        *(f"{_USED}cache_write.input_tokens", f"{_COUNTED}prompt_details.cache_write"),
    ),
    "output_reasoning_tokens": (
        *(f"{_USED}reasoning.output_tokens", f"{_USED}reasoning_tokens"),
        *(f"{_COUNTED}completion_details.reasoning", "llm.usage.reasoning_tokens"),
    ),
    "input_audio_tokens": (f"{_COUNTED}prompt_details.audio",),
    "output_audio_tokens": (f"{_COUNTED}completion_details.audio",),
}
_COSTS = ("llm.cost.total", f"{_USED}cost", "operation.cost")
_TIERS = ("openai.response.service_tier", "gen_ai.openai.response.service_tier")
_OPERATIONS = ("gen_ai.operation.name", "openinference.span.kind", "llm.request.type")


def read(attributes: Attributes, of_reply: Usage | None = None) -> Usage | None:
    """None if no count is there. The provider's own counts, if the span kept its reply, win."""
    counts = {unit: _number(attributes, keys) for unit, keys in _COUNTS.items()}
    units: dict[str, Any] = {unit: int(n) for unit, n in counts.items() if n is not None}
    if of_reply:
        own = {unit: getattr(of_reply, name) for name, unit in usage.UNITS.items()}
        units |= {unit: n for unit, n in own.items() if n is not None} | {
            **usage.items_of(of_reply)
        }
    if not units:
        return None
    if is_embedding(attributes):
        units.setdefault("output_tokens", 0)
    terms = {"service_tier": roles.text(attributes, *_TIERS)} | usage.items_in(attributes)
    return usage.from_units(terms | units, _number(attributes, _COSTS))


def is_embedding(attributes: Attributes) -> bool:
    """Whether the span asked for vectors."""
    return (roles.text(attributes, *_OPERATIONS) or "").lower().startswith("embedding")


def _number(attributes: Mapping[str, Any], keys: tuple[str, ...]) -> float | None:
    for value in map(attributes.get, keys):
        number: Any = parse(value) if isinstance(value, str) and len(value) < 30 else value
        if type(number) in (int, float) and 0 <= number < usage.TOO_MANY:
            return float(number)
    return None
