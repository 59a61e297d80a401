"""Messages that the spool refused, in memory until it or Kafka takes them."""

from dataclasses import dataclass

from runreel.producers import native_threads

_OVERHEAD = 200  # what Python spends on holding one message


@dataclass(frozen=True, eq=False)
class PackedEvents:
    """Messages that are stored together, and how many events they hold."""

    messages: list[tuple[bytes, bytes]]
    events: int

    @property
    def size(self) -> int:
        """Roughly the bytes that it takes in memory."""
        return sum(len(value) + _OVERHEAD for _, value in self.messages)


class Backlog:
    """Holds the messages that the spool refused, up to a limit in bytes. Thread-safe.

    Two threads may both pass the same ones on, which does no harm: the merge drops repeats.
    """

    def __init__(self, limit: int) -> None:
        self._room = limit
        self._held: dict[PackedEvents, None] = {}
        self._lock = native_threads.RLock()

    def hold(self, packed: PackedEvents) -> bool:
        """Keep the messages, or return False if there is no room."""
        with self._lock:
            if packed.size > self._room:
                return False
            self._room -= packed.size
            self._held[packed] = None
            return True

    def held(self) -> list[PackedEvents]:
        """List what is held, oldest first."""
        with self._lock:
            return list(self._held)

    def release(self, packed: PackedEvents) -> None:
        """Let go of messages that are stored or lost. Doing so twice is harmless."""
        with self._lock:
            if packed in self._held:
                del self._held[packed]
                self._room += packed.size
