"""Puts messages where they last: in Kafka, or with no Kafka in the spool, synced."""

import asyncio
import logging
from contextlib import suppress
from dataclasses import replace

from runreel.errors import RunreelError, first_line
from runreel.producers.delivery.kafka_sender import SpoolSender
from runreel.producers.delivery.spool import SpoolFull, SpoolWriter
from runreel.settings import Settings

log = logging.getLogger("runreel.gateway")
Messages = list[tuple[bytes, bytes]]
_KAFKA_WAIT_MS = 4000  # exporters give up after ten seconds, and must be told in time to try again


class NotStored(RunreelError):
    """The messages are not durable. Sending them again later may work, and is harmless."""


class DurableWriter:
    """Stores messages in Kafka or the spool, and tells each caller when its own are safe.

    Callers that wait at the same time share one write, and so one fsync or round trip. Use it from
    one event loop.
    """

    def __init__(self, settings: Settings) -> None:
        timeout = {"message.timeout.ms": str(_KAFKA_WAIT_MS)}
        with_timeout = replace(settings, kafka_properties={**timeout, **settings.kafka_properties})
        self._sender = SpoolSender(with_timeout) if settings.kafka else None
        self._spool = SpoolWriter(settings)
        self._waiting: list[tuple[Messages, asyncio.Future[str | None]]] = []
        self._writer: asyncio.Task[None] | None = None
        self._fault: str | None = None

    async def store(self, messages: Messages) -> None:
        """Returns once they would survive this machine's crash. Otherwise raises NotStored."""
        done: asyncio.Future[str | None] = asyncio.get_running_loop().create_future()
        self._waiting.append((messages, done))
        if self._writer is None or self._writer.done():
            self._writer = asyncio.create_task(self._write_all())
        if fault := await done:
            raise NotStored(fault)

    async def close(self) -> None:
        """Waits for the writes that have begun, and leaves the spool to its reader."""
        if self._writer:
            await self._writer
        self._spool.abandon()

    async def _write_all(self) -> None:
        while self._waiting:
            taken, self._waiting = self._waiting, []
            messages = [message for each, _ in taken for message in each]
            fault = await asyncio.to_thread(self._write, messages)
            if fault != self._fault:
                log.warning("%s", f"cannot store events: {fault}" if fault else "storing again")
                self._fault = fault
            for _, done in taken:
                if not done.cancelled():
                    done.set_result(fault)

    def _write(self, messages: Messages) -> str | None:
        try:
            if self._sender:
                self._sender.send(messages)
            else:
                self._spool.append(messages)
                self._spool.sync()
        except SpoolFull as error:
            return f"{error}; any reading command, such as `runreel runs`, empties it"
        except Exception as error:
            with suppress(
                OSError
            ):  # after a failed fsync, a second one of that file proves nothing
                self._spool.abandon()
            return first_line(error)
        return None
