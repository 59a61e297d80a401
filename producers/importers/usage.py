"""Checks a file's token counts and costs, and has the providers' reader count them. Pure."""

import re
from contextlib import suppress
from dataclasses import replace
from typing import Any

from runreel.producers.importers.fields import BadRecord, first, table
from runreel.schemas.events import Usage
from runreel.schemas.providers import usage
from runreel.schemas.providers.provider import Reply

_COUNT = re.compile(
    r"(input|output|prompt|completion|reasoning|cache\w*?)_?tokens"
    r"|\w+TokenCount|(prompt_)?eval_count",
    re.IGNORECASE,
)


def read(counts: Any, cost: Any = None) -> Usage | None:
    """The usage under any provider's names, or None. Raises BadRecord for a bad number."""
    return usage.read(_checked(table(counts)), dollars(cost))


def of_reply(reply: Reply, cost: Any = None) -> Usage | None:
    """What a provider's whole reply used, or None. Raises BadRecord for a bad number."""
    found = usage.of_reply(replace(reply, counts=_checked(table(reply.counts))))
    return found and replace(found, cost_usd=dollars(cost))


def _checked(counts: dict[str, Any]) -> dict[str, Any]:
    """A table may keep a number as text, and an object as JSON."""
    checked = {name: count(counts, name) for name in counts if _COUNT.fullmatch(name)}
    details = {name: table(counts[name]) for name in counts if name.endswith("_details")}
    return counts | checked | {name: _checked(each) for name, each in details.items()}


def count(counts: Any, *names: str) -> int | None:
    """The first of these counts that is there. Raises BadRecord unless it is a whole number."""
    if (value := first(counts, *names)) is None:
        return None
    with suppress(TypeError, ValueError, OverflowError):
        if (number := float(value)).is_integer() and 0 <= number < usage.TOO_MANY:
            return int(number)
    raise BadRecord(f"a token count must be a whole number, not {value!r:.60}")


def dollars(value: Any) -> float | None:
    """A cost, or None for 0: tools write that for a price that they do not know."""
    with suppress(TypeError, ValueError, OverflowError):
        if not value or (number := float(value)) == 0 or number != number:
            return None
        if 0 < number < usage.TOO_MANY:
            return number
    raise BadRecord(f"a cost must be a number of dollars, not {value!r:.60}")


def total(*counts: int | None) -> int | None:
    """The sum of the counts that are known, or None if none is."""
    known = [number for number in counts if number is not None]
    return sum(known) if known else None
