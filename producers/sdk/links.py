"""Links runs across services and turns: W3C trace context, and conversations."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple

from runreel.producers.ids import minted_at

_TRACEPARENT = re.compile(
    r"(?!ff)[0-9a-f]{2}-((?!0{32})[0-9a-f]{32})-[0-9a-f]{16}-[0-9a-f]{2}(-.*)?"
)


class Links(NamedTuple):
    """What ties a run to others: its parent, its conversation and its tags."""

    parent_run_id: str | None = None
    conversation: object = None
    tags: Mapping[str, object] = {}


_links: ContextVar[Links] = ContextVar("runreel.links", default=Links())  # noqa: B039 (immutable)


@contextmanager
def context(
    *,
    traceparent: str | None = None,
    conversation: str | None = None,
    tags: Mapping[str, object] | None = None,
) -> Iterator[None]:
    """Give the runs that start in this block a parent, a conversation or tags.

    Blocks nest, and what an inner one leaves out comes from the outer.

    Args:
        traceparent: The W3C header of the request being served, which names the parent run. A
            missing or malformed one is ignored.
        conversation: An id that the turns of one conversation share.
        tags: Names and values to store with each run, as text.
    """
    outer = _links.get()
    _links.set(links_for(traceparent, conversation, tags))
    try:
        yield
    finally:
        _links.set(outer)


def links_for(
    traceparent: str | None, conversation: object, tags: Mapping[str, object] | None
) -> Links:
    """Lay the links that are given over those of the enclosing `context`."""
    outer = _links.get()
    return Links(
        _parent(traceparent) or outer.parent_run_id,
        outer.conversation if conversation is None else conversation,
        {**outer.tags, **(tags or {})},
    )


def traceparent(run_id: str, seq: int = 0) -> str:
    """Write the W3C header for a step's request.

    The run's id is the trace id, so the header alone names the parent.
    """
    return f"00-{run_id.replace('-', '')}-{seq + 1:016x}-01"


def _parent(header: object) -> str | None:
    match = _TRACEPARENT.fullmatch(header.strip()) if isinstance(header, str) else None
    if match is None:
        return None
    trace = match[1]
    dashed = f"{trace[:8]}-{trace[8:12]}-{trace[12:16]}-{trace[16:20]}-{trace[20:]}"
    return dashed if minted_at(dashed) is not None else trace
