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

A send that fails stops the job with nothing more committed, since going on would skip that run. One
that the broker refuses for its size is sent again in smaller chunks.

What it checks first
--------------------
Each partition is read from an offset that we chose, so every offset that brings no message is
noticed. Before a commit, `TopicWatch` records those that were deleted, and says whether the topic
is still the same one. If it was made anew, all that is held leaves as fragments, and reading starts
again at 0.
"""

import asyncio
import logging
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext, suppress
from functools import partial
from typing import Any, TypeVar

from aiokafka.errors import KafkaError, MessageSizeTooLargeError, RecordListTooLargeError
from faust.types import TP, Message

from runreel import monitoring
from runreel.errors import RunreelError, first_line
from runreel.kafka.gaps import TopicState
from runreel.kafka.registry import Registry
from runreel.kafka.topic_watch import TopicWatch
from runreel.settings import Settings
from runreel.stream import faust_shell, metrics, schema_registry
from runreel.stream.alerts.outcomes import OutcomeBatcher
from runreel.stream.broker import moved_runs
from runreel.stream.broker.refused import RefusedMessages
from runreel.stream.partition import Outgoing, Partition

log = logging.getLogger("runreel.stream")
_TICK_SECONDS = 1.0
_FINISH_SECONDS = 5.0
_YIELD_SECONDS = 0.02
_TOO_LARGE = (MessageSizeTooLargeError, RecordListTooLargeError)
_T = TypeVar("_T")


class EventsReader(faust_shell.GroupApp):
    """The Faust app of the group `<topic_prefix>.stream`. It has a loop in place of an agent."""

    def __init__(self, settings: Settings, registry: Registry, health: monitoring.Health) -> None:
        super().__init__("stream", settings, broker_commit_interval=60.0)  # Faust commits nothing
        self._settings, self._registry, self._health = settings, registry, health
        self._partitions: dict[TP, Partition] = {}
        self._unopened: set[TP] = set()
        """Assigned, and not yet in `_partitions`."""
        self._made_anew = False
        self._revoked_partitions: list[Partition] = []
        """Kept until it is known that the topic still has their events."""
        self._skipped: list[tuple[int, range]] = []
        self._ends: dict[TP, int] = {}
        self._watch, self._refused = TopicWatch(settings, "events"), RefusedMessages(settings)
        self._topic_state = TopicState("", "", 0)
        # Not the loop's own threads, which the user's agents may fill.
        self._threads, self._committing = ThreadPoolExecutor(2), asyncio.Lock()
        self._committed: dict[TP, int] = {}
        self._deliveries: set[asyncio.Task[None]] = set()
        self.task(self._keep_time)
        self.task(self._keep_committing)
        self.task(self._keep_settling)
        self.on_before_shutdown.connect(self._finish)
        self.on_partitions_revoked.connect(self._revoked)
        self.on_partitions_assigned.connect(self._assigned)  # type: ignore[arg-type]

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Note the topic as it is, and measure the lag meanwhile. Enter before the app starts."""
        self._topic_state = self._watch.first_look()

        def reached() -> dict[int, int]:
            return {tp.partition: p.next_offset or 0 for tp, p in self._partitions.copy().items()}

        measuring = self._watch.measuring(reached, metrics.LAG, self._health)
        with measuring if self._settings.metrics_address else nullcontext():
            yield

    async def on_start(self) -> None:
        """Subscribe to the events topic."""
        await super().on_start()
        self.topics.add(self.topic(self._settings.topic("events"), acks=False))
        faust_shell.replace_fetch_loop(self, self._fetch)

    async def fail(self, error: Exception) -> None:
        """Stop the whole job, and commit nothing more."""
        self._partitions, self._unopened = {}, set()
        await super().fail(error)

    async def _fetch(self, fetcher: Any) -> None:
        passed_at = 0.0
        try:
            while not (self.consumer.should_stop or fetcher.should_stop):
                await asyncio.sleep(0)
                if self._unopened and self._is_flowing():
                    await self._open()
                count, due = 0, time.monotonic() + _YIELD_SECONDS
                quiet = dict(self._partitions)
                # It stops short at a rebalance, and the rest is read again from the last commit.
                async for tp, message in self.consumer.getmany(timeout=1.0):
                    if partition := self._partitions.get(tp):
                        count += 1
                        quiet.pop(tp, None)
                        await self._take(partition, message)
                    if time.monotonic() > due:
                        await self._bound_memory()
                        await asyncio.sleep(0)
                        due = time.monotonic() + _YIELD_SECONDS
                await self._bound_memory()
                metrics.MESSAGES.inc(count)
                if time.monotonic() - passed_at > _TICK_SECONDS / 2:
                    await self._pass_empty_offsets(quiet)
                    passed_at = time.monotonic()
        except Exception as error:
            if not self.should_stop:
                await self.fail(error)

    def _is_flowing(self) -> bool:
        """Otherwise Faust may have dropped messages that it fetched."""
        consumer: Any = self.consumer
        stopping = self.should_stop or consumer.should_stop
        return bool(consumer.flow_active) and not (self.rebalancing or stopping)

    async def _open(self) -> None:
        """Start each assigned partition at its commit, or at 0 even if that is deleted."""
        assigned, consumer = self._unopened, self.consumer
        try:
            committed = {} if self._made_anew else await faust_shell.committed(self)
            starts = {tp: max(committed.get(tp) or 0, 0) for tp in assigned}
            await consumer.seek_wait(starts)
        except (KafkaError, AssertionError, TimeoutError) as error:  # the second at a rebalance
            log.warning("cannot start reading yet: %s", first_line(error))
            return
        if self._unopened is not assigned:
            return
        opened = {tp: Partition(tp.partition, self._settings, OutcomeBatcher()) for tp in starts}
        for tp, partition in opened.items():
            partition.next_offset = starts[tp]
        if self._made_anew:  # an offset of the old topic may still stand, and must be replaced
            self._committed = dict.fromkeys(starts, -1)
        else:
            self._committed = {tp: at for tp, at in starts.items() if at}
        self._partitions, self._unopened, self._made_anew = opened, set(), False
        self._doubt_silence()

    async def _pass_empty_offsets(self, quiet: dict[TP, Partition]) -> None:
        """A partition may end in a transaction's marker or in a gap, which no message follows.

        Only between two fetches is the client's position just past what it has given us.
        """
        for tp, partition in quiet.items():
            if self._holds(tp, partition) and (partition.next_offset or 0) < self._ends.get(tp, 0):
                with suppress(KafkaError, AssertionError):  # it has just been revoked
                    position = await self.consumer.position(tp)
                    if position and self._holds(tp, partition) and self._is_flowing():
                        self._skip_to(tp, partition, position)

    def _skip_to(self, tp: TP, partition: Partition, offset: int) -> None:
        if skipped := range(partition.next_offset or 0, offset):
            self._skipped.append((tp.partition, skipped))
            partition.next_offset = offset

    async def _take(self, partition: Partition, message: Message) -> None:
        if message.offset != partition.next_offset:
            self._skip_to(message.tp, partition, message.offset)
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
            queued = await self._queue(outgoing)
            delivery = asyncio.create_task(self._confirm(partition, outgoing, queued))
            self._deliveries.add(delivery)
            delivery.add_done_callback(self._deliveries.discard)

    async def _queue(self, outgoing: Outgoing) -> list[Any]:
        values = [
            await schema_registry.framed(self._registry, outgoing.topic, value)
            for value in outgoing.values
        ]
        headers = list(outgoing.headers)
        return [
            await self.producer.send(outgoing.topic, outgoing.key, value, None, None, headers)
            for value in values
        ]

    async def _confirm(self, partition: Partition, outgoing: Outgoing, queued: list[Any]) -> None:
        try:
            while True:
                places, refused = set(), []
                for value, sent in zip(outgoing.values, queued, strict=True):
                    try:
                        places.add((await sent).partition)
                    except _TOO_LARGE:
                        refused.append((outgoing.key, value))
                if len(places) < 2:
                    break
                queued = await self._queue(outgoing)  # partitions were added between its chunks
            if refused:
                topic, key = outgoing.topic, outgoing.key or b""
                number = places.pop() if places else self.producer.key_partition(topic, key)[1]
                await self._refused.send(topic, number, refused)
        except Exception as error:
            await self.fail(error)
        else:
            partition.delivered(outgoing)

    async def _bound_memory(self) -> None:
        partitions, limit = self._partitions.values(), self._settings.max_buffer_bytes
        while (excess := sum(p.assembler.held_bytes for p in partitions) - limit) > 0:
            fullest = max(partitions, key=lambda partition: partition.assembler.held_bytes)
            await self._send(fullest, fullest.shed(fullest.assembler.held_bytes - excess))
        while self._refused.held_bytes > limit // 8 and not self.should_stop:
            await asyncio.sleep(_YIELD_SECONDS)

    async def _keep_time(self) -> None:
        """Advance each partition to the wall clock, if it is known to be read to its end."""
        while not await self._stops_within_a_tick():
            partitions, asked_at = dict(self._partitions), time.time()
            try:
                ends = await self.consumer.highwaters(*partitions) if partitions else {}
            except (KafkaError, OSError) as error:
                log.warning("cannot reach Kafka: %s", first_line(error))
                continue
            self._ends = dict(ends)
            try:
                for tp, partition in partitions.items():
                    if self._partitions.get(tp) is not partition:
                        continue
                    read = partition.next_offset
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
        async with self._committing:
            partitions, revoked = self._partitions, self._revoked_partitions[:]
            safe = {tp: partition.safe_offset() for tp, partition in partitions.items()}
            skipped, topic_id = self._skipped[:], self._topic_state.topic_id
            try:
                state = await self._in_a_thread(self._watch.look)
                if state.topic_id == topic_id and skipped:
                    await self._in_a_thread(partial(self._watch.record_gaps, topic_id, skipped))
            except RunreelError as error:
                log.warning("nothing is committed for now: %s", error)
                return
            del self._skipped[: len(skipped)]
            self._topic_state = state
            if state.topic_id != topic_id:
                await self._start_again()
                return
            del self._revoked_partitions[: len(revoked)]
            self._doubt_silence()
            done = self._committed
            used = {tp: at for tp, at in safe.items() if tp in done or partitions[tp].next_offset}
            due = {tp: at for tp, at in used.items() if at is not None and at != done.get(tp)}
            current = self._partitions is partitions and not self.rebalancing
            if due and current and await faust_shell.commit(self, due):
                done.update(due)

    async def _start_again(self) -> None:
        """The topic was made anew, so what is held here is the only copy."""
        held = [*self._revoked_partitions, *self._partitions.values()]
        self._unopened, self._made_anew = {*self._unopened, *self._partitions}, True
        self._partitions, self._revoked_partitions, self._skipped = {}, [], []
        for partition in held:
            settled = partition.settle(len(partition.doubted), ())
            await self._send(partition, settled + partition.shed(0) + partition.send_outcomes())

    def _doubt_silence(self) -> None:
        if grown_at := self._topic_state.grown_at:
            for partition in self._partitions.values():
                partition.doubt_until = grown_at + moved_runs.SETTLING_SECONDS

    async def _keep_settling(self) -> None:
        """Ask the log about runs that seem silent, and may have moved to another partition."""
        while not await self._stops_within_a_tick():
            asked = [(tp, each, each.doubted[:]) for tp, each in self._partitions.items()]
            silent = {run.run_id: (tp.partition, at) for tp, _, runs in asked for run, at in runs}
            if not silent:
                continue
            began = time.monotonic()
            try:
                moved = await self._in_a_thread(partial(moved_runs.find, self._settings, silent))
            except RunreelError as error:
                log.warning("cannot tell yet whether %d runs are silent: %s", len(silent), error)
                continue
            if moved:
                log.info("%d runs went on in another partition", len(moved))
            for tp, partition, runs in asked:
                if self._holds(tp, partition):
                    await self._send(partition, partition.settle(len(runs), moved))
            await self.sleep(time.monotonic() - began)  # the events have half the time at least

    async def _in_a_thread(self, blocking: Callable[[], _T]) -> _T:
        return await asyncio.get_running_loop().run_in_executor(self._threads, blocking)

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
        self._revoked_partitions = list(self._partitions.values()) or self._revoked_partitions
        self._partitions, self._unopened = {}, set()
        self._health.joined = False

    async def _assigned(self, _: object, assigned: set[TP], **__: object) -> None:
        self._partitions, self._unopened = {}, set(assigned)
        self._health.joined = True
        numbers = sorted(tp.partition for tp in assigned)
        log.info("assigned partitions %s", numbers, extra={"partitions": numbers})
