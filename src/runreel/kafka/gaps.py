"""The lasting record of messages that left a topic unread, kept on the topic `<prefix>.gaps`.

It is in Kafka because both jobs and every `status` reach that, and the stream job reaches nothing
else. The topic keeps its messages for ever. Each is a JSON object, and the latest with a key
counts. Beside the gaps it holds what the jobs last saw of their topics, so that a job that starts
can tell what was done to one meanwhile.
"""

import json
import logging
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, get_type_hints

from runreel.kafka import clients, topic_reader
from runreel.settings import KafkaSettings

log = logging.getLogger("runreel")
TOPIC = "gaps"
_LAST_SECOND = 2**37
_CONFIG = {"cleanup.policy": "delete", "retention.ms": "-1", "retention.bytes": "-1"}


@dataclass(frozen=True)
class Gap:
    """Offsets that were deleted before their job had committed them.

    With no partition the whole topic was deleted, and what it held is unknown.
    """

    topic: str
    topic_id: str
    noticed_at: float
    partition: int | None = None
    first: int | None = None
    last: int | None = None
    accepted: bool = False

    @property
    def key(self) -> str:
        """The same for every worker that finds this gap."""
        return f"gap {self.topic} {self.topic_id} {self.partition} {self.first}"

    @property
    def messages(self) -> int | None:
        """How many offsets are gone, or None if that is unknown."""
        return None if self.first is None or self.last is None else self.last - self.first + 1

    def __str__(self) -> str:
        if self.messages is None:
            return f"{self.topic} was deleted and made anew, so what was unread in it is lost"
        return (
            f"{self.messages:,} messages of {self.topic} were deleted before they were committed: "
            f"offsets {self.first} to {self.last} of partition {self.partition}"
        )


@dataclass(frozen=True)
class TopicState:
    """What a job last saw of a topic. `grown_at` is when it noticed added partitions."""

    topic: str
    topic_id: str
    partitions: int
    grown_at: float | None = None

    @property
    def key(self) -> str:
        """One for each topic's name."""
        return f"topic {self.topic}"


@dataclass
class Record:
    """All that is on record: the gaps, oldest first, and each topic's state by its name."""

    gaps: list[Gap] = field(default_factory=list)
    topics: dict[str, TopicState] = field(default_factory=dict)

    @property
    def unaccepted(self) -> list[Gap]:
        """The gaps that nobody has accepted yet."""
        return [gap for gap in self.gaps if not gap.accepted]

    def __str__(self) -> str:
        if not self.unaccepted:
            return f"{len(self.gaps):,} on record, all accepted" if self.gaps else "none on record"
        *others, latest = self.unaccepted
        return f"{latest}; earlier gaps: {len(others):,}" if others else str(latest)


def read(settings: KafkaSettings) -> Record:
    """Empty if no job has made the topic yet. Raises RunreelError if Kafka cannot tell."""
    if settings.topic(TOPIC) not in clients.topics(settings):
        return Record()
    latest: dict[str, Gap | TopicState] = {}
    for offset_range in topic_reader.offset_ranges(settings, TOPIC):
        for message in topic_reader.read(settings, offset_range):
            try:
                entry = _decode(message.key or b"", message.value or b"")
            except (ValueError, RecursionError) as error:
                place = f"offset {message.offset} of {offset_range.topic}"
                log.warning("runreel: %s is skipped: %s", place, error)
            else:
                latest[entry.key] = entry
    found = [each for each in latest.values() if isinstance(each, Gap)]
    return Record(
        sorted(found, key=lambda gap: gap.noticed_at),
        {each.topic: each for each in latest.values() if isinstance(each, TopicState)},
    )


def write(settings: KafkaSettings, entries: Iterable[Gap | TopicState]) -> None:
    """On return they are durable. Makes the topic if it is missing. Raises RunreelError."""
    topic = settings.topic(TOPIC)
    if topic not in clients.topics(settings):
        clients.ensure_internal_topics(settings, {topic: _CONFIG}, replicas=-1)
        clients.layout(settings, TOPIC)  # waits until the brokers know of it
    messages = [(entry.key.encode(), json.dumps(vars(entry)).encode()) for entry in entries]
    with clients.explained(settings):
        clients.send(clients.new_producer(settings), topic, messages)


def _decode(key: bytes, value: bytes) -> Gap | TopicState:
    """Fields that a later release adds are passed over."""
    kind = Gap if key.startswith(b"gap ") else TopicState
    given: Any = json.loads(value)
    types = get_type_hints(kind)
    if type(given) is not dict:
        raise ValueError("it is not a JSON object")
    given = {name: given.get(name) for name in types}
    if wrong := [name for name, type_ in types.items() if not isinstance(given[name], type_)]:
        raise ValueError(f"it has no valid {', '.join(wrong)}")
    if not 0 <= given.get("noticed_at", 0) < _LAST_SECOND:
        raise ValueError("it has no valid noticed_at")
    return kind(**given)
