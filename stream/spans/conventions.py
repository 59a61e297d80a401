"""Reads a span's attributes: OpenTelemetry's GenAI conventions, OpenInference and OpenLLMetry."""

from dataclasses import replace
from typing import Any

from runreel.producers.otlp import roles
from runreel.producers.otlp.span import Attributes
from runreel.schemas.events import Usage
from runreel.schemas.providers.calls import parse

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
    "reasoning_tokens": (
        *(f"{_USED}reasoning.output_tokens", f"{_USED}reasoning_tokens"),
        *(f"{_COUNTED}completion_details.reasoning", "llm.usage.reasoning_tokens"),
    ),
}
_COSTS = ("llm.cost.total", f"{_USED}cost", "operation.cost")
_OPERATIONS = ("gen_ai.operation.name", "openinference.span.kind", "llm.request.type")
_INPUTS = (
    *("gen_ai.tool.call.arguments", "input.value", "traceloop.entity.input"),
    *("gcp.vertex.agent.tool_call_args", "tool_arguments"),
)
_OUTPUTS = (
    *("gen_ai.tool.call.result", "output.value", "traceloop.entity.output"),
    *("gcp.vertex.agent.tool_response", "tool_response", "final_result"),
)
_HIDDEN = "__REDACTED__"  # OpenInference's mark for what it was told not to send
_MOST = 1 << 40


def usage(attributes: Attributes) -> Usage | None:
    counts: dict[str, Any] = {
        field: None if (number := _number(attributes, keys)) is None else int(number)
        for field, keys in _COUNTS.items()
    }
    if all(count is None for count in counts.values()):
        return None
    found = Usage(**counts, cost_usd=_number(attributes, _COSTS))
    embeds = (roles.text(attributes, *_OPERATIONS) or "").lower().startswith("embedding")
    return replace(found, output_tokens=0) if embeds and not found.output_tokens else found


def finish_reason(attributes: Attributes) -> str | None:
    """Of the first choice."""
    for key in (
        "gen_ai.response.finish_reasons",
        "llm.finish_reason",
        "llm.response.finish_reason",
    ):
        said = structured(attributes.get(key))
        if (first := said[0] if said and isinstance(said, list) else said) and type(first) is str:
            return first
    return None


def given(attributes: Attributes) -> Any:
    """A tool's arguments, or any other span's input. None if it was not sent."""
    return _first(attributes, _INPUTS)


def returned(attributes: Attributes) -> Any:
    return _first(attributes, _OUTPUTS)


def conversation(attributes: Attributes) -> str | None:
    keys = ("gen_ai.conversation.id", "session.id", "traceloop.association.properties.session_id")
    return roles.text(attributes, *keys)


def agent(attributes: Attributes) -> str | None:
    return roles.text(attributes, "gen_ai.agent.name", "agent.name")


def tags(attributes: Attributes) -> dict[str, str]:
    """Who and what the run was for."""
    prefix = "traceloop.association.properties."
    found = {k.removeprefix(prefix): v for k, v in attributes.items() if k.startswith(prefix)}
    found |= {key: attributes[key] for key in ("user.id", "enduser.id") if key in attributes}
    return {key: str(value) for key, value in found.items() if isinstance(value, str | int)}


def structured(value: Any) -> Any:
    """Few SDKs can send a map as an attribute, so most send its JSON."""
    if isinstance(value, str) and value.lstrip()[:1] in ("{", "["):
        parsed = parse(value)
        return value if parsed is None else parsed
    return value


def is_sent(value: Any) -> bool:
    return value is not None and value != _HIDDEN


def _first(attributes: Attributes, keys: tuple[str, ...]) -> Any:
    return next(map(structured, filter(is_sent, map(attributes.get, keys))), None)


def _number(attributes: Attributes, keys: tuple[str, ...]) -> float | None:
    for value in map(attributes.get, keys):
        number: Any = parse(value) if isinstance(value, str) and len(value) < 30 else value
        if type(number) in (int, float) and 0 <= number < _MOST:
            return float(number)
    return None
