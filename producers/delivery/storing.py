"""Puts packed events where they last: the spool, or memory while the spool refuses them."""

from runreel.producers.delivery.backlog import Backlog, Parcel
from runreel.producers.delivery.fault_counts import Tally
from runreel.producers.delivery.kafka_sender import Delivery
from runreel.producers.delivery.spool import SpoolWriter
from runreel.settings import Settings


class Store:
    """Not thread-safe, except for `wait`."""

    def __init__(self, settings: Settings, tally: Tally) -> None:
        self._settings, self._tally = settings, tally
        self._spool = SpoolWriter(settings)
        self._backlog = Backlog(settings.max_buffer_bytes)
        self._delivery: Delivery | None = None
        self._used = False

    def add(self, parcel: Parcel) -> bool:
        """False if there is room for it neither on disk nor in memory."""
        self._used = True
        kept = self._spooled(parcel) or self._backlog.hold(parcel)
        if self._settings.kafka and self._delivery is None:
            self._start_delivery()
        if self._delivery:
            self._delivery.wake()
        return kept

    def retry(self) -> None:
        """Give the spool what it refused before."""
        for parcel in self._backlog.parcels():
            if not self._spooled(parcel):
                return
            self._backlog.release(parcel)

    def sync(self, last: bool = False) -> None:
        try:
            if last and self._delivery:
                self._spool.close()  # a finished segment is deleted once it is delivered
            else:
                self._spool.sync()
        except OSError as error:
            self._tally.add(f"cannot sync the spool: {error}")

    def wait(self, seconds: float) -> bool:
        """After `sync`: whether all that was added is in Kafka, or with no Kafka on the disk."""
        if self._delivery:
            return self._delivery.wait(seconds)
        if self._settings.kafka:
            return not self._used
        return not (self._backlog.parcels() or self._spool.doubt)

    def close(self) -> int:
        """Returns how many events were still only in memory."""
        self._spool.abandon()
        if self._delivery:
            self._delivery.stop()
        left = self._backlog.parcels()
        for parcel in left:
            self._backlog.release(parcel)
        return sum(parcel.events for parcel in left)

    def disown(self) -> None:
        """In a forked child: the files and the Kafka client are the parent's."""
        self._spool.abandon()
        if self._delivery:
            courier = self._delivery.courier
            if courier.segment:
                courier.segment.close()
            if courier.producer is not None:
                import ctypes

                # Freeing it would wait for threads that the child does not have.
                ctypes.pythonapi.Py_IncRef(ctypes.py_object(courier.producer))

    def _spooled(self, parcel: Parcel) -> bool:
        try:
            self._spool.append(parcel.messages)
        except OSError as error:
            # Without the file's name, which would make each try a new cause.
            cause = f"{error.strerror} in {self._settings.home}" if error.strerror else error
            self._tally.add(f"cannot write the spool, so events wait in memory: {cause}")
            return False
        return True

    def _start_delivery(self) -> None:
        try:
            # Imported under the outbox's writing lock, which a fork waits for: a child that
            # inherited a half-imported module would hang on it.
            import runreel.kafka.clients  # noqa: F401

            self._delivery = Delivery(self._settings, self._spool.name, self._backlog, self._tally)
        except Exception as error:
            self._tally.add(f"cannot start delivery, so events wait in the spool: {error}")
