"""One cap on spending for forks and checks that run side by side."""

import threading
from typing import Protocol


class Cap(Protocol):
    """Decides whether money may be spent. It may be in another process, so each call can block."""

    def reserve(self, estimate: float) -> bool:
        """Count a call's estimated dollars as spent, or return False if they do not fit."""

    def settle(self, estimate: float, cost: float | None) -> None:
        """Replace a reserved estimate with the real cost. With None the estimate stands."""


class SharedCap:
    """Holds all calls under one cap in dollars, counting those in flight. Thread-safe.

    Many calls can pass their estimates at the same moment. So for each one in flight it keeps room
    for the most by which any call has done that so far.
    """

    def __init__(self, dollars: float, spent: float = 0.0) -> None:
        self._dollars, self._spent = dollars, spent
        self._in_flight, self._overrun = 0, 0.0
        self._lock = threading.Lock()

    def reserve(self, estimate: float) -> bool:
        """Count a call's estimated dollars as spent, or return False if they do not fit."""
        with self._lock:
            if self._spent + estimate + (self._in_flight + 1) * self._overrun > self._dollars:
                return False
            self._spent += estimate
            self._in_flight += 1
            return True

    def settle(self, estimate: float, cost: float | None) -> None:
        """Replace a reserved estimate with the real cost. With None the estimate stands."""
        with self._lock:
            self._in_flight -= 1
            if cost is not None:
                self._spent += cost - estimate
                self._overrun = max(self._overrun, cost - estimate)


class Account:
    """What one fork, or one check, has taken from a cap. It is a cap itself. Not thread-safe."""

    def __init__(self, cap: Cap) -> None:
        self._cap = cap
        self._open: list[float] = []
        self.charged = 0.0
        """Dollars, with the estimate for each call whose real cost is unknown."""
        self.is_exact = True
        """Whether `charged` holds no estimate. Final once the account is closed."""
        self.was_refused = False
        """Whether a call did not fit under the cap."""

    def reserve(self, estimate: float) -> bool:
        """Count a call's estimated dollars as spent, or return False if they do not fit."""
        if not self._cap.reserve(estimate):
            self.was_refused = True
            return False
        self._open.append(estimate)
        self.charged += estimate
        return True

    def settle(self, estimate: float, cost: float | None) -> None:
        """Replace a reserved estimate with the real cost. With None the estimate stands."""
        self._open.remove(estimate)
        self._cap.settle(estimate, cost)
        if cost is None:
            self.is_exact = False
        else:
            self.charged += cost - estimate

    def close(self) -> None:
        """Let the estimates stand for calls that never ended, as when a worker has died."""
        for estimate in list(self._open):
            self.settle(estimate, None)
