"""Reads model calls in any provider's format, for capture, spans, importers and exports alike.

A captured call is told by its path, on any host. A body from a span or a file has no address, and
is told by its shape. Either way one `Provider` in `formats/` reads it, `messages` rewrites what was
said in OpenAI's chat format, `usage` counts it and `prices` prices it.

The recording SDK imports this, so only `fast_json` may import a package from an extra when it is
imported itself.
"""

import re
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from typing import Any
from urllib.parse import urlsplit

from runreel.schemas import framing
from runreel.schemas.events import Step
from runreel.schemas.providers.formats import PROVIDERS
from runreel.schemas.providers.formats.openai_chat import StoredChat
from runreel.schemas.providers.provider import UNREADABLE, Json, Provider, Reply

_STORED_CHAT = StoredChat()


def path_of(url: str) -> str:
    """The path of a URL, or nothing if the URL is malformed."""
    try:
        return urlsplit(url).path
    except ValueError:
        return ""


@lru_cache(256)
def provider_at(url: str) -> Provider | None:
    """The provider whose calls have this path, whatever the request holds."""
    path = path_of(url)
    return next((each for each in PROVIDERS if each.path and each.path.search(path)), None)


def provider_of(step: Step, request: Callable[[], bytes]) -> Provider | None:
    """The reader of a step, or None unless it is a model call. `request` is called only at need."""
    if step.format == "chat":
        return _STORED_CHAT
    if step.http is None or step.http.method != "POST":
        return None
    provider = provider_at(step.http.url)
    if provider is None or not provider.request_marks:
        return provider
    body = request()
    return provider if all(re.search(mark, body) for mark in provider.request_marks) else None


def chat_provider_of(step: Step, request: Callable[[], bytes]) -> Provider | None:
    """As `provider_of`, but None for a request for embeddings."""
    provider = provider_of(step, request)
    return None if provider is None or provider.embeds else provider


def provider_of_request(body: Any) -> Provider | None:
    """The provider in whose shape a request is, or None."""
    if not isinstance(body, dict):
        return None
    return next((each for each in PROVIDERS if each.is_request(body)), None)


def reply_in(body: Any) -> Reply | None:
    """What a body says, if it is a whole reply in some provider's shape. Never raises."""
    for provider in PROVIDERS if isinstance(body, dict) else ():
        with suppress(*UNREADABLE):
            if provider.is_reply(body):
                return provider.read_reply([body], None)
    return None


def bodies(step: Step, parse: Callable[[bytes], Any]) -> list[Json]:
    """The JSON objects of a response: the one, or each of a stream. `parse` must not raise."""
    response = step.response or b""
    frames = framing.frames(response, step.http)
    found = [parse(frame.payload) for frame in frames] if frames else []
    if not any(found):  # a server may label a plain error as a stream
        whole = parse(response)
        if isinstance(whole, dict):
            return [whole]
        if whole is None:
            found = [parse(line) for line in response.splitlines() if line.startswith(b"{")]
        else:
            found = whole if isinstance(whole, list) else [whole]
    return [body for body in found if isinstance(body, dict)]
