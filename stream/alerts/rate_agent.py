"""The Faust agent that keeps the fleet's failure rates in a windowed table, and alerts on a jump.

Every worker sends its outcomes to one partition, so one worker at a time sees them all. An alert
is delivered before the table says that it was raised: a crash in between repeats it.
"""

import logging
from typing import Any

from runreel.kafka.registry import Registry
from runreel.schemas import codec
from runreel.settings import Settings
from runreel.stream import metrics, schema_registry
from runreel.stream.alerts.failure_rates import RULE, FailureRates
from runreel.stream.alerts.outcomes import Outcomes
from runreel.stream.faust_shell import GroupApp

log = logging.getLogger("runreel.stream")
_HOUR_MS = 3_600_000


def add_to(app: GroupApp, settings: Settings, registry: Registry) -> dict[str, dict[str, str]]:
    """Add the agent and its table. Returns the topics that they need, with their settings."""
    rates = FailureRates(
        settings, lambda service: settings.for_service(service).severities.get(RULE, "failure")
    )

    async def restore(event: Any) -> None:
        service, _window = event.key
        rates.remember(service, event.value)

    table: Any = app.Table(
        "failure-rates",
        partitions=1,
        on_changelog_event=restore,
        help="Each service's runs and failures, by slot of time.",
    )
    windowed = table.tumbling(rates.slot_seconds, expires=rates.kept_seconds)
    topic = app.topic(settings.topic("outcomes"), key_serializer="raw", value_serializer="raw")

    async def count(outcomes: Outcomes) -> None:
        service, window = outcomes.service, table.window.current
        slot, alert = rates.count(outcomes, lambda at: table.get((service, window(at))))
        if alert:
            flags = settings.topic("flags")
            value = await schema_registry.framed(registry, flags, codec.encode(alert))
            await app.producer.send_and_wait(flags, service.encode(), value, None, None, None)
            metrics.count(alert)
        if slot:
            windowed[service][window(outcomes.at)] = slot
            rates.remember(service, slot)

    @app.agent(topic, name=RULE)
    async def failure_rate(stream: Any) -> None:
        """Alerts when a service's failure rate jumps."""
        async for value in stream:
            try:
                outcomes = Outcomes.decode(value or b"")
            except (ValueError, RecursionError) as error:
                log.warning("skipping a message of %s: %s", topic, error)
                continue
            try:
                await count(outcomes)
            except Exception as error:
                await app.fail(error)

    # Not compacted, since each write holds the ids of other runs. Small segments let it expire,
    # which keeps restoring short.
    changelog = {
        "cleanup.policy": "delete",
        "retention.ms": str(max(int(rates.kept_seconds * 1000), _HOUR_MS)),
        "segment.ms": str(_HOUR_MS),
    }
    return {settings.topic("outcomes"): {}, table.changelog_topic.get_topic_name(): changelog}
