"""Sends to a topic that may allow smaller messages than `max_message_bytes` says.

Nobody need have the right to read the topic's settings: the limit is found by halving. Only what
was refused is cut again, even if it is a chunk already, so the chunks that got through still count.
"""

import logging
import time
from collections.abc import Sequence
from dataclasses import replace

from confluent_kafka import KafkaError, KafkaException, Producer

from runreel.errors import RunreelError
from runreel.kafka import clients
from runreel.schemas import chunks, codec
from runreel.settings import KafkaSettings

log = logging.getLogger("runreel")
Keyed = tuple[bytes | None, bytes]
SMALLEST_LIMIT = 2048
"""A topic that refuses this many bytes is waited for, as a broker that is down would be."""
_FORGET_SECONDS = 600.0  # the topic's limit may have been raised since
_TOO_LARGE = (KafkaError.MSG_SIZE_TOO_LARGE, KafkaError.RECORD_LIST_TOO_LARGE)


class FittingSender:
    """Sends to one topic, in smaller chunks once it refuses a message's size. Not thread-safe."""

    def __init__(self, settings: KafkaSettings, topic: str) -> None:
        """`topic` is the full name. The broker is not reached yet."""
        self._settings, self._topic = settings, topic
        self._limit: int | None = None
        self._lowered_at = 0.0
        self.producer: Producer | None = None

    def send(self, messages: Sequence[Keyed], partition: int = clients.BY_KEY) -> None:
        """Block until the broker has every message.

        Raises RunreelError if it may not, and sending them again is then harmless.
        """
        if self._limit and time.monotonic() - self._lowered_at > _FORGET_SECONDS:
            self._limit = self.producer = None
        with clients.explained(self._settings):
            try:
                while messages := self._refused(self._cut(messages), partition):
                    self._lower_limit(messages)
            except Exception:
                self.producer = None  # an idempotent producer does not recover from every error
                raise

    def _cut(self, messages: Sequence[Keyed]) -> Sequence[Keyed]:
        if self._limit is None:
            return messages
        cut: list[Keyed] = []
        for key, value in messages:
            values = chunks.split_encoded(value, self._limit)
            # Chunks must share a partition, which takes a key.
            cut += [(key if len(values) == 1 else key or b"", each) for each in values]
        return cut

    def _refused(self, messages: Sequence[Keyed], partition: int) -> list[Keyed]:
        """Send them, and return those that were too large, alone or in their batch."""
        if self.producer is None:
            batch = {"batch.size": str(self._limit)} if self._limit else {}
            properties = {**self._settings.kafka_properties, **batch}
            self.producer = clients.new_producer(
                replace(self._settings, kafka_properties=properties)
            )
        errors = clients.try_to_send(self.producer, self._topic, messages, partition)
        for error in errors.values():
            if error.code() not in _TOO_LARGE:
                raise KafkaException(error)
        return [messages[index] for index in sorted(errors)]

    def _lower_limit(self, refused: Sequence[Keyed]) -> None:
        if self._limit == SMALLEST_LIMIT:
            raise RunreelError(
                f"{self._topic} refuses messages of {SMALLEST_LIMIT:,} bytes; "
                "raise its max.message.bytes"
            )
        total = sum(len(value) for _, value in refused)
        tried = min(self._limit or self._settings.max_message_bytes, total)
        self._limit, self._lowered_at = max(tried // 2, SMALLEST_LIMIT), time.monotonic()
        self.producer = None
        key, value = max(refused, key=lambda message: len(message[1]))
        log.warning(
            "runreel: %s refused messages as too large, the largest of them %s bytes of run %r; "
            "sending at most %s bytes at a time. Raise its max.message.bytes, or lower "
            "max_message_bytes",
            self._topic,
            f"{len(value):,}",
            (key or b"")[: codec.MAX_RUN_ID].decode(errors="replace"),
            f"{self._limit:,}",
        )
