"""confluent-kafka as every part of runreel sets it up, and the topics."""

import logging
import re
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

from confluent_kafka import KafkaError, KafkaException, Producer

from runreel.errors import RunreelError
from runreel.kafka import msk_iam, security
from runreel.kafka.mask_secrets import without_secrets
from runreel.kafka.registry import Registry
from runreel.settings import KafkaSettings

TOPICS = ("events", "runs", "flags", "dead")
TIMEOUT_SECONDS = 5.0
BY_KEY = -1
"""In place of a partition's number."""
METADATA_AGE_MS = 10_000
"""How soon the jobs' consumers notice added partitions."""
_FIRST_TRY_SECONDS = 0.5  # a refusal has usually come by then, and need not wait for the timeout

log = logging.getLogger("runreel")
# librdkafka reports every failed attempt to connect. Our own messages say it once.
_library_log = logging.getLogger("runreel.librdkafka")
_library_log.setLevel(logging.CRITICAL)


def client_properties(
    settings: KafkaSettings, defaults: dict[str, Any] | None = None
) -> dict[str, Any]:
    """librdkafka's properties: ours, then `defaults`, then the user's, which win.

    For MSK's IAM it may block while AWS credentials are fetched.
    """
    if not settings.kafka:
        raise RunreelError("no Kafka is set: run `runreel up`, or set RUNREEL_KAFKA to its brokers")
    security.layers(settings.kafka_properties)
    return {
        "bootstrap.servers": settings.kafka,
        "client.id": "runreel",
        "allow.auto.create.topics": False,
        "enable.metrics.push": False,
        "logger": _library_log,
        "error_cb": _log_refusals(settings),
        **(defaults or {}),
        **_users_properties(settings),
    }


def _users_properties(settings: KafkaSettings) -> Mapping[str, Any]:
    """As they were given, but with MSK's IAM in librdkafka's terms."""
    given = settings.kafka_properties
    if not msk_iam.is_chosen(given):
        return given
    new_token = msk_iam.token_source(settings)
    new_token()  # from the callback, librdkafka would report only that no token came
    login = {"sasl.mechanism": "OAUTHBEARER", "oauth_cb": lambda _: new_token()}
    return {name: value for name, value in given.items() if not name.startswith("sasl.")} | login


def import_login(settings: KafkaSettings) -> None:
    """Import now what logging in would import later, when a fork might interrupt it."""
    with suppress(RunreelError):  # making a client raises it again
        if msk_iam.is_chosen(settings.kafka_properties):
            msk_iam.signer()


@contextmanager
def explained(settings: KafkaSettings) -> Iterator[None]:
    """Turn a KafkaException into a RunreelError that names the broker and holds no secret."""
    try:
        yield
    except KafkaException as error:
        cause = error.args[0]
        if cause.code() in (KafkaError._TRANSPORT, KafkaError._TIMED_OUT):
            raise RunreelError(
                f"cannot reach Kafka at {settings.kafka}; is the broker running? ({cause.str()})"
            ) from error
        said = without_secrets(cause.str(), settings.kafka_properties)
        if re.search(r"ssl\.key\.\w+ failed", said):
            said += "; is it a PEM key, and is ssl.key.password right?"
        raise RunreelError(f"Kafka at {settings.kafka}: {said}") from None


def _refusal(settings: KafkaSettings, error: KafkaError) -> str | None:
    cause = security.refusal(error.str(), settings.kafka_properties)
    return cause and f"Kafka at {settings.kafka} {cause}"


def _log_refusals(settings: KafkaSettings) -> Callable[[KafkaError], None]:
    """A refused client keeps trying and at last reports a timeout, so the cause is said here."""
    said = set()

    def report(error: KafkaError) -> None:
        if (refusal := _refusal(settings, error)) and refusal not in said:
            said.add(refusal)
            log.warning("runreel: %s", refusal)

    return report


class _FramingProducer(Producer):
    """A producer whose messages `send` gives Confluent's framing."""

    registry: Registry


def new_producer(settings: KafkaSettings) -> Producer:
    """An idempotent producer for `send`. It does not reach the broker yet."""
    defaults = {
        "partitioner": "murmur2_random",  # as in Java and Faust; librdkafka's default differs
        "enable.idempotence": True,
        "compression.type": "zstd",
        "message.timeout.ms": 30_000,
        "message.max.bytes": max(1_000_000, settings.max_message_bytes + 100_000),
        "queue.buffering.max.messages": 0,
    }
    with explained(settings):
        if not settings.schema_registry:
            return Producer(client_properties(settings, defaults))
        producer = _FramingProducer(client_properties(settings, defaults))
        producer.registry = Registry(settings.schema_registry)
        return producer


def send(producer: Producer, topic: str, messages: Iterable[tuple[bytes | None, bytes]]) -> None:
    """Returns once the broker has every message; otherwise raises KafkaException."""
    if errors := try_to_send(producer, topic, messages):
        raise KafkaException(next(iter(errors.values())))


def try_to_send(
    producer: Producer,
    topic: str,
    messages: Iterable[tuple[bytes | None, bytes]],
    partition: int = BY_KEY,
) -> dict[int, KafkaError]:
    """Blocks until each message has arrived or failed. Returns the failures by their index."""
    errors: dict[int, KafkaError] = {}

    def report(index: int, error: KafkaError | None, _: object) -> None:
        if error:
            errors[index] = error

    if isinstance(producer, _FramingProducer):
        messages = [(key, producer.registry.framed(topic, value)) for key, value in messages]
    for index, (key, value) in enumerate(messages):
        try:
            producer.produce(topic, value, key, partition, on_delivery=partial(report, index))
        except KafkaException as error:
            errors[index] = error.args[0]
    producer.flush()
    return errors


def topics(settings: KafkaSettings) -> set[str]:
    """The topics' names. Raises RunreelError if the broker is not reached, or refuses us."""
    from confluent_kafka.admin import AdminClient

    errors: list[KafkaError] = []
    with explained(settings):
        admin = AdminClient(client_properties(settings, {"error_cb": errors.append}))
        for seconds in (_FIRST_TRY_SECONDS, TIMEOUT_SECONDS - _FIRST_TRY_SECONDS):
            try:
                return set(admin.list_topics(timeout=seconds).topics)
            except KafkaException as error:
                failure = error
            admin.poll(0)
            for each in errors:
                if refusal := _refusal(settings, each):
                    raise RunreelError(refusal)
        if security.hung_up([each.str() for each in errors]):
            protocol = settings.kafka_properties.get("security.protocol", "plaintext")
            raise RunreelError(
                f"Kafka at {settings.kafka} took the connection and closed it; does that listener "
                f"expect a security.protocol other than {protocol}, or a client certificate?"
            )
        raise failure


def ensure_topics(settings: KafkaSettings) -> None:
    """Create the topics that are missing. Raises RunreelError if the broker cannot be reached."""
    config = {"message.timestamp.type": "LogAppendTime"}  # silence is judged by it
    _create(settings, dict.fromkeys(map(settings.topic, TOPICS), config), settings.partitions)


def ensure_internal_topics(
    settings: KafkaSettings, configs: Mapping[str, dict[str, str]], replicas: int
) -> None:
    """Create those of these topics that are missing, with one partition each."""
    _create(settings, configs, 1, replicas)


def layout(settings: KafkaSettings, topic: str) -> tuple[int, int]:
    """How many partitions a topic such as `runs` has, and how many replicas of each."""
    from confluent_kafka.admin import AdminClient

    name, deadline = settings.topic(topic), time.monotonic() + 2 * TIMEOUT_SECONDS
    with explained(settings):
        admin = AdminClient(client_properties(settings))
        while time.monotonic() < deadline:  # a new topic takes a moment to reach every broker
            if found := admin.list_topics(name, TIMEOUT_SECONDS).topics[name].partitions:
                return len(found), len(found[0].replicas)
            time.sleep(0.1)
    raise RunreelError(f"Kafka at {settings.kafka} does not describe the topic {name}")


def _create(
    settings: KafkaSettings,
    configs: Mapping[str, dict[str, str]],
    partitions: int,
    replicas: int = -1,
) -> None:
    """With `replicas` at -1, the broker's default decides."""
    from confluent_kafka.admin import AdminClient
    from confluent_kafka.cimpl import NewTopic

    missing = configs.keys() - topics(settings)
    if not missing:
        return
    with explained(settings):
        admin = AdminClient(client_properties(settings))
        wanted = [NewTopic(name, partitions, replicas, config=configs[name]) for name in missing]
        for creation in admin.create_topics(wanted).values():
            try:
                creation.result()
            except KafkaException as error:
                if error.args[0].code() == KafkaError.TOPIC_AUTHORIZATION_FAILED:
                    raise RunreelError(
                        f"this Kafka user may not create {', '.join(sorted(missing))}; "
                        "docs/deploying.md lists the topics and their ACLs"
                    ) from None
                if error.args[0].code() != KafkaError.TOPIC_ALREADY_EXISTS:
                    raise
