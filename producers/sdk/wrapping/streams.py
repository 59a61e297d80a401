"""Follows a stream that an agent has returned, while someone else reads it."""

from collections.abc import AsyncGenerator, AsyncIterable, Generator, Iterable
from typing import Any, Self

from runreel.producers.sdk.scope import Listener
from runreel.producers.sdk.wrapping import outcomes


def followed(source: Any, listener: Listener) -> "FollowedStream | FollowedAsyncStream":
    """Give an iterator over `source`, whose code runs in the listener's scope."""
    kind = FollowedAsyncStream if isinstance(source, AsyncIterable) else FollowedStream
    return kind(source, listener)


class Followed:
    """What the followers of both kinds of stream share.

    They are no generators, since closing a generator that has not begun runs none of its code.
    """

    def __init__(self, source: Any, listener: Listener) -> None:
        self.source, self._listener = source, listener
        self._has_begun = False

    def leave(self) -> None:
        """End the run as one whose reader has left, unless it has ended. Closes nothing."""
        self._listener.raised(GeneratorExit())


class FollowedStream(Followed):
    """An iterator that tells a listener of each item and of the end."""

    def __init__(self, source: Any, listener: Listener) -> None:
        super().__init__(source, listener)
        self._items = outcomes.each_item(listener, _read(source))

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        self._has_begun = True
        return next(self._items)

    def close(self) -> None:
        """Close the source, and end the run."""
        self._items.close()
        if not self._has_begun:
            self._has_begun = True
            self.leave()
            _close(self.source)


class FollowedAsyncStream(Followed):
    """An async iterator that tells a listener of each item and of the end."""

    def __init__(self, source: Any, listener: Listener) -> None:
        super().__init__(source, listener)
        self._items = outcomes.each_async_item(listener, _read_async(source))

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Any:
        self._has_begun = True
        return await anext(self._items)

    async def aclose(self) -> None:
        """Close the source, and end the run."""
        await self._items.aclose()
        if not self._has_begun:
            self._has_begun = True
            self.leave()
            await _close_async(self.source)


def _read(source: Iterable[Any]) -> Generator[Any, None, None]:
    try:
        for item in source:  # noqa: UP028 (`yield from` would close it a second time)
            yield item
    finally:
        _close(source)


async def _read_async(source: AsyncIterable[Any]) -> AsyncGenerator[Any, None]:
    try:
        async for item in source:
            yield item
    finally:
        await _close_async(source)


def _close(source: Any) -> None:
    if hasattr(source, "close"):
        source.close()


async def _close_async(source: Any) -> None:
    if hasattr(source, "aclose"):
        await source.aclose()
