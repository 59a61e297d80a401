"""Reads a topic once, from its start to where it ends now, without joining a consumer group."""

import time
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass

from confluent_kafka import Consumer, KafkaError, KafkaException, TopicPartition

from runreel.errors import RunreelError
from runreel.kafka import clients
from runreel.kafka.registry import Registry
from runreel.settings import KafkaSettings

_STALL_SECONDS = 30.0


@dataclass(frozen=True)
class OffsetRange:
    """What one partition held at the time `asked_at`."""

    topic: str
    partition: int
    offsets: range
    asked_at: float


@dataclass(frozen=True)
class KafkaRecord:
    """One message of a partition, in our own framing. `at` is in seconds since 1970."""

    key: bytes | None
    value: bytes | None
    offset: int
    at: float


def offset_ranges(
    settings: KafkaSettings, name: str, since: float | None = None
) -> list[OffsetRange]:
    """What each partition of one of our topics holds now, or the part of that `since` a time.

    Raises RunreelError if Kafka cannot be reached or lacks the topic.
    """
    topic, found = settings.topic(name), []
    if topic not in clients.topics(settings):
        raise RunreelError(
            f"Kafka at {settings.kafka} has no topic {topic}; is topic_prefix right?"
        )
    with clients.explained(settings), _consumer(settings) as consumer:
        described = consumer.list_topics(topic, clients.TIMEOUT_SECONDS).topics[topic]
        for number in sorted(described.partitions):
            asked_at, partition = time.time(), TopicPartition(topic, number)
            first, end = consumer.get_watermark_offsets(partition, _STALL_SECONDS)
            if since is not None:
                asked = TopicPartition(topic, number, max(int(since * 1000), 0))
                [answer] = consumer.offsets_for_times([asked], _STALL_SECONDS)
                if answer.error:
                    raise KafkaException(answer.error)
                first = answer.offset if answer.offset >= 0 else end
            found.append(OffsetRange(topic, number, range(first, end), asked_at))
    return found


def read(settings: KafkaSettings, offset_range: OffsetRange) -> Iterator[KafkaRecord]:
    """The messages in the range, in order. Raises RunreelError if the broker stops answering."""
    if not offset_range.offsets:
        return
    with clients.explained(settings), _consumer(settings) as consumer:
        consumer.assign(
            [TopicPartition(offset_range.topic, offset_range.partition, offset_range.offsets.start)]
        )
        waited, registry = 0.0, Registry(settings.schema_registry)
        while waited < _STALL_SECONDS:
            if (message := consumer.poll(0.5)) is None:
                waited += 0.5
                continue
            if error := message.error():
                if error.code() == KafkaError._PARTITION_EOF:  # a last offset may hold no message
                    return
                raise KafkaException(error)
            waited, offset = 0.0, message.offset() or 0
            if offset < offset_range.offsets.stop:
                value = message.value()
                value = value and registry.plain(value)
                yield KafkaRecord(message.key(), value, offset, message.timestamp()[1] / 1000)
            if offset + 1 >= offset_range.offsets.stop:
                return
        raise RunreelError(f"Kafka at {settings.kafka} stopped answering; it is safe to try again")


def _consumer(settings: KafkaSettings) -> closing[Consumer]:
    properties = {
        "group.id": settings.topic("reader"),  # the client demands one; nothing is committed
        "enable.auto.commit": False,
        "enable.partition.eof": True,
        "auto.offset.reset": "earliest",  # retention may overtake the reader
        "queued.max.messages.kbytes": 16_384,
        "fetch.queue.backoff.ms": 10,
        "fetch.wait.max.ms": 50,
    }
    return closing(Consumer(clients.client_properties(settings, properties)))
