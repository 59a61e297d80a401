"""Lets a run last while its caller reads the OpenAI or Anthropic SDK's stream that it returned."""

import functools
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType
from typing import Any

from runreel.producers.sdk import agent_calls
from runreel.producers.sdk.agent_calls import Reply
from runreel.producers.sdk.wrapping.streams import Followed


def patch(module: ModuleType) -> None:
    """Follow the module's `Stream` and `AsyncStream`, and end a run when its stream is closed."""
    close, close_async = module.Stream.close, module.AsyncStream.close

    @functools.wraps(close)
    def closing(stream: Any) -> None:
        with _leaving(stream):
            close(stream)

    @functools.wraps(close_async)
    async def closing_async(stream: Any) -> None:
        with _leaving(stream):
            await close_async(stream)

    module.Stream.close, module.AsyncStream.close = closing, closing_async
    agent_calls.reply_readers.append(functools.partial(_reply, (module.Stream, module.AsyncStream)))


def _reply(kinds: tuple[type, ...], result: Any) -> Reply | None:
    if not issubclass(type(result), kinds):
        return None

    def holding(items: Any) -> Any:
        result._iterator = items
        return result

    return Reply(None, result._iterator, holding, _text_of)


@contextmanager
def _leaving(stream: Any) -> Iterator[None]:
    """Give a stream its own iterator back to close, and then end each run that returned it."""
    followers = []
    while isinstance(follower := vars(stream).get("_iterator"), Followed):
        followers.append(follower)
        stream._iterator = follower.source
    try:
        yield
    finally:
        for follower in reversed(followers):
            follower.leave()


def _text_of(event: Any) -> str:
    """Give the text that an event adds. The model's step holds all the rest."""
    delta = getattr(next(iter(getattr(event, "choices", None) or ()), event), "delta", None)
    found = delta, getattr(delta, "content", None), getattr(delta, "text", None)
    return next((text for text in found if isinstance(text, str)), "")
