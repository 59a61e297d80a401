"""What a sealed worker and its supervisor tell each other."""

from collections.abc import Mapping
from dataclasses import dataclass

from runreel.producers.crossings.acts import Act
from runreel.replayer.sealing.allowances import Allowances


@dataclass(frozen=True)
class SealRequest:
    """From a worker that is about to be sealed: what it may reach, and what it has open.

    The answer is why it cannot be sealed, or None.
    """

    allowances: Allowances
    temporary: str
    outside: Mapping[str, Act | None]
    """By the name of each socket and pipe that it has, what a write does; None if nothing."""
    probe: int
    """An address in its memory, to show that the supervisor may read there."""


@dataclass(frozen=True)
class Gate:
    """From the worker: for now let everything through, or no longer."""

    is_open: bool
    except_for: frozenset[int] = frozenset()
    """Threads that stay sealed."""


@dataclass(frozen=True)
class Question:
    """From the supervisor: may this go through?"""

    id: int
    thread: int
    act: Act
    program: str | None
    """The child process that tries it, if it is not the worker."""


@dataclass(frozen=True)
class Answer:
    """From the worker: whether a call may go through. What it admits once stays admitted."""

    id: int
    admitted: bool
