"""Lanes: names for a run's tasks and threads that are the same in every execution.

Theory of operation. A concurrent agent makes its calls in a different order each time, so "the
fifth call" identifies nothing. Within one task or thread the order is fixed, and so is the order in
which that task starts others. A lane is named by that second order: the run begins in lane `0`, the
first task that it starts is `0.1`, and that task's second is `0.1.2`. Thread ids, task names and
the pool thread that happens to take the work play no part.

Each step is stored with its lane. Replay matches a call by its content first, and uses the lane to
choose between equal calls: two tasks that both ask "what time is it?" each get their own answer.
Notes (see `capture/runtime/notes.py`) have no content, and are found by lane alone.

Two things would shift the numbers, and are kept out of the count. A library may start a task only
on its first use in a process, so each library counts its own spawns: `0.langgraph1`. A tool does
not run in replay, so what it starts is counted under its step: `0.step4.1`.

`capture/lanes/` carries the lane into each kind of thread, task and greenlet.
"""

import itertools
from collections.abc import Iterator
from typing import Any

from runreel.schemas.events import ROOT_LANE

_LONGEST_NAME = 200  # characters; tasks that start their own successors would grow it without end


class Lane:
    """One task or thread of a run. It names those that it starts, and counts its own calls."""

    def __init__(self, name: str = ROOT_LANE, prefix: str | None = None) -> None:
        self.name, self._prefix = name, prefix or name
        self.calls = 0
        self.is_shared = False
        """Several threads work in it, so the order of its steps means nothing."""
        self.latest: Lane | None = None
        """The lane that it spawned last, which tells a wrapper what the wrapped call started."""
        self.unseen: dict[str, Any] = {}
        """By lane, the futures that it spawned and whose results have not reached it yet."""
        self._spawned: dict[str, Iterator[int]] = {}

    def spawn(self, library: str) -> "Lane":
        """The lane of the next task or thread that `library` starts here; "" is the user's code."""
        if len(self._prefix) > _LONGEST_NAME:
            return self
        index = next(self._spawned.setdefault(library, itertools.count(1)))
        self.latest = Lane(f"{self._prefix}.{library}{index}")
        return self.latest

    def inside(self, seq: int) -> "Lane":
        """The same lane for the body of a tool, whose spawns are counted apart."""
        return Lane(self.name, f"{self._prefix}.step{seq}")
