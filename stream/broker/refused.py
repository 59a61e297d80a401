"""Delivers what the broker refused from Faust's producer as too large.

That producer cannot make its batches smaller once it runs, and a batch that is refused takes every
message in it along. So they go again through a `FittingSender`, in a thread.
"""

import asyncio
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial

from runreel.kafka.fitting_sender import FittingSender, Keyed
from runreel.settings import KafkaSettings

_Place = tuple[str, int]


class RefusedMessages:
    """Sends them again, those of one partition together. For one event loop."""

    def __init__(self, settings: KafkaSettings) -> None:
        self._sender = cache(partial(FittingSender, settings))
        self._thread, self._turn = ThreadPoolExecutor(1), asyncio.Lock()
        self._waiting: defaultdict[_Place, list[Keyed]] = defaultdict(list)
        self._sent: dict[_Place, asyncio.Task[None]] = {}
        self.held_bytes = 0

    async def send(self, topic: str, partition: int, messages: list[Keyed]) -> None:
        """Returns once the broker has them. Raises RunreelError if it may not."""
        place, size = (topic, partition), sum(len(value) for _, value in messages)
        self._waiting[place] += messages
        if place not in self._sent:
            self._sent[place] = asyncio.create_task(self._send_waiting(place))
        self.held_bytes += size
        try:
            await asyncio.shield(self._sent[place])
        finally:
            self.held_bytes -= size

    async def _send_waiting(self, place: _Place) -> None:
        async with self._turn:
            del self._sent[place]
            send = partial(self._sender(place[0]).send, self._waiting.pop(place), place[1])
            await asyncio.get_running_loop().run_in_executor(self._thread, send)
