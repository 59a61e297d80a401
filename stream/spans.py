"""Reads a model step whose attributes follow OpenTelemetry's GenAI conventions."""

from collections.abc import Mapping

from runreel.schemas.events import Step, Usage

# Unlike Anthropic's own count, the conventions' input tokens include the cached ones.
_COUNTS = {
    "input_tokens": ("input_tokens", "prompt_tokens"),
    "output_tokens": ("output_tokens", "completion_tokens"),
    "cache_read_tokens": ("cache_read.input_tokens", "cache_read_input_tokens"),
    "cache_write_tokens": ("cache_creation.input_tokens", "cache_creation_input_tokens"),
    "reasoning_tokens": ("reasoning.output_tokens", "reasoning_tokens"),
}


def model(step: Step) -> str | None:
    attributes = step.attributes
    return attributes.get("gen_ai.response.model") or attributes.get("gen_ai.request.model")


def usage(step: Step) -> Usage | None:
    counts = {field: _count(step.attributes, names) for field, names in _COUNTS.items()}
    return Usage(**counts) if any(count is not None for count in counts.values()) else None


def _count(attributes: Mapping[str, str], names: tuple[str, ...]) -> int | None:
    texts = (attributes.get(f"gen_ai.usage.{name}", "") for name in names)
    return next((int(t) for t in texts if t.isascii() and t.isdigit() and len(t) < 13), None)
