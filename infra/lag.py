"""How far the stream job and the sink are behind, as Kafka's consumer groups tell it."""

from collections.abc import Iterable
from dataclasses import dataclass

from confluent_kafka import ConsumerGroupTopicPartitions, TopicPartition
from confluent_kafka.admin import AdminClient, OffsetSpec  # type: ignore[attr-defined]

from runreel.errors import RunreelError
from runreel.producers import kafka
from runreel.settings import Settings

TOPIC_OF = {"stream": "events", "sink": "runs"}


@dataclass(frozen=True)
class Lag:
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
        return sum(self.by_partition.values())


def read(settings: Settings, timeout: float = kafka.TIMEOUT_SECONDS) -> list[Lag]:
    """One for each job. Joins no group. Raises RunreelError if Kafka cannot tell."""
    with kafka.explained(settings):
        admin = AdminClient(kafka.client_properties(settings))
        return [_of_job(admin, settings, job, timeout) for job in TOPIC_OF]


def held(admin: AdminClient, topic: str, timeout: float) -> dict[int, range]:
    """The offsets that each partition holds now."""
    described = admin.list_topics(timeout=timeout).topics.get(topic)
    if described is None:
        raise RunreelError(f"the topic {topic} does not exist; `runreel stream` creates it")
    first, end = (
        _offsets(admin, topic, described.partitions, spec, timeout)
        for spec in (OffsetSpec.earliest(), OffsetSpec.latest())  # type: ignore[no-untyped-call]
    )
    return {number: range(first[number], end[number]) for number in sorted(first)}


def _of_job(admin: AdminClient, settings: Settings, job: str, timeout: float) -> Lag:
    group, topic = settings.topic(job), settings.topic(TOPIC_OF[job])
    asked = admin.list_consumer_group_offsets(
        [ConsumerGroupTopicPartitions(group)], request_timeout=timeout
    )
    committed = {
        each.partition: each.offset
        for each in asked[group].result().topic_partitions
        if each.topic == topic and each.offset >= 0
    }
    waiting, expired = {}, 0
    for number, offsets in held(admin, topic, timeout).items():  # after the commits, so never less
        reached = committed.get(number, offsets.start)
        waiting[number] = max(0, offsets.stop - max(reached, offsets.start))
        expired += max(0, offsets.start - reached)
    described = admin.describe_consumer_groups([group], request_timeout=timeout)[group].result()
    return Lag(job, topic, len(described.members), waiting, expired)


def _offsets(
    admin: AdminClient, topic: str, partitions: Iterable[int], spec: OffsetSpec, timeout: float
) -> dict[int, int]:
    wanted = {TopicPartition(topic, number): spec for number in partitions}
    answers = admin.list_offsets(wanted, request_timeout=timeout)
    return {each.partition: answer.result().offset for each, answer in answers.items()}
