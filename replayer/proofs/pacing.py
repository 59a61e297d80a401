"""Says how many forks may be in flight, and when to wait. Pure: time is an argument."""

import bisect
import math

MOST_WORKERS = 32
_START_SECONDS = 2.0  # of CPU, for a worker to import a usual agent
_FIRST_PAUSE, _LONGEST_PAUSE = 0.5, 120.0


class Pace:
    """Widens while forks get through, and halves when they are refused.

    It begins with one fork of each version, so that the cap knows what a call costs before many are
    in flight. With `most` it then goes to that width. Otherwise it grows as long as starting one
    more worker saves time, which depends on how long forks wait for their model.
    """

    def __init__(self, most: int | None, cores: int) -> None:
        self._most, self._cores = most, cores
        self._width = float(min(2, most or 2))
        self._halved_at = -math.inf
        self._seconds: list[float] = []
        self.paused_until = -math.inf

    @property
    def width(self) -> int:
        """How many forks may be in flight now."""
        return int(self._width)

    def finished(self, seconds: float, remaining: int) -> None:
        """Take in a fork that got through in this time, with so many still waiting."""
        bisect.insort(self._seconds, seconds)
        # Forks are slow while workers start, for want of CPU, which more workers would make worse.
        usual = self._seconds[len(self._seconds) // 4]
        worthwhile = math.sqrt(remaining * usual * self._cores / _START_SECONDS)
        most = self._most or min(max(worthwhile, 2), MOST_WORKERS)
        has_been_refused = self._halved_at > -math.inf
        step = 1 / self._width if has_been_refused else self._most or 2
        self._width = max(self._width, min(self._width + step, most))

    def refused(self, began: float, now: float) -> None:
        """Halve the width, but only once for all the forks that were in flight together."""
        if began >= self._halved_at:
            self._width, self._halved_at = max(self._width / 2, 1), now

    def pause(self, now: float, attempts: int, retry_after: float | None) -> None:
        """Start nothing for as long as the provider asks, and twice as long at each attempt."""
        seconds = max(retry_after or 0, _FIRST_PAUSE * 2 ** (attempts - 1))
        self.paused_until = max(self.paused_until, now + min(seconds, _LONGEST_PAUSE))
