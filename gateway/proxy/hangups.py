"""Notices that a client has gone, which aiohttp tells a handler only when it next writes."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from aiohttp import web

_POLL_SECONDS = 0.1


class HungUp(Exception):
    """The client closed its connection before it had the whole answer."""


def is_gone(request: web.Request) -> bool:
    """Whether the client's connection is closed or closing."""
    return request.transport is None or request.transport.is_closing()


def hang_up(request: web.Request) -> None:
    """Closes the connection. What was written arrives with no end, which shows that it is cut."""
    if request.transport:
        request.transport.close()


@asynccontextmanager
async def watched(request: web.Request) -> AsyncIterator[None]:
    """If the client leaves, raises HungUp in place of whatever the block was waiting for."""
    loop = asyncio.get_running_loop()
    timer: asyncio.TimerHandle

    def look() -> None:
        nonlocal timer
        if is_gone(request):
            deadline.reschedule(loop.time())
        else:
            timer = loop.call_later(_POLL_SECONDS, look)

    timer = loop.call_later(_POLL_SECONDS, look)
    try:
        async with asyncio.timeout(None) as deadline:
            try:
                yield
            finally:
                timer.cancel()
    except (TimeoutError, ConnectionError):
        if is_gone(request):
            raise HungUp from None
        raise
