"""The sink: reads the runs topic, and commits it to the tables in batches."""

import logging
import threading
import time
from contextlib import closing, nullcontext, suppress
from typing import Any

from confluent_kafka import Consumer, KafkaError, KafkaException, TopicPartition

from runreel import monitoring
from runreel.errors import RunreelError, first_line
from runreel.kafka import clients
from runreel.kafka.fitting_sender import FittingSender
from runreel.kafka.registry import Registry, RegistryDown
from runreel.kafka.topic_watch import TopicWatch
from runreel.schemas import chunks, codec
from runreel.schemas.messages import DeadLetter
from runreel.settings import Settings
from runreel.sinks import metrics, prepared
from runreel.sinks.iceberg.commits import Outrun
from runreel.sinks.iceberg.lake import Lake, is_outside
from runreel.sinks.maintenance import schedule
from runreel.sinks.writer import Progress, StaleWriter, Writer
from runreel.stream.rules import own

log = logging.getLogger("runreel.sink")
_RETRY_SECONDS = 2.0
_LOOK_SECONDS = 5.0
_FEW_BYTES = 64 << 10


class _KafkaFault(Exception):
    """Kafka did not answer or did not take a message. It may pass."""


class Sink:
    """Consumes the runs topic, commits it in batches, and maintains the tables meanwhile.

    The tables, not the consumer group, say where reading resumes. After a fault or a rebalance it
    drops its batch and reads again from there. Offsets are stored only once the topic is known to
    be the one that they were read from, and any gap before them is on record.
    """

    def __init__(self, settings: Settings) -> None:
        self._settings, self._topic = settings, settings.topic("runs")
        self._lake = Lake(settings)
        self._writer = Writer(self._lake, settings)
        self._progress = Progress()
        self._registry = Registry(settings.schema_registry)
        self._joiners: dict[int, chunks.Joiner] = {}
        self._next: dict[int, int] = {}
        """Where reading goes on, in the partitions that have moved since they were assigned."""
        self._expected: dict[int, int] = {}
        self._batch: list[prepared.Arrived] = []
        self._batch_bytes = 0
        self._full_bytes = self._most_bytes = settings.max_buffer_bytes // 8
        self._due: float | None = None
        self._must_rewind = False
        self._reads_headers = True
        self._health = monitoring.Health("Kafka", "the tables", blocked_by=own.overdue)
        self._watch, self._topic_id = TopicWatch(settings, "runs"), ""
        self._skipped: list[tuple[int, range]] = []
        self._dead_letters = FittingSender(settings, settings.topic("dead"))
        self._numbers: list[int] = []
        self._looked_at = self._tables_tried_at = float("-inf")

    def run(self, stop: threading.Event) -> None:
        """Work until `stop` is set. Set-up faults raise; later outages are waited out."""
        with monitoring.serving(self._settings.metrics_address, self._health):
            self._run(stop)

    def leads(self) -> bool:
        """Whether it reads partition 0, and so does what only one sink should. Thread-safe."""
        return 0 in self._numbers

    def _run(self, stop: threading.Event) -> None:
        settings = self._settings
        own.load_all(settings)
        clients.ensure_topics(settings)
        with self._lake.explained():
            self._writer.progress()
            self._lake.create("replays")
        self._topic_id = self._watch.first_look().topic_id
        measuring = self._watch.measuring(self._stored_offsets, metrics.LAG, self._health)
        maintainer = threading.Thread(
            target=schedule.keep_maintaining, args=(settings, stop, metrics.maintained), daemon=True
        )
        if settings.sink_maintains:
            maintainer.start()
        try:
            with measuring if settings.metrics_address else nullcontext():
                while not stop.is_set():
                    self._read_topic(stop)
        finally:
            stop.set()
            if settings.sink_maintains:
                maintainer.join(10)  # cutting it off is safe, and only wastes its work

    def _read_topic(self, stop: threading.Event) -> None:
        """Until `stop` is set or the topic is made anew, which takes a new consumer."""
        settings, topic_id = self._settings, self._topic_id
        group = {
            "group.id": settings.topic("sink"),
            "enable.auto.commit": False,
            "auto.offset.reset": "earliest",
            "enable.partition.eof": True,  # a gap may have no message after it
            "session.timeout.ms": 10_000,
            "heartbeat.interval.ms": 1_000,
            "topic.metadata.refresh.interval.ms": clients.METADATA_AGE_MS,
        }
        with clients.explained(settings):
            consumer = Consumer(clients.client_properties(settings, group))
        with closing(consumer):
            consumer.subscribe([self._topic], on_assign=self._assigned, on_revoke=self._revoked)
            while not stop.is_set() and self._topic_id == topic_id:
                self._health.turned()
                if settings.metrics_address:
                    self._try_the_tables()
                if not self._poll(consumer):
                    stop.wait(_RETRY_SECONDS)
            if self._due is not None:
                self._due = 0
                self._poll(consumer)

    def _poll(self, consumer: Consumer) -> bool:
        """Read some messages, and commit if it is time. False after a fault that may pass."""
        try:
            if self._must_rewind:
                self._assigned(consumer, consumer.assignment())
            if not self._is_full():
                for message in consumer.consume(100, 0.1):
                    self._add_to_batch(message)
            now = time.monotonic()
            due = self._due is not None and (self._is_full() or now >= self._due)
            if due or now - self._looked_at > _LOOK_SECONDS:
                return self._check_topic(consumer, commit=due)
        except Exception as error:
            if isinstance(error, Outrun):  # or a large batch could lose to compaction for ever
                self._full_bytes = self._batch_bytes // 8
            transient = isinstance(error, StaleWriter | KafkaException | RegistryDown | _KafkaFault)
            if not (transient or is_outside(error) or self._blames_headers(error)):
                raise
            log.warning("going back to the stored offsets: %s", first_line(error))
            metrics.REWINDS.inc()
            self._drop_batch()
            self._must_rewind = True
            return False
        return True

    def _blames_headers(self, error: Exception) -> bool:
        """Whether to read the batch once more without its derived columns, which may be bad."""
        if isinstance(error, RunreelError) or not self._reads_headers:
            return False
        log.warning("a batch failed, so its runs are derived again here", exc_info=error)
        self._reads_headers = False
        return True

    def _is_full(self) -> bool:
        return self._batch_bytes > self._full_bytes

    def _check_topic(self, consumer: Consumer, commit: bool) -> bool:
        """Commit only if the topic is still the same. False if Kafka cannot tell."""
        self._looked_at = time.monotonic()
        try:
            topic_id = self._watch.look().topic_id
            if topic_id == self._topic_id:
                self._watch.record_gaps(topic_id, self._skipped)
        except RunreelError as error:
            log.warning("nothing is committed for now: %s", error)
            return False
        self._skipped = []
        if topic_id != self._topic_id:
            if self._batch:  # its offsets mean nothing now, but it may be the only copy
                metrics.STORED.inc(self._writer.commit(self._batch))
            self._drop_batch()
            self._topic_id, self._must_rewind = topic_id, False
        elif commit:
            self._commit(consumer)
        return True

    def _stored_offsets(self) -> dict[int, int]:
        stored = self._progress.stored.get("runs", {})
        return {number: stored.get(self._partition_key(number), 0) for number in self._numbers}

    def _try_the_tables(self) -> None:
        if time.monotonic() - self._tables_tried_at > _LOOK_SECONDS:
            with suppress(RunreelError), self._lake.explained():
                self._lake.reach()
                self._health.reached("the tables")
            self._tables_tried_at = time.monotonic()

    def _add_to_batch(self, message: Any) -> None:
        error = message.error()
        if error and error.code() != KafkaError._PARTITION_EOF:
            if error.fatal():
                raise RunreelError(f"Kafka at {self._settings.kafka}: {error.str()}")
            log.warning("Kafka: %s", error.str())
            return
        partition, offset, value = message.partition(), message.offset(), message.value()
        joiner = self._joiners.get(partition)
        if joiner is None or self._must_rewind:
            return
        if skipped := range(self._expected[partition], offset):
            self._skipped.append((partition, skipped))
            self._advance(partition, offset)
        if error:  # the partition's end
            return
        at, value = message.timestamp()[1] / 1000, value and self._registry.plain(value)
        try:
            if whole := joiner.add(message.key(), value or b"", offset, at):
                value, headers = whole[0], (self._reads_headers and message.headers()) or ()
                self._batch.append(prepared.read(value, headers, self._settings.prices))
                self._batch_bytes += len(value) + sum(len(each or b"") for _, each in headers)
        except chunks.Mismatch as error:
            for place, chunk in error.partial.values():
                letter = DeadLetter(self._topic, partition, place, str(error), message.key(), chunk)
                self._send_dead_letter(letter)
        except codec.Undecodable as error:
            self._send_dead_letter(
                DeadLetter(self._topic, partition, offset, str(error), message.key(), value)
            )
        # A stream job that died between chunks sends the whole run again after its restart.
        joiner.give_up(at - self._settings.fragment_seconds)
        self._advance(partition, offset + 1)

    def _advance(self, partition: int, offset: int) -> None:
        self._next[partition] = self._expected[partition] = offset
        if self._due is None:
            self._due = time.monotonic() + self._settings.commit_seconds

    def _commit(self, consumer: Consumer) -> None:
        reached = {p: min([at, *self._joiners[p].held_offsets()]) for p, at in self._next.items()}
        self._progress.reached = {self._partition_key(p): offset for p, offset in reached.items()}
        began = time.monotonic()
        stored = self._writer.commit(self._batch, self._progress)
        seconds = round(time.monotonic() - began, 3)
        metrics.COMMIT_SECONDS.observe(seconds)
        metrics.STORED.inc(stored)
        fields = {"runs": stored, "messages": len(self._batch), "seconds": seconds}
        log.info("stored %(runs)d runs from %(messages)d messages", fields, extra=fields)
        self._batch, self._batch_bytes, self._due = [], 0, None
        self._full_bytes = min(2 * self._full_bytes + _FEW_BYTES, self._most_bytes)
        self._reads_headers = True
        with suppress(KafkaException):  # only so that lag monitors have something to read
            consumer.commit(offsets=[TopicPartition(self._topic, *at) for at in reached.items()])

    def _assigned(self, consumer: Consumer, partitions: list[TopicPartition]) -> None:
        self._drop_batch()
        self._must_rewind = True  # stays so if the tables cannot be read now
        consumer.assign(partitions)
        self._progress = self._writer.progress()
        self._numbers = sorted(each.partition for each in partitions)
        self._expected = self._stored_offsets()
        for each in partitions:
            each.offset = self._expected[each.partition]
        consumer.assign(partitions)
        self._joiners = {each.partition: chunks.Joiner() for each in partitions}
        self._must_rewind, self._health.joined = False, True
        log.info("assigned partitions %s", self._numbers, extra={"partitions": self._numbers})

    def _revoked(self, consumer: Consumer, partitions: list[TopicPartition]) -> None:
        self._drop_batch()
        self._health.joined, self._numbers = False, []

    def _drop_batch(self) -> None:
        self._joiners, self._next, self._skipped = {}, {}, []
        self._batch, self._batch_bytes, self._due = [], 0, None

    def _partition_key(self, partition: int) -> str:
        """The name of its offset.

        With the topic's id, since a topic that is made again counts from 0.
        """
        return f"{self._topic}.{self._topic_id}.{partition}"

    def _send_dead_letter(self, letter: DeadLetter) -> None:
        log.warning("offset %d of partition %d: %s", letter.offset, letter.partition, letter.cause)
        monitoring.DEAD_LETTERS.labels(letter.topic).inc()
        values = chunks.split(letter, self._settings.max_message_bytes)
        key = (letter.key or b"")[: codec.MAX_RUN_ID]
        try:
            self._dead_letters.send([(key, value) for value in values])
        except RunreelError as error:
            raise _KafkaFault(error) from None
