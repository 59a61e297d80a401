"""One span, whatever encoding it came in."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

Attributes = Mapping[str, Any]
"""Text, numbers, booleans, bytes, None, and lists and maps of them."""
UNSET, OK, ERROR = 0, 1, 2
MAX_DEPTH = 30  # of one value; protobuf's own limit falls just past it


class BadSpan(ValueError):
    """A span, or a whole request, cannot be read. The text is the cause."""


@dataclass(frozen=True, kw_only=True)
class Span:
    """A span with its resource and scope. Ids are in hex, and an unknown time is None."""

    trace_id: str
    span_id: str
    parent_id: str | None = None
    name: str = ""
    started_us: int | None = None
    ended_us: int | None = None
    attributes: Attributes = field(default_factory=dict)
    resource: Attributes = field(default_factory=dict)
    scope: Attributes = field(default_factory=dict)
    """Its `name`, `version` and `attributes`, where it has them."""
    kind: int = 0
    status: int = UNSET
    status_message: str = ""
    events: Sequence[Attributes] = ()
    """Each has `name`, `at_us` and `attributes`."""
    links: Sequence[Attributes] = ()
    """Each has `trace_id`, `span_id` and `attributes`."""
    trace_state: str = ""
    flags: int = 0
    dropped_attributes: int = 0
    dropped_events: int = 0
    dropped_links: int = 0


def hex_id(raw: bytes, size: int, what: str) -> str:
    """An id in hex. Raises BadSpan, which calls it `what`, unless it is `size` bytes and not 0."""
    if len(raw) != size:
        raise BadSpan(f"its {what} has {len(raw)} bytes, not {size}")
    if not any(raw):
        raise BadSpan(f"its {what} is all zeros")
    return raw.hex()


def parent_id(raw: bytes) -> str | None:
    """A parent's id in hex. None if it is empty or all zeros, as a root's is."""
    return hex_id(raw, 8, "parent's id") if any(raw) else None


def scope_of(name: str, version: str, attributes: Attributes) -> Attributes:
    """A span's `scope`, without the parts that are empty."""
    parts = {"name": name, "version": version, "attributes": attributes}
    return {key: part for key, part in parts.items() if part}
