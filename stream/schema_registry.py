"""The Schema Registry for the stream job, whose loop must not block on it."""

import asyncio
import logging
from collections.abc import Callable
from contextlib import suppress

from runreel.kafka.registry import Registry, RegistryDown

log = logging.getLogger("runreel.stream")
_RETRY_SECONDS = 1.0


async def plain(registry: Registry, value: bytes, wanted: Callable[[], bool]) -> bytes | None:
    """The value without Confluent's framing. Waits out an outage of the registry.

    None once the message is no longer `wanted`, as after a rebalance.
    """
    if not registry.must_look_up(value):
        with suppress(RegistryDown):  # an unknown id fell due again just now
            return registry.plain(value)
    said = False
    while wanted():
        try:
            converted = await asyncio.to_thread(registry.plain, value)
        except RegistryDown as error:
            if not said:
                log.warning("%s; reading waits for it", error)
            said = True
            await asyncio.sleep(_RETRY_SECONDS)
        else:
            return converted if wanted() else None
    return None


async def framed(registry: Registry, topic: str, value: bytes) -> bytes:
    """The value in Confluent's framing, or as it is if no registry gives its schema an id."""
    if registry.must_register(topic, value):
        return await asyncio.to_thread(registry.framed, topic, value)
    return registry.framed(topic, value)
