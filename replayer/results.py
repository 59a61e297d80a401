"""What a replay reports."""

from dataclasses import dataclass, field, replace
from typing import Any, Literal

from runreel.schemas.crossings import Crossing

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
Seal = Literal["kernel", "python", "off"]
Control = Literal["code changed", "declared", "baseline", "uncontrolled"]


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
    seal: Seal | None = field(default=None, repr=False, compare=False)
    """What kept the code from the world. None if it never ran."""
    allowed: tuple[str, ...] = field(default=(), repr=False)
    """What was to be let through the seal."""
    stopped: tuple[Crossing, ...] = field(default=(), repr=False)
    """What the code tried, and the seal stopped."""
    live_reads: tuple[Crossing, ...] = field(default=(), repr=False)
    """What it read from today's world, or was let through to, other than code and prompts."""
    changes: tuple[str, ...] | None = field(default=None, repr=False, compare=False)
    """How the code differs from the recorded run's. None if the recording does not say."""
    control: Control | None = field(default=None, repr=False, compare=False)
    """For `fixed` and `cleared`: what shows that a change made the difference."""
    checked: bool | None = field(default=None, repr=False, compare=False)
    """Whether the check ran, which it does only on an output. None if there is no check."""

    def doubted(self, cause: str, reason: str) -> "Result":
        """The same result as `unreplayable`, for one whose verdict the evidence cannot carry."""
        return replace(
            self,
            verdict="unreplayable",
            failed=self.was_failed,
            reason=reason,
            cause=cause,
            divergence=None,
        )

    @property
    def passed(self) -> bool:
        return passes(self.verdict, self.failed)


def passes(verdict: str, failed: bool, strict: bool = False) -> bool:
    """The code shows no failure, and no difference other than a failure's going away.

    With `strict` the run must also have got to its end.
    """
    return not failed and (
        verdict in ("reproduced", "fixed") or (verdict == "cleared" and not strict)
    )
