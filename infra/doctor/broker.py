"""Checks Kafka: the topics' settings, the jobs' groups and the dead letters."""

import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from importlib.util import find_spec

from confluent_kafka import KafkaException
from confluent_kafka.admin import (  # type: ignore[attr-defined]
    AdminClient,
    ClusterMetadata,
    ConfigResource,
    ResourceType,
)

from runreel.errors import RunreelError
from runreel.infra import lag
from runreel.infra.doctor.findings import Finding, fault, ok, size, span, warning
from runreel.kafka import clients, gaps
from runreel.kafka.fitting_sender import SMALLEST_LIMIT
from runreel.settings import KafkaSettings, Settings
from runreel.sinks.recovery import dead_letters

_CHANGELOG = "agents-failure-rates-changelog"
_MADE_BY_JOBS = ("outcomes", _CHANGELOG, gaps.TOPIC)
_LARGE_LAG = 10_000
_DAY_MS = 86_400_000
_ENVELOPE_BYTES = 4096  # a message's key, and the headers of its record and batch


@dataclass(frozen=True)
class Topic:
    """A topic as the broker describes it. `replicas` is its partitions' fewest."""

    name: str
    replicas: int
    config: Mapping[str, str]
    partitions: int = 1


def examine(settings: Settings, timeout: float) -> Iterator[Finding]:
    """Ask the broker, and stop at the first fault that hides the rest. Nothing without Kafka."""
    if not settings.kafka:
        return
    try:
        clients.topics(settings)  # which tells a refused login from a silent broker
        with clients.explained(settings):
            admin = AdminClient(clients.client_properties(settings))
            cluster = admin.list_topics(timeout=timeout)
    except RunreelError as error:
        advice = "check `kafka` and `kafka_properties`; agents keep their events in the spool"
        yield fault("kafka", str(error), "run `runreel up`" if settings.on_stack else advice)
        return
    yield ok("kafka", f"{settings.kafka} answers; brokers: {len(cluster.brokers)}")
    yield from of_security(settings)
    names = [settings.topic(name) for name in clients.TOPICS]
    if missing := [name for name in names if name not in cluster.topics]:
        advice = "start `runreel stream`, which creates them; or check topic_prefix and the ACLs"
        yield fault("topics", f"missing: {', '.join(missing)}", advice)
        return
    yield of_gaps(settings)
    made_by_jobs = [settings.topic(name) for name in _MADE_BY_JOBS]
    if missing := [name for name in made_by_jobs if name not in cluster.topics]:
        advice = "start `runreel stream`, which creates them; or check the ACLs"
        yield warning("topics", f"missing: {', '.join(missing)}", advice)
    names += [name for name in made_by_jobs if name in cluster.topics]
    try:
        topics = _described(admin, cluster, names, timeout)
    except KafkaException as error:
        detail = f"cannot read the topics' settings: {error.args[0].str()}"
        yield warning("topics", detail, "allow this user DescribeConfigs on them")
    else:
        yield from of_topics(topics, settings)
    try:
        yield from map(of_lag, lag.read(settings, timeout))
        with clients.explained(settings):
            dead = sum(map(len, lag.held(admin, cluster, settings.topic("dead"), timeout).values()))
    except RunreelError as error:
        yield warning("lag", str(error), "allow this user to describe the groups and topics")
        return
    if dead:  # some of its messages are receipts, and some letters have been sent again
        dead = sum(letter.state != "resent" for letter in dead_letters.letters(settings))
    detail = f"messages in {settings.topic('dead')}: {dead:,}"
    yield warning("dead", detail, "`runreel dead` gives each cause") if dead else ok("dead", detail)


def of_gaps(settings: KafkaSettings) -> Finding:
    """Whether a job has ever found messages deleted before it had them."""
    try:
        record = gaps.read(settings)
    except RunreelError as error:
        return warning("gaps", str(error), f"allow this user to read {settings.topic(gaps.TOPIC)}")
    if record.unaccepted:
        advice = "`runreel gaps` lists them; see docs/recovery.md, then `runreel gaps --accept`"
        return fault("gaps", str(record), advice)
    return ok("gaps", str(record))


def of_security(settings: KafkaSettings) -> Iterator[Finding]:
    """The stream job has another Kafka client, which knows fewer ways to log in."""
    # Once imported, Faust has replaced its module with one that `find_spec` rejects.
    if not settings.kafka_properties or not ("faust" in sys.modules or find_spec("faust")):
        return
    from runreel.kafka import aiokafka_credentials

    try:
        aiokafka_credentials.faust_options(settings)
    except RunreelError as error:
        yield warning("kafka", str(error), "the stream job needs other kafka_properties than these")


def _described(
    admin: AdminClient, cluster: ClusterMetadata, names: list[str], timeout: float
) -> list[Topic]:
    resources = [ConfigResource(ResourceType.TOPIC, name) for name in names]
    answers = admin.describe_configs(resources, request_timeout=timeout)
    return [
        Topic(
            resource.name,
            min(len(each.replicas) for each in cluster.topics[resource.name].partitions.values()),
            {key: entry.value for key, entry in answer.result().items()},
            len(cluster.topics[resource.name].partitions),
        )
        for resource, answer in answers.items()
    ]


def of_topics(topics: list[Topic], settings: Settings) -> list[Finding]:
    """What in the topics' settings could lose runs or end them early."""
    found = [finding for topic in topics for finding in _of_topic(topic, settings)]
    single = [topic.name for topic in topics if topic.replicas < 2]
    if single and not settings.on_stack:
        detail = f"one copy only of {', '.join(single)}"
        found.append(warning("topics", detail, "in production use 3 replicas"))
    return found or [ok("topics", "append times, message size, replicas and retention suit")]


def _of_topic(topic: Topic, settings: Settings) -> Iterator[Finding]:
    name, config = topic.name, topic.config
    largest = int(config.get("max.message.bytes", 1 << 31))
    if largest < (needed := settings.max_message_bytes + _ENVELOPE_BYTES):
        yield (fault if largest < SMALLEST_LIMIT else warning)(
            "topics",
            f"{name} refuses messages over {largest:,} bytes",
            f"raise its max.message.bytes to {needed:,} or more, or lower max_message_bytes",
        )
    if name in map(settings.topic, _MADE_BY_JOBS) and topic.partitions > 1:
        detail = f"{name} has {topic.partitions} partitions, and must have one"
        yield fault("topics", detail, "stop the stream job, and make it again with one")
    if name == settings.topic(gaps.TOPIC):
        limits = (int(config.get(key, -1)) for key in ("retention.ms", "retention.bytes"))
        if "delete" in config.get("cleanup.policy", "delete") and max(limits) >= 0:
            detail = f"{name} forgets old gaps"
            yield warning("topics", detail, "set its retention.ms and retention.bytes to -1")
    elif "compact" in config.get("cleanup.policy", ""):
        detail = f"{name} is compacted, which keeps only each key's last message"
        yield fault("topics", detail, "set its cleanup.policy to delete")
    in_sync = int(config.get("min.insync.replicas", 1))
    if topic.replicas > 2 and in_sync < 2:
        detail = f"{name} can acknowledge a message that only one broker has"
        yield warning("topics", detail, "set its min.insync.replicas to 2")
    if name not in map(settings.topic, lag.TOPIC_OF.values()):
        return
    if config.get("message.timestamp.type", "LogAppendTime") != "LogAppendTime":
        detail = f"{name} keeps its senders' times, so a wrong clock can end runs early"
        yield fault("topics", detail, "set its message.timestamp.type to LogAppendTime")
    if 0 <= (kept := int(config.get("retention.ms", -1))) < _DAY_MS:
        yield (fault if kept <= settings.fragment_seconds * 1000 else warning)(
            "topics",
            f"{name} keeps messages for {span(kept / 1000)}",
            "raise its retention.ms above the longest outage of a job that must lose nothing",
        )
    if (room := int(config.get("retention.bytes", -1))) >= 0:
        detail = f"{name} deletes what is beyond {size(room)} a partition, read or not"
        yield warning("topics", detail, "make sure that its retention.bytes holds an outage")


def of_lag(found: lag.Lag) -> Finding:
    """Whether a job runs, keeps up, and has lost nothing to retention."""
    job = found.job
    detail = f"workers: {found.members}; {found.messages:,} messages behind on {found.topic}"
    if found.expired:
        detail += f"; {found.expired:,} more were deleted before it committed them"
        return fault(job, detail, f"keep `runreel {job}` running, and raise the topic's retention")
    if not found.members:
        return fault(job, detail, f"start `runreel {job}`; no run is stored without it")
    if found.messages > _LARGE_LAG:
        most = len(found.by_partition)
        return warning(job, detail, f"if that keeps growing, add workers, up to {most}")
    return ok(job, detail)
