"""Watches the topic that a job reads: for gaps, added partitions, a topic made anew, and the lag.

A Kafka client hides all of these. Past a gap it goes on at the oldest message that is left, and in
a topic that was made anew it goes on at its old offset. So before a job stores an offset, it asks
here whether the topic is still the one that it was reading, and whether the offsets that brought
no message were deleted or only held a transaction's markers. A gap is on record before the job
moves past it.
"""

import logging
import re
import threading
import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cached_property

from confluent_kafka import TopicCollection, TopicPartition
from confluent_kafka.admin import AdminClient, OffsetSpec  # type: ignore[attr-defined]
from prometheus_client import Gauge

from runreel import monitoring
from runreel.errors import RunreelError
from runreel.kafka import clients, gaps
from runreel.schemas import codec
from runreel.schemas.messages import Alert, Flag
from runreel.settings import KafkaSettings

log = logging.getLogger("runreel.topics")
RULE = "gap"
"""The rule of the alert that tells of a gap."""
_MEASURE_SECONDS = 2.0
_FORBIDDEN = re.compile(r"may not create|authorization failed|policy", re.IGNORECASE)


class TopicWatch:
    """One job's view of its topic. Its methods block, and raise RunreelError if Kafka cannot tell.

    Only `measuring` may overlap with another call.
    """

    def __init__(self, settings: KafkaSettings, name: str) -> None:
        """`name` is `events` or `runs`. The broker is not reached yet."""
        self._settings, self._topic = settings, settings.topic(name)
        self._state: gaps.TopicState | None = None
        self._measured: set[int] = set()

    def look(self) -> gaps.TopicState:
        """The topic as it is now. A change since any worker last looked is logged and recorded."""
        with clients.explained(self._settings):
            asked = TopicCollection([self._topic])
            answers = self._admin.describe_topics(asked, request_timeout=clients.TIMEOUT_SECONDS)
            found = answers[self._topic].result()
        now = gaps.TopicState(self._topic, str(found.topic_id), len(found.partitions))
        own = self._state
        # A broker that is behind may tell of fewer partitions than another did.
        if own is None or own.topic_id != now.topic_id or own.partitions < now.partitions:
            own = self._state = self._record_change(now)
        return own

    def first_look(self) -> gaps.TopicState:
        """As `look`, with patience for a topic that was made a moment ago."""
        deadline = time.monotonic() + 2 * clients.TIMEOUT_SECONDS
        while time.monotonic() < deadline:
            with suppress(RunreelError):
                return self.look()
            time.sleep(0.2)
        return self.look()

    def record_gaps(self, topic_id: str, skipped: Sequence[tuple[int, range]]) -> None:
        """Of these partitions' offsets, which brought no message, record those that are deleted."""
        if not skipped:
            return
        oldest = self._offsets(self._topic, {number for number, _ in skipped}, ends=False)
        for number, offsets in skipped:
            if gone := range(offsets.start, min(offsets.stop, oldest[number])):
                self._report(
                    gaps.Gap(self._topic, topic_id, time.time(), number, gone[0], gone[-1])
                )

    @contextmanager
    def measuring(
        self, reached: Callable[[], Mapping[int, int]], lag: Gauge, health: monitoring.Health
    ) -> Iterator[None]:
        """Keep the lag, the count of gaps and Kafka's health true, even while the job is blocked.

        `reached` gives the job's offset in each of its partitions, and is called in another thread.
        """
        done = threading.Event()

        def measure() -> None:
            record_end = None
            while not done.is_set():
                with suppress(RunreelError):
                    self._measure_lag(reached, lag)
                    health.reached("Kafka")
                with suppress(RunreelError):
                    end = self._offsets(self._settings.topic(gaps.TOPIC), [0], ends=True)
                    if end != record_end:
                        monitoring.GAPS.set(len(gaps.read(self._settings).unaccepted))
                        record_end = end
                done.wait(_MEASURE_SECONDS)

        thread = threading.Thread(target=measure, daemon=True)
        thread.start()
        try:
            yield
        finally:
            done.set()
            thread.join(clients.TIMEOUT_SECONDS)

    def _measure_lag(self, reached: Callable[[], Mapping[int, int]], lag: Gauge) -> None:
        numbers = set(reached()) or {0}  # an idle worker must reach Kafka too
        oldest, ends = (self._offsets(self._topic, numbers, ends) for ends in (False, True))
        places = reached()
        for number in numbers | self._measured:
            if number in places and number in ends:
                lag.labels(number).set(max(ends[number] - max(places[number], oldest[number]), 0))
            else:
                with suppress(KeyError):
                    lag.remove(number)
        self._measured = numbers

    def _record_change(self, now: gaps.TopicState) -> gaps.TopicState:
        recorded = None
        with self._unless_forbidden():
            recorded = gaps.read(self._settings).topics.get(self._topic)
        before = recorded or self._state
        if before and before.topic_id != now.topic_id:
            self._report(gaps.Gap(self._topic, before.topic_id, time.time()))
        elif before and before.partitions < now.partitions:
            counts = before.partitions, now.partitions
            log.warning("%s has grown from %d to %d partitions", self._topic, *counts)
            now = replace(now, grown_at=time.time())
        elif before:
            now = before
        if now != recorded:
            with self._unless_forbidden():
                gaps.write(self._settings, [now])
        return now

    def _report(self, gap: gaps.Gap) -> None:
        fields = {name: getattr(gap, name) for name in ("topic", "partition", "first", "last")}
        log.error("%s", gap, extra=fields)
        with self._unless_forbidden():
            gaps.write(self._settings, [gap])
        alert = codec.encode(Alert(None, None, None, Flag(RULE, "failure", str(gap))))
        try:
            with clients.explained(self._settings):
                producer = clients.new_producer(self._settings)
                clients.send(producer, self._settings.topic("flags"), [(b"", alert)])
        except RunreelError as error:
            log.warning("the gap's alert cannot be sent: %s", error)
        monitoring.LOST.labels(gap.topic).inc(gap.messages or 0)

    @contextmanager
    def _unless_forbidden(self) -> Iterator[None]:
        """ACLs that were written before there was a record must not stop the job."""
        try:
            yield
        except RunreelError as error:
            if not _FORBIDDEN.search(str(error)):
                raise
            log.warning("gaps are logged and counted, but cannot be kept on record: %s", error)

    def _offsets(self, topic: str, numbers: Collection[int], ends: bool) -> dict[int, int]:
        spec = (OffsetSpec.latest if ends else OffsetSpec.earliest)()  # type: ignore[no-untyped-call]
        wanted = {TopicPartition(topic, number): spec for number in numbers}
        with clients.explained(self._settings):
            answers = self._admin.list_offsets(wanted, request_timeout=clients.TIMEOUT_SECONDS)
            return {each.partition: answer.result().offset for each, answer in answers.items()}

    @cached_property
    def _admin(self) -> AdminClient:
        return AdminClient(clients.client_properties(self._settings))
