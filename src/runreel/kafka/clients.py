"""confluent-kafka as every part of runreel sets it up, and the topics."""

import logging
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from confluent_kafka import KafkaError, KafkaException, Producer

from runreel.errors import RunreelError
from runreel.kafka import security
from runreel.kafka.mask_secrets import without_secrets
from runreel.kafka.registry import Registry
from runreel.settings import Settings

TOPICS = ("events", "runs", "flags", "dead")
TIMEOUT_SECONDS = 5.0
_GLANCE_SECONDS = 0.5  # a refusal has usually come by then, and need not wait for the timeout

log = logging.getLogger("runreel")
# librdkafka reports every failed attempt to connect. Our own messages say it once.
_library_log = logging.getLogger("runreel.librdkafka")
_library_log.setLevel(logging.CRITICAL)


def client_properties(settings: Settings, defaults: dict[str, Any] | None = None) -> dict[str, Any]:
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
        **settings.kafka_properties,
    }


@contextmanager
def explained(settings: Settings) -> Iterator[None]:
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


def _refusal(settings: Settings, error: KafkaError) -> str | None:
    cause = security.refusal(error.str())
    return cause and f"Kafka at {settings.kafka} {cause}"


def _log_refusals(settings: Settings) -> Callable[[KafkaError], None]:
    """A refused client keeps trying and at last reports a timeout, so the cause is said here."""
    said = set()

    def report(error: KafkaError) -> None:
        if (refusal := _refusal(settings, error)) and refusal not in said:
            said.add(refusal)
            log.warning("runreel: %s", refusal)

    return report


class _Framing(Producer):
    """A producer whose messages `send` gives Confluent's framing."""

    registry: Registry


def new_producer(settings: Settings) -> Producer:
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
        producer = _Framing(client_properties(settings, defaults))
        producer.registry = Registry(settings.schema_registry)
        return producer


def send(producer: Producer, topic: str, messages: Iterable[tuple[bytes | None, bytes]]) -> None:
    """Returns once the broker has every message; otherwise raises KafkaException."""
    errors: list[KafkaError] = []

    def report(error: KafkaError | None, _: object) -> None:
        if error:
            errors.append(error)

    if isinstance(producer, _Framing):
        messages = [(key, producer.registry.framed(topic, value)) for key, value in messages]
    for key, value in messages:
        producer.produce(topic, value, key, on_delivery=report)
    producer.flush()
    if errors:
        raise KafkaException(errors[0])


def topics(settings: Settings) -> set[str]:
    """Raises RunreelError if the broker cannot be reached, or refuses this client."""
    from confluent_kafka.admin import AdminClient

    errors: list[KafkaError] = []
    with explained(settings):
        admin = AdminClient(client_properties(settings, {"error_cb": errors.append}))
        for seconds in (_GLANCE_SECONDS, TIMEOUT_SECONDS - _GLANCE_SECONDS):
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


def ensure_topics(settings: Settings) -> None:
    """Create the topics that are missing. Raises RunreelError if the broker cannot be reached."""
    from confluent_kafka.admin import AdminClient
    from confluent_kafka.cimpl import NewTopic

    missing = set(map(settings.topic, TOPICS)) - topics(settings)
    if not missing:
        return
    config = {"message.timestamp.type": "LogAppendTime"}  # silence is judged by it
    with explained(settings):
        admin = AdminClient(client_properties(settings))
        wanted = [NewTopic(topic, settings.partitions, config=config) for topic in missing]
        for creation in admin.create_topics(wanted).values():
            try:
                creation.result()
            except KafkaException as error:
                if error.args[0].code() != KafkaError.TOPIC_ALREADY_EXISTS:
                    raise
