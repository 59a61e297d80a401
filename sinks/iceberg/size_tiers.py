"""Chooses what to merge, so that each byte is rewritten a logarithmic number of times. Pure."""

from collections.abc import Callable, Iterable, Iterator
from itertools import accumulate, takewhile
from typing import TypeVar

T = TypeVar("T")
_LARGEST_GROUP = 500


def groups(
    items: Iterable[T], size: Callable[[T], int], target: int, fewest: int
) -> Iterator[list[T]]:
    """Disjoint groups of at most `target` in all, in which nothing outweighs the rest together.

    So whatever is merged at least doubles, or reaches half of `target` and is then left alone.
    """
    waiting = sorted((item for item in items if size(item) < target // 2), key=size)
    while True:
        totals = takewhile(
            lambda total: total <= target, accumulate(map(size, waiting[:_LARGEST_GROUP]))
        )
        counts = [
            count
            for count, total in enumerate(totals, 1)
            if total >= target // 2 or (count >= fewest and 2 * size(waiting[count - 1]) <= total)
        ]
        if not counts:
            return
        yield waiting[: counts[-1]]
        del waiting[: counts[-1]]
