"""Gives back a run's small reads: the clock, randomness, timers and the results of races. Pure.

A note is found by its lane, by how many calls that lane had made, and by the function that read
it. So one more read, or one fewer, disturbs only its nearest neighbours.
"""

import json
from collections import defaultdict, deque
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

from runreel.producers.capture.lanes.races import SAME_DELAY


@dataclass
class _Note:
    value: Any
    taken: bool = False


class Notes:
    """The notes of one recorded run, each to be taken once. Not thread-safe."""

    def __init__(self, data: bytes | None) -> None:
        written = json.loads(data) if data else {}
        self._unfinished = set(written.get("unfinished", ()))
        self._own: defaultdict[Hashable, deque[_Note]] = defaultdict(deque)
        self._any: defaultdict[Hashable, deque[_Note]] = defaultdict(deque)
        for lane, calls, what, caller, value in written.get("reads", ()):
            note = _Note(value)
            self._own[lane, calls, what, caller].append(note)
            self._any[lane, calls, what].append(note)

    def take(self, lane: str, calls: int, what: str, caller: str, near: float | None) -> Any:
        """Take the next note of a read, or None. `near` prefers a timer with about that delay.

        A new or renamed function borrows notes without taking them from their owners.
        """
        own = self._own.get((lane, calls, what, caller))
        notes = self._any.get((lane, calls, what)) if own is None else own
        while notes and notes[0].taken:
            notes.popleft()
        if not notes:
            return None
        note = notes[0]
        if near is not None:
            note = next(
                (n for n in notes if not n.taken and abs(n.value[0] - near) <= SAME_DELAY), note
            )
        del notes[next(at for at, each in enumerate(notes) if each is note)]
        note.taken = own is not None
        return note.value

    def left_unfinished(self, lane: str) -> bool:
        """Whether the run cancelled this lane or one that it came from, or left it running."""
        parts = lane.split(".")
        return any(".".join(parts[:end]) in self._unfinished for end in range(2, len(parts) + 1))
