"""Moves messages from the spool to Kafka."""

import logging
from contextlib import closing
from typing import TYPE_CHECKING

from runreel.producers import native_threads
from runreel.producers.delivery import spool
from runreel.producers.delivery.backlog import Backlog
from runreel.producers.delivery.fault_counts import FaultCounter
from runreel.settings import MIB, Settings

if TYPE_CHECKING:
    from runreel.kafka.fitting_sender import FittingSender

log = logging.getLogger("runreel")
_ADOPT_SECONDS = 10.0  # how often an idle process looks for the segments of dead ones
_RETRY_SECONDS = 1.0
_PORTION_BYTES = 4 * MIB


class SpoolSender:
    """Delivers finished segments, whoever wrote them, and the one that this process is writing."""

    def __init__(self, settings: Settings, own: str | None = None) -> None:
        """`own` is the name of this process's spool writer."""
        self._settings, self._own = settings, own
        self.kafka: FittingSender | None = None
        self.segment: spool.Segment | None = None

    def deliver(self) -> int:
        """Send what the spool holds, and return the number of messages.

        It blocks until the broker has them, and may raise.
        """
        count = 0
        for path in spool.segment_paths(spool.folder_of(self._settings)):
            self.segment = spool.open_segment(path)
            if self.segment:
                with closing(self.segment) as segment:
                    # Our own even if another sender has it: a flush vouches for its delivery.
                    if segment.finished or path.stem.rpartition("-")[2] == self._own:
                        count += self._deliver(segment)
        return count

    def send(self, messages: list[tuple[bytes, bytes]]) -> None:
        """Send messages to the events topic, and block until the broker has them. May raise."""
        from runreel.kafka.fitting_sender import FittingSender

        self.kafka = self.kafka or FittingSender(self._settings, self._settings.topic("events"))
        self.kafka.send(messages)

    def _deliver(self, segment: spool.Segment) -> int:
        messages: list[tuple[bytes, bytes]] = []
        count, position = 0, segment.position
        for item in segment.read():
            position = item.end
            if isinstance(item, spool.Damage):
                _set_aside(segment, item, self._settings)
            else:
                messages.append((item.key, item.value))
            if messages and position - segment.position >= _PORTION_BYTES:
                self.send(messages)
                _note(segment, position)
                count, messages = count + len(messages), []
        if messages:
            self.send(messages)
        _note(segment, position)
        return count + len(messages)


def _set_aside(segment: spool.Segment, damage: spool.Damage, settings: Settings) -> None:
    """Keep a torn record's bytes if it can.

    A full disk must not stop delivery, which is what makes room on it.
    """
    try:
        kept = segment.set_aside(damage.data, damage.start, settings.max_spool_bytes)
    except OSError as error:
        log.warning("runreel: a spool record was torn, and its bytes cannot be kept: %s", error)
    else:
        log.warning("runreel: a spool record was torn; its bytes are kept in %s", kept)


def _note(segment: spool.Segment, position: int) -> None:
    try:
        segment.delivered(position)
    except OSError:  # a full copy-on-write disk; at worst the messages are sent again
        segment.position = position


class BackgroundDelivery:
    """Sends the spool and the backlog from its own thread, retrying while the process lives."""

    def __init__(
        self, settings: Settings, own: str, backlog: Backlog, fault_counter: FaultCounter
    ) -> None:
        self._backlog, self._fault_counter = backlog, fault_counter
        self.sender = SpoolSender(settings, own)
        self._asked = native_threads.Wakeup()
        self._waiting: set[native_threads.Wakeup] = set()
        self._stopped = False
        native_threads.start(self._work)

    def wake(self) -> None:
        """Tell the thread that there is more to send. Never blocks."""
        self._asked.wake()

    def wait(self, seconds: float) -> bool:
        """Block until all that was spooled before the call is in Kafka. False if time runs out."""
        self._waiting.add(delivered := native_threads.Wakeup())
        try:
            self.wake()
            return delivered.wait(seconds)
        finally:
            self._waiting.discard(delivered)

    def stop(self) -> None:
        """Ask the thread to end after its current attempt, without waiting for it."""
        self._stopped = True
        self.wake()

    def _work(self) -> None:
        while not self._stopped:
            waiting = self._waiting.copy()
            try:
                self._deliver()
            except Exception as error:
                self._fault_counter.add(f"{error}; events wait in the spool")
                native_threads.sleep(_RETRY_SECONDS)
                continue
            for delivered in waiting:
                delivered.wake()
            self._asked.wait(_ADOPT_SECONDS)

    def _deliver(self) -> None:
        # Listed first: whatever leaves the backlog before this is in the spool by then.
        held = self._backlog.held()
        self.sender.deliver()
        while held:
            portion, size = [], 0
            while held and size < _PORTION_BYTES:
                portion.append(held.pop(0))
                size += portion[-1].size
            self.sender.send([message for packed in portion for message in packed.messages])
            for packed in portion:
                self._backlog.release(packed)
