"""A model call in terms that no provider owns, and what a dialect must supply."""

import json
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol
from urllib.parse import unquote

import orjson

from runreel.schemas import framing
from runreel.schemas.events import Step, Usage
from runreel.schemas.readings import ChatMessage, ToolCall


@dataclass(frozen=True)
class Reply:
    message: ChatMessage | None = None
    model: str | None = None
    finish_reason: str | None = None
    usage: Usage | None = None
    error: str | None = None
    refused: bool = False


class Dialect(Protocol):
    """Its functions may raise on a body of the wrong shape, which is then shown as it is."""

    def recognises(self, path: str, request: Callable[[], bytes]) -> bool: ...

    def prompt(self, request: Any) -> list[Any]:
        """The request's messages, in the provider's own form."""

    def read_message(self, message: Any) -> Iterable[ChatMessage]: ...

    def read_reply(self, request: Any, step: Step) -> Reply: ...

    def tools(self, request: Any) -> dict[str, Any]:
        """Each declared tool's JSON Schema, or None for it. Empty if the request does not say."""


def parse(data: bytes | str | None) -> Any:
    """None unless it is JSON."""
    try:
        return orjson.loads(data or b"")
    except ValueError:
        try:
            return json.loads(data or b"")  # takes NaN and lone surrogates
        except (ValueError, RecursionError):
            return None


def bodies(step: Step) -> list[Any]:
    """The JSON objects of a response: the one, or each of a stream."""
    if frames := framing.frames(step.response or b"", step.http):
        found = [parse(frame.payload) for frame in frames]
        if any(found):  # a server may label a plain error as a stream
            return [body for body in found if isinstance(body, dict)]
    whole = parse(step.response)
    return [
        body for body in (whole if isinstance(whole, list) else [whole]) if isinstance(body, dict)
    ]


def turn(
    role: str, parts: Sequence[str | ToolCall | ChatMessage], separator: str = "\n"
) -> list[ChatMessage]:
    """A message made of blocks. Tool results among them become messages of their own."""
    text = separator.join(part for part in parts if isinstance(part, str) and part)
    calls = tuple(part for part in parts if isinstance(part, ToolCall))
    results = [part for part in parts if isinstance(part, ChatMessage)]
    return [*results, ChatMessage(str(role), text, calls)] if text or calls else results


def merged(messages: Iterable[ChatMessage]) -> ChatMessage | None:
    parts: list[str | ToolCall] = []
    for message in messages:
        parts += [message.text, *message.tool_calls]
    return next(iter(turn("assistant", parts)), None)


def added(first: int | None, *others: int | None) -> int | None:
    """Some providers count cached or reasoning tokens apart. Here they are always included."""
    known = [number for number in (first, *others) if number is not None]
    return sum(known) if known else None


def model_in_url(step: Step, pattern: str) -> str | None:
    found = re.search(pattern, step.http.url) if step.http else None
    return unquote(found[1]) if found else None


def count(table: Any, *path: str) -> int | None:
    """The token count at a path. None if it is absent or absurd."""
    for key in path:
        table = table.get(key) if isinstance(table, dict) else None
    return table if type(table) is int and 0 <= table < 1 << 40 else None


def as_json(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def content_text(content: Any) -> str:
    """The text of a string or of a list of parts. An image or a file is only named."""
    if not isinstance(content, list):
        return "" if content is None else as_json(content)
    return "\n".join(
        as_json(part.get("text", part.get("refusal", f"[{part.get('type', 'part')}]")))
        if isinstance(part, dict)
        else as_json(part)
        for part in content
    )


def error_text(body: dict[str, Any]) -> str | None:
    error = body.get("error")
    if not isinstance(error, dict):
        return as_json(error) if error else None
    kind = error.get("type") or error.get("status") or error.get("code")
    return ": ".join(as_json(part) for part in (kind, error.get("message")) if part) or None
