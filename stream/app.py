"""The Faust worker around the partitions.

Faust's own acknowledgements commit past events that are still held, so they are off. Each second
we commit, for each partition, the first offset of its oldest open or undelivered run.
"""

import asyncio
import logging
import threading
import time
from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from typing import Any

import faust
from aiokafka.errors import KafkaError
from faust.types import TP

from runreel import monitoring
from runreel.errors import RunreelError, first_line
from runreel.kafka import aiokafka_credentials, clients
from runreel.kafka.registry import Registry
from runreel.settings import Settings
from runreel.stream import metrics, schema_registry
from runreel.stream.alerts import webhook
from runreel.stream.alerts.failure_rates import Spikes
from runreel.stream.partition import Outgoing, Partition
from runreel.stream.rules import own

log = logging.getLogger("runreel.stream")
_TICK_SECONDS = 1.0
_FINISH_SECONDS = 5.0
_YIELD_SECONDS = 0.02


def run(settings: Settings) -> None:
    """Work until SIGTERM or SIGINT. Raises RunreelError if the job cannot go on."""
    secured = aiokafka_credentials.faust_options(settings)
    own.load_all(settings)
    clients.ensure_topics(settings)
    settings.home.mkdir(parents=True, exist_ok=True, mode=0o700)  # Faust wants a data folder
    loop = asyncio.new_event_loop()
    asyncio.set_event_loop(loop)
    job = Job(settings, loop, secured)
    worker = faust.Worker(
        job.app, loop=loop, quiet=True, redirect_stdouts=False, override_logging=False
    )
    worker.spinner = None
    stopping = threading.Event()
    carrier = threading.Thread(target=webhook.carry, args=(settings, stopping), daemon=True)
    if settings.webhook:
        carrier.start()
    try:
        with monitoring.serving(settings.metrics_address, job.health):
            worker.execute_from_commandline()
    except SystemExit as stop:
        if cause := job.app.crash_reason or worker.crash_reason or stop.code:
            reason = first_line(cause) if isinstance(cause, BaseException) else f"status {cause}"
            raise RunreelError(f"the stream job stopped: {reason}; it is safe to restart") from None
    finally:
        stopping.set()
        if settings.webhook:
            carrier.join(3)


class Job:
    def __init__(
        self, settings: Settings, loop: asyncio.AbstractEventLoop, secured: dict[str, Any]
    ) -> None:
        self._settings = settings
        self._partitions: dict[TP, Partition] = {}
        self._committed: dict[TP, int] = {}
        self._spikes = Spikes(settings)
        self._registry = Registry(settings.schema_registry)
        self.health = monitoring.Health("Kafka")
        self._deliveries: set[asyncio.Task[None]] = set()
        app: Any = faust.App(
            settings.topic("stream"),
            loop=loop,
            broker=[f"kafka://{broker.strip()}" for broker in (settings.kafka or "").split(",")],
            datadir=settings.home / "faust",
            store="memory://",
            web_enabled=False,
            topic_allow_declare=False,
            topic_disable_leader=True,
            table_standby_replicas=0,
            stream_wait_empty=False,
            consumer_auto_offset_reset="earliest",
            broker_session_timeout=10.0,
            broker_heartbeat_interval=1.0,
            producer_compression_type="zstd",
            producer_max_request_size=settings.max_message_bytes + 100_000,
            producer_max_batch_size=256 << 10,
            producer_linger=0.05,
            key_serializer="raw",
            value_serializer="raw",
            **secured,
        )
        self.app = app
        self._events = app.topic(settings.topic("events"), acks=False)
        app.topics.add(self._events)
        app.consumer._drain_messages = self._assemble
        self.app.task(self._keep_time)
        self.app.task(self._keep_committing)
        self.app.on_before_shutdown.connect(self._finish)
        self.app.on_partitions_revoked.connect(self._revoked)
        self.app.on_partitions_assigned.connect(self._assigned)

    async def _assemble(self, fetcher: Any) -> None:
        """Stands in for Faust's own loop, which spends 200 µs on tasks for each message."""
        consumer = self.app.consumer
        try:
            while not (consumer.should_stop or fetcher.should_stop):
                await asyncio.sleep(0)
                count, due = 0, time.monotonic() + _YIELD_SECONDS
                # It stops short at a rebalance, and the rest is read again from the last commit.
                async for tp, message in consumer.getmany(timeout=1.0):
                    if partition := self._partitions.get(tp):
                        count += 1
                        key, value, offset = message.key, message.value, message.offset
                        if value and not value[0]:  # Confluent's framing
                            held = partial(self._holds, tp, partition)
                            value = await schema_registry.plain(self._registry, value, held)
                            if value is None:
                                continue
                        if out := partition.add(key, value, offset, message.timestamp):
                            await self._send(partition, out)
                    if time.monotonic() > due:
                        await self._bound_memory()
                        await asyncio.sleep(0)
                        due = time.monotonic() + _YIELD_SECONDS
                await self._bound_memory()
                metrics.MESSAGES.inc(count)
        except Exception as error:  # Faust would go on, and skip the event
            if not self.app.should_stop:
                await self._crash(error)

    def _holds(self, tp: TP, partition: Partition) -> bool:
        return self._partitions.get(tp) is partition and not self.app.should_stop

    async def _send(self, partition: Partition, out: Iterable[Outgoing]) -> None:
        for outgoing in out:
            metrics.count(outgoing.message)
            values = [
                await schema_registry.framed(self._registry, outgoing.topic, value)
                for value in outgoing.values
            ]
            queued = [
                await self.app.producer.send(outgoing.topic, outgoing.key, value, None, None, None)
                for value in values
            ]
            delivery = asyncio.create_task(self._confirm(partition, outgoing, queued))
            self._deliveries.add(delivery)
            delivery.add_done_callback(self._deliveries.discard)

    async def _confirm(self, partition: Partition, outgoing: Outgoing, queued: list[Any]) -> None:
        try:
            await asyncio.gather(*queued)
        except Exception as error:
            await self._crash(error)
        else:
            partition.delivered(outgoing)

    async def _bound_memory(self) -> None:
        partitions, limit = self._partitions.values(), self._settings.max_buffer_bytes
        while (excess := sum(p.assembler.held_bytes for p in partitions) - limit) > 0:
            fullest = max(partitions, key=lambda partition: partition.assembler.held_bytes)
            await self._send(fullest, fullest.shed(fullest.assembler.held_bytes - excess))

    async def _keep_time(self) -> None:
        """The wall clock counts only where the broker confirms that nothing is left to read."""
        while not await self._slept():
            partitions, asked_at = dict(self._partitions), time.time()
            try:
                ends = await self.app.consumer.highwaters(*partitions) if partitions else {}
            except (KafkaError, OSError) as error:
                log.warning("cannot reach Kafka: %s", first_line(error))
                continue
            self.health.reached("Kafka")
            try:
                for tp, partition in partitions.items():
                    if self._partitions.get(tp) is not partition:
                        continue
                    read = partition.next_offset
                    metrics.LAG.labels(tp.partition).set(max(ends[tp] - (read or ends[tp]), 0))
                    if read is not None and read >= ends[tp]:
                        await self._send(partition, partition.tick(asked_at))
            except Exception as error:
                await self._crash(error)

    async def _keep_committing(self) -> None:
        while not await self._slept():
            self.health.turned()
            assemblers = [partition.assembler for partition in self._partitions.values()]
            metrics.OPEN_RUNS.set(sum(each.open_runs for each in assemblers))
            metrics.HELD_BYTES.set(sum(each.held_bytes for each in assemblers))
            await self._commit()

    async def _commit(self) -> None:
        safe = {tp: partition.safe_offset() for tp, partition in self._partitions.items()}
        due = {tp: o for tp, o in safe.items() if o is not None and o != self._committed.get(tp)}
        if due and not self.app.rebalancing and await self.app.consumer._commit(due):
            self._committed.update(due)

    async def _finish(self, *_: object, **__: object) -> None:
        """So that the next worker repeats as few runs and alerts as it can."""
        with suppress(TimeoutError):
            async with asyncio.timeout(_FINISH_SECONDS):
                if self._deliveries:
                    await asyncio.wait(self._deliveries)
                await self._commit()

    async def _slept(self) -> bool:
        """Whether the worker is stopping."""
        await self.app.sleep(_TICK_SECONDS)
        return bool(self.app.should_stop)

    async def _crash(self, error: Exception) -> None:
        self._partitions.clear()  # nothing more may be committed
        await self.app.crash(error)

    async def _revoked(self, *_: object, **__: object) -> None:
        self._partitions.clear()
        self._committed.clear()
        self.health.joined = False
        metrics.LAG.clear()

    async def _assigned(self, _: object, assigned: set[TP], **__: object) -> None:
        self._partitions = {
            tp: Partition(tp.partition, self._settings, self._spikes) for tp in assigned
        }
        self.health.joined = True
        numbers = sorted(tp.partition for tp in assigned)
        log.info("assigned partitions %s", numbers, extra={"partitions": numbers})
