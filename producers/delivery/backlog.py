"""Messages that the spool refused, in memory until it or Kafka takes them."""

from dataclasses import dataclass

from runreel.producers import native_threads

_OVERHEAD = 200  # what Python spends on holding one message


@dataclass(frozen=True, eq=False)
class Parcel:
    """Messages that are stored together, and how many events they hold."""

    messages: list[tuple[bytes, bytes]]
    events: int

    @property
    def size(self) -> int:
        return sum(len(value) + _OVERHEAD for _, value in self.messages)


class Backlog:
    """Two threads may both pass a parcel on, which does no harm: the merge drops repeats."""

    def __init__(self, limit: int) -> None:
        self._room = limit
        self._parcels: dict[Parcel, None] = {}
        self._lock = native_threads.RLock()

    def hold(self, parcel: Parcel) -> bool:
        """False if there is no room."""
        with self._lock:
            if parcel.size > self._room:
                return False
            self._room -= parcel.size
            self._parcels[parcel] = None
            return True

    def parcels(self) -> list[Parcel]:
        """Oldest first."""
        with self._lock:
            return list(self._parcels)

    def release(self, parcel: Parcel) -> None:
        with self._lock:
            if parcel in self._parcels:
                del self._parcels[parcel]
                self._room += parcel.size
