"""How far the stream job and the sink are behind, as Kafka's consumer groups tell it."""

import warnings
from collections.abc import Iterable
from contextlib import closing
from dataclasses import dataclass

from confluent_kafka import Consumer, TopicPartition
from confluent_kafka.admin import AdminClient, ClusterMetadata, OffsetSpec  # type: ignore[attr-defined]

from runreel.errors import RunreelError
from runreel.kafka import clients
from runreel.settings import KafkaSettings

TOPIC_OF = {"stream": "events", "sink": "runs"}


@dataclass(frozen=True)
class Lag:
    """One job's workers, and what its group has not committed."""

    job: str
    topic: str
    members: int
    by_partition: dict[int, int]
    """Messages past the committed offset. The stream job commits no further than its oldest open
    run, so its count includes what it has read and still holds."""
    expired: int
    """Messages past the committed offset that the topic's retention has already deleted."""

    @property
    def messages(self) -> int:
        """The lag over all partitions."""
        return sum(self.by_partition.values())


def read(settings: KafkaSettings, timeout: float = clients.TIMEOUT_SECONDS) -> list[Lag]:
    """Each job's lag. Joins no group. Raises RunreelError if Kafka cannot tell."""
    with clients.explained(settings):
        admin = AdminClient(clients.client_properties(settings))
        cluster = admin.list_topics(timeout=timeout)
        return [_of_job(admin, cluster, settings, job, timeout) for job in TOPIC_OF]


def held(
    admin: AdminClient, cluster: ClusterMetadata, topic: str, timeout: float
) -> dict[int, range]:
    """The offsets that each partition holds now."""
    numbers = _partition_numbers(cluster, topic)
    first, end = (
        _offsets(admin, topic, numbers, spec, timeout)
        for spec in (OffsetSpec.earliest(), OffsetSpec.latest())  # type: ignore[no-untyped-call]
    )
    return {number: range(first[number], end[number]) for number in sorted(first)}


def _of_job(
    admin: AdminClient, cluster: ClusterMetadata, settings: KafkaSettings, job: str, timeout: float
) -> Lag:
    """The admin client's newer calls for a group's offsets and members are avoided: librdkafka
    takes the whole process down if the group's coordinator is slow or not yet ready."""
    group, topic = settings.topic(job), settings.topic(TOPIC_OF[job])
    partitions = [TopicPartition(topic, number) for number in _partition_numbers(cluster, topic)]
    own = {"group.id": group, "enable.auto.commit": False}
    with closing(Consumer(clients.client_properties(settings) | own)) as consumer:
        asked = consumer.committed(partitions, timeout)
    committed = {each.partition: each.offset for each in asked if each.offset >= 0}
    waiting, expired = {}, 0
    # Asked after the commits, so that an end is never before one.
    for number, offsets in held(admin, cluster, topic, timeout).items():
        reached = committed.get(number, offsets.start)
        waiting[number] = max(0, offsets.stop - max(reached, offsets.start))
        expired += max(0, offsets.start - reached)
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        members = sum(len(each.members) for each in admin.list_groups(group, timeout=timeout))
    return Lag(job, topic, members, waiting, expired)


def _partition_numbers(cluster: ClusterMetadata, topic: str) -> list[int]:
    described = cluster.topics.get(topic)
    if described is None:
        raise RunreelError(f"the topic {topic} does not exist; `runreel stream` creates it")
    return list(described.partitions)


def _offsets(
    admin: AdminClient, topic: str, partitions: Iterable[int], spec: OffsetSpec, timeout: float
) -> dict[int, int]:
    wanted = {TopicPartition(topic, number): spec for number in partitions}
    answers = admin.list_offsets(wanted, request_timeout=timeout)
    return {each.partition: answer.result().offset for each, answer in answers.items()}
