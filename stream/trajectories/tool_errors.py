"""Tells a tool's error from its answer, and from a pause that only looks like an error."""

import re

from runreel.schemas import values
from runreel.schemas.events import Error, Step
from runreel.schemas.providers.fast_json import parse
from runreel.schemas.providers.messages import content_text
from runreel.schemas.providers.provider import as_json

# Frameworks raise these to wait for a person or to hand over.
_PAUSES = (
    *("GraphInterrupt", "NodeInterrupt", "GraphBubbleUp", "ParentCommand"),  # LangGraph
    *("ApprovalRequired", "CallDeferred"),  # Pydantic AI
)
_ERROR_TEXT = re.compile(r"\s*(\w+ )?(\w*Error|ERROR|error|\w*Exception)(:| executing| calling)")
_LOOKED_AT = 1 << 20  # bytes; an answer longer than this is not an error message


def is_pause(error: Error | None) -> bool:
    """Whether a framework raised this only to wait or to hand over."""
    return error is not None and error.type in _PAUSES


def returned_error(step: Step) -> str | None:
    """The error that a tool gave as its result: as text, as a field, or by MCP's marker."""
    body = step.response or b""
    if step.format != "value" or len(body) > _LOOKED_AT:
        return None
    if not (b"rror" in body or b"RROR" in body or b"xception" in body):
        return None
    text = values.text(body) or ""
    if _ERROR_TEXT.match(text):
        return text
    result = parse(text) if text.startswith("{") else None
    if not isinstance(result, dict):
        return None
    if result.get("isError") is True or result.get("is_error") is True:
        return content_text(result.get("content")) or "the result is marked as an error"
    error = result.get("error")
    if error and (error is True or isinstance(error, str | dict)):  # a number is a measurement
        return text if error is True else as_json(error)
    return text if result.get("status") == "error" else None
