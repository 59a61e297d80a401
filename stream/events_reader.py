"""Reads the events topic into `Partition`s, sends what they put out, and commits.

How it commits
--------------
Open runs live only in memory, and the log is their one durable copy. So the committed offset of
a partition must be a place from which reading again loses nothing: the first offset of anything
that is still held (an open run, a chunk, a batch of outcomes) or that was sent and not yet
confirmed by the broker. `Partition.safe_offset` works it out, and each second it is committed.
Faust's own acknowledgements would commit past a held event, so they are off.

After a crash or a rebalance, the next reader starts there with empty memory. It makes again some
runs that had already left, which the sink merges. An open run cannot hold the offset for ever:
after `fragment_seconds` its events leave as a fragment, and only its latest sign of life is held.

A send that fails stops the job with nothing more committed, since going on would skip that run.
"""

import asyncio
import logging
import time
from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from typing import Any

from aiokafka.errors import KafkaError
from faust.types import TP, Message

from runreel import monitoring
from runreel.errors import first_line
from runreel.kafka.registry import Registry
from runreel.settings import Settings
from runreel.stream import faust_shell, metrics, schema_registry
from runreel.stream.alerts.outcomes import OutcomeBatcher
from runreel.stream.partition import Outgoing, Partition

log = logging.getLogger("runreel.stream")
_TICK_SECONDS = 1.0
_FINISH_SECONDS = 5.0
_YIELD_SECONDS = 0.02


class EventsReader(faust_shell.GroupApp):
    """The Faust app of the group `<topic_prefix>.stream`. It has a loop in place of an agent."""

    def __init__(self, settings: Settings, registry: Registry, health: monitoring.Health) -> None:
        super().__init__("stream", settings, broker_commit_interval=60.0)  # Faust commits nothing
        self._settings, self._registry, self._health = settings, registry, health
        self._partitions: dict[TP, Partition] = {}
        self._committed: dict[TP, int] = {}
        self._deliveries: set[asyncio.Task[None]] = set()
        self.task(self._keep_time)
        self.task(self._keep_committing)
        self.on_before_shutdown.connect(self._finish)
        self.on_partitions_revoked.connect(self._revoked)
        self.on_partitions_assigned.connect(self._assigned)  # type: ignore[arg-type]

    async def on_start(self) -> None:
        """Subscribe to the events topic."""
        await super().on_start()
        self.topics.add(self.topic(self._settings.topic("events"), acks=False))
        faust_shell.replace_fetch_loop(self, self._fetch)

    async def fail(self, error: Exception) -> None:
        """Stop the whole job, and commit nothing more."""
        self._partitions.clear()
        await super().fail(error)

    async def _fetch(self, fetcher: Any) -> None:
        try:
            while not (self.consumer.should_stop or fetcher.should_stop):
                await asyncio.sleep(0)
                count, due = 0, time.monotonic() + _YIELD_SECONDS
                # It stops short at a rebalance, and the rest is read again from the last commit.
                async for tp, message in self.consumer.getmany(timeout=1.0):
                    if partition := self._partitions.get(tp):
                        count += 1
                        await self._take(partition, message)
                    if time.monotonic() > due:
                        await self._bound_memory()
                        await asyncio.sleep(0)
                        due = time.monotonic() + _YIELD_SECONDS
                await self._bound_memory()
                metrics.MESSAGES.inc(count)
        except Exception as error:
            if not self.should_stop:
                await self.fail(error)

    async def _take(self, partition: Partition, message: Message) -> None:
        value = message.value
        if value and not value[0]:  # Confluent's framing
            held = partial(self._holds, message.tp, partition)
            if (value := await schema_registry.plain(self._registry, value, held)) is None:
                return
        if out := partition.add(message.key, value, message.offset, message.timestamp):
            await self._send(partition, out)

    def _holds(self, tp: TP, partition: Partition) -> bool:
        return self._partitions.get(tp) is partition and not self.should_stop

    async def _send(self, partition: Partition, out: Iterable[Outgoing]) -> None:
        for outgoing in out:
            metrics.count(outgoing.message)
            values = [
                await schema_registry.framed(self._registry, outgoing.topic, value)
                for value in outgoing.values
            ]
            headers = list(outgoing.headers)
            queued = [
                await self.producer.send(outgoing.topic, outgoing.key, value, None, None, headers)
                for value in values
            ]
            delivery = asyncio.create_task(self._confirm(partition, outgoing, queued))
            self._deliveries.add(delivery)
            delivery.add_done_callback(self._deliveries.discard)

    async def _confirm(self, partition: Partition, outgoing: Outgoing, queued: list[Any]) -> None:
        try:
            await asyncio.gather(*queued)
        except Exception as error:
            await self.fail(error)
        else:
            partition.delivered(outgoing)

    async def _bound_memory(self) -> None:
        partitions, limit = self._partitions.values(), self._settings.max_buffer_bytes
        while (excess := sum(p.assembler.held_bytes for p in partitions) - limit) > 0:
            fullest = max(partitions, key=lambda partition: partition.assembler.held_bytes)
            await self._send(fullest, fullest.shed(fullest.assembler.held_bytes - excess))

    async def _keep_time(self) -> None:
        """Advance each partition to the wall clock, if it is known to be read to its end."""
        while not await self._stops_within_a_tick():
            partitions, asked_at = dict(self._partitions), time.time()
            try:
                ends = await self.consumer.highwaters(*partitions) if partitions else {}
            except (KafkaError, OSError) as error:
                log.warning("cannot reach Kafka: %s", first_line(error))
                continue
            self._health.reached("Kafka")
            try:
                for tp, partition in partitions.items():
                    if self._partitions.get(tp) is not partition:
                        continue
                    read = partition.next_offset
                    metrics.LAG.labels(tp.partition).set(max(ends[tp] - (read or ends[tp]), 0))
                    if read is not None and read >= ends[tp]:
                        await self._send(partition, partition.tick(asked_at))
            except Exception as error:
                await self.fail(error)

    async def _keep_committing(self) -> None:
        while not await self._stops_within_a_tick():
            self._health.turned()
            assemblers = [partition.assembler for partition in self._partitions.values()]
            metrics.OPEN_RUNS.set(sum(each.open_runs for each in assemblers))
            metrics.HELD_BYTES.set(sum(each.held_bytes for each in assemblers))
            await self._commit()

    async def _commit(self) -> None:
        safe = {tp: partition.safe_offset() for tp, partition in self._partitions.items()}
        due = {tp: o for tp, o in safe.items() if o is not None and o != self._committed.get(tp)}
        if due and not self.rebalancing and await faust_shell.commit(self, due):
            self._committed.update(due)

    async def _finish(self, *_: object, **__: object) -> None:
        """Commit once more, so that the next worker repeats as few runs and alerts as it can."""
        with suppress(TimeoutError):
            async with asyncio.timeout(_FINISH_SECONDS):
                for partition in list(self._partitions.values()):
                    await self._send(partition, partition.send_outcomes())
                if self._deliveries:
                    await asyncio.wait(self._deliveries)
                await self._commit()

    async def _stops_within_a_tick(self) -> bool:
        await self.sleep(_TICK_SECONDS)
        return bool(self.should_stop)

    async def _revoked(self, *_: object, **__: object) -> None:
        self._partitions.clear()
        self._committed.clear()
        self._health.joined = False
        metrics.LAG.clear()

    async def _assigned(self, _: object, assigned: set[TP], **__: object) -> None:
        self._partitions = {
            tp: Partition(tp.partition, self._settings, OutcomeBatcher()) for tp in assigned
        }
        self._health.joined = True
        numbers = sorted(tp.partition for tp in assigned)
        log.info("assigned partitions %s", numbers, extra={"partitions": numbers})
