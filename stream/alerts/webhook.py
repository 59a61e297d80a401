"""Carries alerts from the flags topic to the user's webhook, apart from the job's own work."""

import json
import logging
import threading
import time
from typing import Any

import requests
from confluent_kafka import Consumer, KafkaException

from runreel.errors import first_line
from runreel.kafka import clients
from runreel.kafka.registry import Registry, RegistryDown
from runreel.schemas import codec
from runreel.schemas.messages import Alert
from runreel.settings import Settings

log = logging.getLogger("runreel.webhook")
_STALE_SECONDS = 3600.0
_TIMEOUT_SECONDS = 10.0
_LONGEST_PAUSE = 30.0


def carry(settings: Settings, stop: threading.Event) -> None:
    """Until `stop` is set. An alert's offset is committed once it is delivered or given up."""
    group = {
        "group.id": settings.topic("webhook"),
        "auto.offset.reset": "earliest",
        "enable.auto.offset.store": False,
        "auto.commit.interval.ms": 1000,
        "session.timeout.ms": 10_000,
        "max.poll.interval.ms": int(2000 * _STALE_SECONDS),
    }
    consumer = Consumer(clients.client_properties(settings, group))
    consumer.subscribe([settings.topic("flags")])
    registry = Registry(settings.schema_registry)
    with requests.Session() as session:
        while not stop.is_set():
            try:
                message = consumer.poll(0.5)
                if message is None or message.error():
                    continue
                if _handle(message, settings, session, registry, stop):
                    consumer.store_offsets(message)
            except KafkaException as error:
                log.warning("Kafka: %s", first_line(error))
                stop.wait(1)
    consumer.close()


def wanted(alert: Alert, settings: Settings) -> bool:
    if settings.webhook_rules:
        return alert.flag.rule in settings.webhook_rules
    return alert.flag.severity == "failure"


def payload(alert: Alert) -> dict[str, Any]:
    """`text` is for chat tools, which would turn <…> and @name into links and mentions."""
    place = f"{alert.service}, run {alert.run_id}" if alert.run_id else alert.service
    text = f"{alert.flag.rule} in {place}: {alert.flag.evidence}"
    escapes = {"&": "&amp;", "<": "&lt;", ">": "&gt;", "@": "@\u200b", "\n": " "}
    return {
        "run_id": alert.run_id,
        "service": alert.service,
        "version": alert.version,
        **vars(alert.flag),
        "text": text.translate(str.maketrans(escapes)),
    }


def _handle(
    message: Any,
    settings: Settings,
    session: requests.Session,
    registry: Registry,
    stop: threading.Event,
) -> bool:
    """False if the job stopped first."""
    value = None
    while value is None:
        try:
            value = registry.plain(message.value() or b"")
        except RegistryDown as error:
            log.warning("%s; trying again", error)
            if stop.wait(2):
                return False
    try:
        alert = codec.decode(value, Alert)
    except codec.Undecodable as error:
        log.warning("skipping offset %d of the flags topic: %s", message.offset(), error)
        return True
    pause, stale_at = 0.5, message.timestamp()[1] / 1000 + _STALE_SECONDS
    while wanted(alert, settings) and time.time() < stale_at:
        fault, lasting = _post(session, settings.webhook or "", payload(alert))
        if fault:
            log.warning("the webhook %s; %s", fault, "giving up" if lasting else "trying again")
        if fault is None or lasting:
            break
        if stop.wait(pause):
            return False
        pause = min(pause * 2, _LONGEST_PAUSE)
    return True


def _post(session: requests.Session, url: str, body: dict[str, Any]) -> tuple[str | None, bool]:
    """What went wrong, and whether it would again. The address is a secret, and is not in it."""
    try:
        with session.post(
            url,
            json.dumps(body),
            headers={"content-type": "application/json"},
            timeout=_TIMEOUT_SECONDS,
            allow_redirects=False,
            stream=True,
        ) as response:
            status = response.status_code
    except (OSError, ValueError) as error:
        return f"could not be reached ({type(error).__name__})", False
    lasting = status < 500 and status not in (408, 429)
    return None if status < 300 else f"answered {status}", lasting
