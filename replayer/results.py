"""What a replay reports."""

from dataclasses import dataclass, field
from typing import Any, Literal

Verdict = Literal[
    "reproduced",
    "fixed",
    "cleared",
    "regressed",
    "changed",
    "diverged",
    "unreplayable",
    "hung",
    "crashed",
]


@dataclass(frozen=True)
class Divergence:
    """The first call that the recording could not answer."""

    step: int | None
    """The number of the recorded step that comes nearest."""
    call: str
    site: str | None
    """The file and line of the call in the user's code."""
    reason: str
    diff: tuple[str, ...] = ()
    """Lines starting with "-" were recorded, and those with "+" are what the code sent."""

    @property
    def where(self) -> str:
        place = f"step {self.step} ({self.call})" if self.step else self.call
        return f"{place}, {self.site}" if self.site else place

    def __str__(self) -> str:
        return "\n  ".join([f"at {self.where}: {self.reason}", *self.diff])


@dataclass(frozen=True)
class Result:
    run_id: str
    verdict: Verdict
    failed: bool = False
    """Whether the run, as replayed, is a failed one."""
    reason: str | None = None
    output: Any = None
    exception: BaseException | None = field(default=None, repr=False, compare=False)
    """What the agent raised, with its traceback."""
    error: str | None = None
    divergence: Divergence | None = None
    unused: tuple[int, ...] = ()
    """The numbers of recorded steps that the code did not ask for."""
    output_text: str | None = field(default=None, repr=False)
    duration_ms: float = field(default=0.0, repr=False, compare=False)
    was_failed: bool = field(default=False, repr=False)
    """Whether the run, as recorded, is a failed one."""
    cause: str | None = field(default=None, repr=False)
    """Why it has this verdict, without ids and numbers, so that like results are equal."""
    agent: str | None = field(default=None, repr=False, compare=False)
    code_version: str | None = field(default=None, repr=False, compare=False)
    fork_run_id: str | None = None
    """The stored run that went on live from this one."""
    cost_usd: float | None = field(default=None, repr=False)
    """What a fork's live calls cost."""

    @property
    def passed(self) -> bool:
        return passes(self.verdict, self.failed)


def passes(verdict: str, failed: bool) -> bool:
    """The code shows no failure, and no difference other than a failure's going away."""
    return verdict in ("reproduced", "fixed", "cleared") and not failed
