"""What the reader of a provider's format supplies, and the terms in which it answers."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum
from typing import Any, NamedTuple
from urllib.parse import unquote

from runreel.schemas.events import Http

Json = dict[str, Any]
UNREADABLE = (AttributeError, LookupError, TypeError, ValueError, RecursionError)
"""What a reader may raise on a body of the wrong shape."""
SELF_HOSTED = "self-hosted"
"""The seller of a model that has no list price, whatever its name."""
_write_json = json.JSONEncoder(ensure_ascii=False).encode  # `dumps` would make one for each call


class Call(NamedTuple):
    """A model's request that the client run a tool."""

    id: Any
    name: Any
    arguments: Any
    """Text or a parsed value. None if they were not recorded."""


class Result(NamedTuple):
    """A tool's answer, as the client hands it to the model."""

    id: Any
    name: Any
    content: Any
    failed: Any = False


class Unspoken(Enum):
    """A block that is no part of what was said."""

    BLOCK = "reasoning, a cache marker, or the server's own bookkeeping"


Block = str | Call | Result | Unspoken | Json
"""Text, a call, a result, or any other part in OpenAI's chat format, such as an image."""


class Tool(NamedTuple):
    """A tool that a request declares."""

    name: Any
    schema: Any = None
    description: Any = None


@dataclass
class Reply:
    """What a provider answered to one call."""

    messages: Sequence[Any] = ()
    """In the provider's own form, with the pieces of a stream put together."""
    model: str | None = None
    finish_reason: str | None = None
    counts: Any = None
    """The provider's own object of token counts."""
    items: Mapping[str, Any] = field(default_factory=dict)
    """What else decides the price, by genai-prices' names: `web_searches`, `service_tier`."""
    cut_short: bool = False
    """The stream stopped early, so its count of output tokens is not the final one."""
    error: str | None = None
    refused: bool = False
    pending_id: str | None = None
    """Set if the server is still at work, and later requests may fetch the answer by this id."""


class Provider:
    """Reads one format. A subclass overrides only what its format has of its own.

    Every method takes parsed JSON, does no I/O, and may raise UNREADABLE. A method that returns
    None or False says that the value is not in this format, and the next provider is asked.
    """

    name = ""
    path: re.Pattern[str] | None = None
    """Matches the URL path of its calls on any host. A group `model` is the model's name."""
    request_marks: tuple[bytes, ...] = ()
    """Patterns that a request must each contain, where other services use the same path."""
    polling_path: re.Pattern[str] | None = None
    """Matches the path that fetches a pending reply. Its group `id` is the reply's."""
    tool_names = re.compile(rb'name":\s*"([^"]{1,200})"')
    """Finds the called tools in a reply without parsing it. It may find other names too."""
    embeds = False
    """Whether it answers with vectors, and so is no turn of a conversation."""
    signed = False
    """Whether a signature covers the request, which therefore cannot be edited."""
    count_names: tuple[str, str] = ("", "")
    """What it calls the input and the output tokens."""
    extractor: tuple[str, str] | None = None
    """The provider and API flavour by which genai-prices reads its counts, if it can."""

    def is_request(self, body: Json) -> bool:
        """Whether a body that came without its URL is a request in this format."""
        return False

    def prompt(self, request: Any) -> list[Any]:
        """The request's messages in the provider's own form, the system's first."""
        system = request.get("system")
        first = [{"role": "system", "content": system}] if system else []
        return [*first, *request["messages"]]

    def tools(self, request: Any) -> list[Any]:
        """The request's declarations of tools, in the provider's own form."""
        return list(request.get("tools") or ())

    def read_tool(self, declared: Json) -> list[Tool] | None:
        """The tools that one declaration lets the model call. Empty if the server runs them."""
        return None

    def read_message(self, message: Any) -> Json | None:
        """The message with one of OpenAI's roles, and its text or blocks as `content`."""
        return None

    def read_block(self, block: Json) -> Block | None:
        """What one block of a message's content is."""
        return None

    def is_reply(self, body: Json) -> bool:
        """Whether a body that came without its URL is a whole reply in this format."""
        return False

    def read_reply(self, bodies: list[Json], http: Http | None) -> Reply:
        """The reply in a response's one body, or in the events of its stream."""
        return Reply()

    def is_usage(self, counts: Json) -> bool:
        """Whether token counts are under this format's names."""
        return self.count_names[0] in counts or self.count_names[1] in counts

    def extractor_for(self, counts: Json) -> tuple[str, str] | None:
        """`extractor`, unless servers of this format count in different ways."""
        return self.extractor

    def usage_items(self, counts: Json) -> Json:
        """What the counts say of the price besides tokens, as in `Reply.items`."""
        return {}

    def model_in(self, path: str) -> str | None:
        """The model that a URL's path names, if it names one."""
        found = self.path.search(path) if self.path else None
        named = found.groupdict().get("model") if found else None
        return unquote(named) if named else None


def as_json(value: Any) -> str:
    """Text as it is, and any other value as JSON."""
    return value if isinstance(value, str) else _write_json(value)


def pick(table: Any, *names: str) -> Any:
    """The first of these fields that has a value. None also if `table` is no object."""
    if isinstance(table, dict):
        for name in names:
            if (value := table.get(name)) is not None and value != "":
                return value
    return None


def image(media_type: Any, data: Any) -> Json:
    """An image in base64 as a part in OpenAI's chat format."""
    return {"type": "image_url", "image_url": {"url": f"data:{media_type};base64,{data}"}}


def first_error(bodies: Sequence[Json]) -> str | None:
    """The kind and the message of the first `error` field in these bodies."""
    for body in bodies:
        if error := body.get("error"):
            if not isinstance(error, dict):
                return as_json(error)
            said = pick(error, "type", "status", "code"), error.get("message")
            if text := ": ".join(as_json(part) for part in said if part):
                return text
    return None
