"""Reads token counts under the names that providers and frameworks give them. Pure."""

from contextlib import suppress
from typing import Any

from runreel.producers.importers.fields import BadRecord, first, table
from runreel.schemas.events import Usage

_ABSURD = 1 << 40


def read(counts: Any, cost: Any = None) -> Usage | None:
    """Input includes cached tokens, though Anthropic counts them apart."""
    counts = table(counts)
    into = first(counts, "prompt_tokens_details", "input_tokens_details", "input_token_details")
    out = first(
        counts, "completion_tokens_details", "output_tokens_details", "output_token_details"
    )
    plain = count(counts, "input_tokens", "prompt_tokens", "promptTokens")
    cached = count(counts, "cache_read_input_tokens")
    written = count(counts, "cache_creation_input_tokens")
    if "prompt_tokens" not in counts:  # LiteLLM keeps Anthropic's names, and has added them in
        plain = total(plain, cached, written)
    if cached is None:
        cached = count({**counts, **table(into)}, "cached_tokens", "cache_read")
    usage = Usage(
        input_tokens=plain,
        output_tokens=count(counts, "output_tokens", "completion_tokens", "completionTokens"),
        cache_read_tokens=cached,
        cache_write_tokens=written or count(table(into), "cache_creation", "cache_write_tokens"),
        reasoning_tokens=count({**counts, **table(out)}, "reasoning_tokens", "reasoning"),
        cost_usd=dollars(cost),
    )
    return None if usage == Usage() else usage


def count(counts: Any, *names: str) -> int | None:
    if (value := first(counts, *names)) is None:
        return None
    with suppress(TypeError, ValueError, OverflowError):
        if (number := float(value)).is_integer() and 0 <= number < _ABSURD:
            return int(number)
    raise BadRecord(f"a token count must be a whole number, not {value!r:.60}")


def dollars(value: Any) -> float | None:
    """Tools write 0 for a price that they do not know."""
    with suppress(TypeError, ValueError, OverflowError):
        if not value or (number := float(value)) == 0 or number != number:
            return None
        if 0 < number < _ABSURD:
            return number
    raise BadRecord(f"a cost must be a number of dollars, not {value!r:.60}")


def total(*counts: int | None) -> int | None:
    known = [number for number in counts if number is not None]
    return sum(known) if known else None
