"""Puts packed events where they last: the spool, or memory while the spool refuses them."""

from runreel.producers.delivery.backlog import Backlog, PackedEvents
from runreel.producers.delivery.fault_counts import FaultCounter
from runreel.producers.delivery.kafka_sender import BackgroundDelivery
from runreel.producers.delivery.spool import SpoolWriter
from runreel.settings import Settings


class Store:
    """Keeps packed events in the spool or the backlog, and starts their delivery to Kafka.

    Not thread-safe, except for `wait`.
    """

    def __init__(self, settings: Settings, fault_counter: FaultCounter) -> None:
        self._settings, self._fault_counter = settings, fault_counter
        self._spool = SpoolWriter(settings)
        self._backlog = Backlog(settings.max_buffer_bytes)
        self._delivery: BackgroundDelivery | None = None
        self._used = False

    def add(self, packed: PackedEvents) -> bool:
        """Keep the messages, or return False if there is room neither on disk nor in memory."""
        self._used = True
        kept = self._spooled(packed) or self._backlog.hold(packed)
        if self._settings.kafka and self._delivery is None:
            self._start_delivery()
        if self._delivery:
            self._delivery.wake()
        return kept

    def retry(self) -> None:
        """Give the spool what it refused before."""
        for packed in self._backlog.held():
            if not self._spooled(packed):
                return
            self._backlog.release(packed)

    def sync(self, last: bool = False) -> None:
        """Force the spool onto the disk, counting a failure as a fault.

        With Kafka, `last` also finishes the segment.
        """
        try:
            if last and self._delivery:
                self._spool.close()  # a finished segment is deleted once it is delivered
            else:
                self._spool.sync()
        except OSError as error:
            self._fault_counter.add(f"cannot sync the spool: {error}")

    def wait(self, seconds: float) -> bool:
        """Wait for all that was added to be in Kafka, or with no Kafka on the disk.

        Call it after `sync`. False means that some of it is not there.
        """
        if self._delivery:
            return self._delivery.wait(seconds)
        if self._settings.kafka:
            return not self._used
        return not (self._backlog.held() or self._spool.sync_error)

    def close(self) -> int:
        """Stop storing and delivering, and return how many events were still only in memory."""
        self._spool.abandon()
        if self._delivery:
            self._delivery.stop()
        left = self._backlog.held()
        for packed in left:
            self._backlog.release(packed)
        return sum(packed.events for packed in left)

    def disown(self) -> None:
        """Let go, in a forked child, of the parent's files and Kafka client."""
        self._spool.abandon()
        if self._delivery:
            sender = self._delivery.sender
            if sender.segment:
                sender.segment.close()
            if sender.kafka and sender.kafka.producer is not None:
                import ctypes

                # Freeing it would wait for threads that the child does not have.
                ctypes.pythonapi.Py_IncRef(ctypes.py_object(sender.kafka.producer))

    def _spooled(self, packed: PackedEvents) -> bool:
        try:
            self._spool.append(packed.messages)
        except OSError as error:
            # Without the file's name, which would make each try a new cause.
            cause = f"{error.strerror} in {self._settings.home}" if error.strerror else error
            self._fault_counter.add(f"cannot write the spool, so events wait in memory: {cause}")
            return False
        return True

    def _start_delivery(self) -> None:
        try:
            # Imported under the outbox's writing lock, which a fork waits for: a child that
            # inherited a half-imported module would hang on it.
            from runreel.kafka import clients, fitting_sender  # noqa: F401

            clients.import_login(self._settings)
            self._delivery = BackgroundDelivery(
                self._settings, self._spool.name, self._backlog, self._fault_counter
            )
        except Exception as error:
            self._fault_counter.add(f"cannot start delivery, so events wait in the spool: {error}")
