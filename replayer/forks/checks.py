"""Checks that cost money and may give no answer, such as a model that judges a run.

A plain check is a function of the output, and runs in the worker right after the agent. A
`PaidCheck` runs in the command's own process instead, so no seal is around it and it can spend
from the same cap as the forks.
"""

from dataclasses import dataclass
from typing import Protocol, runtime_checkable

from runreel.replayer.forks.shared_cap import Cap
from runreel.schemas.trajectory import Trajectory


@dataclass(frozen=True)
class Answer:
    """What a paid check says of one run."""

    good: bool | None
    """None is no answer, which leaves the run undecided."""
    reason: str | None = None


@runtime_checkable
class PaidCheck(Protocol):
    """Says whether a run is good, at a price. Many threads may call it at once.

    Its `str` names it in stored results, and must differ if its answers would.
    """

    def answer(self, run: Trajectory, cap: Cap) -> Answer:
        """Judge a fork, or a recording with a replay's new output. Both are redacted.

        It may block. It must `reserve` before each paid call and `settle` after it, and give no
        answer if the cap refuses. A RunreelError ends the whole command.
        """
