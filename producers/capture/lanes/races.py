"""What the races of tasks and of threads share: naming the runners, and the recorded result.

Releasing answers in their recorded order is not enough to repeat a race: two can finish before the
waiter wakes, and a set's order follows memory addresses. So the result itself is imposed.
"""

from collections.abc import Iterable, Iterator
from typing import Any
from weakref import WeakKeyDictionary

from runreel.producers.ids import now_us
from runreel.producers.origins import callers
from runreel.producers.sdk.scope import Scope

SAME_DELAY = 0.003  # seconds; a delay that was computed from the time left is never quite equal
lanes: WeakKeyDictionary[Any, str] = WeakKeyDictionary()
"""The lane of each task and future that a run started."""


class Race:
    """One wait for some futures. `recorded` is its note, if the same ones were waited for."""

    def __init__(
        self, scope: Scope, what: str, futures: Iterable[Any], timeout: float | None
    ) -> None:
        self.futures = list(dict.fromkeys(futures))
        self._names = {future: _lane(future) or str(at) for at, future in enumerate(self.futures)}
        self._by_name = {name: future for future, name in self._names.items()}
        self._began_us = now_us()
        self.note: dict[str, Any] = {"of": sorted(self._by_name), "timeout": timeout, "done": []}
        self.recorded: dict[str, Any] | None = None
        owner, caller = callers.responsible()
        # A framework's own waits are over futures that it makes as timing dictates, so imposing
        # their results can deadlock it. It puts its results in order by itself.
        if owner or len(self._by_name) != len(self.futures):
            return
        scope = scope.live()
        if scope.recording:
            scope.recording.note(scope.lane, what, caller, self.note)
        elif scope.player and (recorded := scope.player.recall(scope, what, caller)):
            old, took = recorded["timeout"], recorded.get("took", 0)
            same = old == timeout or bool(old and timeout and abs(old - timeout) < SAME_DELAY)
            affected = recorded.get("timed_out") or (timeout is not None and timeout < took)
            if not same:
                scope.player.timeout_changed(old, timeout, matters=bool(affected))
            if recorded["of"] == self.note["of"] and (same or not affected):
                self.recorded = recorded

    def saw(
        self, done: Iterable[Any], pending: Iterable[Any] = (), timed_out: bool = False
    ) -> None:
        """Add to the note which futures have just finished, and which are still pending."""
        at = now_us()
        self.note["done"] += [[self._names[future], at] for future in done]
        self.note |= {"at": at, "took": (at - self._began_us) / 1e6, "timed_out": timed_out}
        self.note["pending"] = [self._names[future] for future in pending]

    def finishers(self) -> list[tuple[Any, int]]:
        """List each future that the recorded run saw finish, and when."""
        assert self.recorded
        return [(self._by_name[name], at) for name, at in self.recorded["done"]]

    def outcome(self) -> tuple[set[Any], set[Any]]:
        """Give the recorded sets of done and pending futures, which iterate as they did then."""
        assert self.recorded
        pending = [self._by_name[name] for name in self.recorded["pending"]]
        return _InOrder([future for future, _ in self.finishers()]), _InOrder(pending)


def wait_timed_out(
    done: set[Any], pending: set[Any], timeout: float | None, return_when: str
) -> bool:
    """Whether a `wait` with this result returned because of its timeout."""
    if timeout is None or not pending:
        return False
    return return_when == "ALL_COMPLETED" or not done or return_when == "FIRST_EXCEPTION"


def _lane(future: Any) -> str | None:
    try:
        return lanes.get(future)
    except TypeError:
        return None


class _InOrder(set[Any]):
    """A set that iterates as the recorded one did."""

    def __init__(self, items: Iterable[Any] = ()) -> None:
        self._rank = {item: rank for rank, item in enumerate(items)}
        super().__init__(self._rank)

    def __iter__(self) -> Iterator[Any]:
        return iter(
            sorted(super().__iter__(), key=lambda item: self._rank.get(item, len(self._rank)))
        )

    def pop(self) -> Any:
        for item in self:
            self.remove(item)
            return item
        return super().pop()
