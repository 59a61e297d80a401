"""Faust as the stream job sets it up, and every use of a private part of Faust, mode or aiokafka.

All three are pinned exactly. The tests in tests/stream/ and tests/faults/ guard an upgrade.
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Mapping
from typing import Any

import faust
from faust.types import TP

from runreel.errors import RunreelError, first_line
from runreel.kafka import aiokafka_credentials, clients
from runreel.settings import DeliverySettings

LIBRARY_LOG = logging.getLogger("faust.runreel")
"""For our subclasses, whose every start and stop would otherwise be logged as runreel's."""


class GroupApp(faust.App):
    """A Faust app that reads as the consumer group `<topic_prefix>.<group>`, and serves no web."""

    logger = LIBRARY_LOG

    class BootStrategy(faust.app.BootStrategy):
        """`faust worker` turns `web_enabled` on, and would listen on every address."""

        enable_web = False

    def __init__(self, group: str, settings: DeliverySettings, **options: Any) -> None:
        """Raises RunreelError for a security property that Faust could not honour."""
        brokers = (settings.kafka or "unset.invalid").split(",")  # no worker starts without one
        defaults = {
            "broker": [f"kafka://{broker.strip()}" for broker in brokers],
            "datadir": settings.home / "faust",
            "store": "memory://",
            "web_enabled": False,
            "topic_allow_declare": False,
            "topic_disable_leader": True,
            "table_standby_replicas": 0,
            "stream_wait_empty": False,  # a stuck agent must not hold up a rebalance
            "stream_buffer_maxsize": 256,
            "consumer_auto_offset_reset": "earliest",
            "consumer_metadata_max_age_ms": clients.METADATA_AGE_MS,
            "broker_session_timeout": 10.0,
            "broker_heartbeat_interval": 1.0,
            "broker_commit_interval": 1.0,
            "producer_compression_type": "zstd",
            "producer_max_request_size": settings.max_message_bytes + 100_000,
            "producer_max_batch_size": 256 << 10,
            "producer_linger": 0.05,
            **aiokafka_credentials.faust_options(settings),
        }
        super().__init__(settings.topic(group), **defaults | options)

    async def on_stop(self) -> None:
        """Faust acknowledges the event that an agent was cancelled in, and would commit it."""
        self.topics.acking_topics.clear()
        await super().on_stop()

    async def fail(self, error: Exception) -> None:
        """Stop the whole job, and acknowledge nothing more. Left alone, Faust skips the event."""
        self.topics.acking_topics.clear()
        await self.crash(error)


def lose_nothing_at_recovery(app: faust.App) -> None:
    """Have the agents see every message that is fetched while the app's tables recover.

    Faust ends a recovery by resuming the partitions, seeking to the committed offsets, and emptying
    the agents' queues. What it has queued by then is gone, and a partition with no commit is not
    read again. So the queues stay shut until that moment, and such a partition is read from its
    start. No private name is used, but this rests on that order.
    """

    async def seek_to_committed() -> Mapping[TP, int]:
        consumer: Any = app.consumer
        committed: dict[TP, int] = dict(await type(consumer).seek_to_committed(consumer))
        changelogs = app.tables.changelog_topics
        if new := [tp for tp, at in committed.items() if not at and tp.topic not in changelogs]:
            await consumer.seek_wait(await consumer.earliest_offsets(*new))
        return committed

    async def before_resuming(*_: object, **__: object) -> None:
        app.flow_control.suspend()
        vars(app.consumer)["seek_to_committed"] = seek_to_committed

    app.on_rebalance_complete.connect(before_resuming)


def fetch_only_what_is_read(app: faust.App) -> None:
    """Fetch from no partition that is paused, nor for the agents while their queues are shut.

    Faust gives aiokafka the very set that it goes on changing, and to aiokafka an empty one means
    every partition. Messages were then fetched and thrown away, and if a later one came before the
    recovery's seek, Faust took the earlier ones for repeats. Private: there is no hook for a fetch.
    """
    consumer: Any = app.consumer

    async def getmany(active_partitions: set[TP], timeout: float) -> Any:
        is_open, changelogs = app.flow_control.is_active(), app.tables.changelog_topics
        if wanted := {tp for tp in active_partitions if is_open or tp.topic in changelogs}:
            return await type(consumer)._getmany(consumer, wanted, timeout)
        await asyncio.sleep(0.05)
        return {}

    vars(consumer)["_getmany"] = getmany


def replace_fetch_loop(app: faust.App, loop: Callable[[Any], Awaitable[None]]) -> None:
    """Have `loop(fetcher)` read the app's messages in place of Faust's own loop.

    Private: Faust has no hook for it, and its loop makes several tasks for each message.
    docs/architecture.md has what that costs.
    """
    app.consumer._drain_messages = loop  # type: ignore[attr-defined]


async def committed(app: faust.App) -> Mapping[TP, int | None]:
    """The group's offset in each assigned partition. Reading goes back there, if there is one."""
    consumer: Any = app.consumer
    return dict(await consumer.seek_to_committed())


async def commit(app: faust.App, offsets: Mapping[TP, int]) -> bool:
    """Commit exactly these offsets. False if the group has rebalanced meanwhile.

    Private: the public `commit` takes no offsets, only what has been acknowledged.
    """
    return bool(await app.consumer._commit(offsets))  # type: ignore[attr-defined]


def streams_of(agent: Any) -> set[Any]:
    """The streams that the agent's running instances read.

    Private: the public `actor_tracebacks` gives only text.
    """
    return {actor.stream for actor in agent._actors}


def work(app: faust.App) -> None:
    """Run the app until SIGTERM or SIGINT. Raises RunreelError if it crashes."""
    worker = faust.Worker(
        app, loop=app.loop, quiet=True, redirect_stdouts=False, override_logging=False
    )
    worker.spinner = None
    asyncio.set_event_loop(app.loop)
    try:
        worker.execute_from_commandline()
    except SystemExit as stop:
        if cause := app.crash_reason or worker.crash_reason or stop.code:
            reason = first_line(cause) if isinstance(cause, BaseException) else f"status {cause}"
            raise RunreelError(f"the stream job stopped: {reason}; it is safe to restart") from None
