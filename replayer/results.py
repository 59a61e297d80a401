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
    """The first call that the recording could not answer.

    Attributes:
        step: The number of the recorded step that comes nearest. None if no step does.
        call: The kind and name of what the code asked for, such as "tool find_order".
        site: The file and line of the call in the user's code, if known.
        reason: Why the recording has no answer.
        diff: Lines starting with "-" were recorded, and those with "+" are what the code sent.
        run_id: The recorded run in which it happened, and whose step `step` is. It is a nested
            agent's own run if the call was that agent's.
        in_place_of: The step of that run whose turn the call took. It is `step`, unless that
            has been used already or belongs to another lane. None if it was no step's turn.
        after: If it was none's, the last step that had been matched by then, or 0 for none.
    """

    step: int | None
    call: str
    site: str | None
    reason: str
    diff: tuple[str, ...] = ()
    run_id: str | None = field(default=None, repr=False, compare=False)
    in_place_of: int | None = field(default=None, repr=False, compare=False)
    after: int | None = field(default=None, repr=False, compare=False)

    @property
    def where(self) -> str:
        """The step, the call and the user's line, as far as they are known."""
        place = f"step {self.step} ({self.call})" if self.step else self.call
        return f"{place}, {self.site}" if self.site else place

    def __str__(self) -> str:
        return "\n  ".join([f"at {self.where}: {self.reason}", *self.diff])


@dataclass(frozen=True)
class Alignment:
    """What a replay did with the steps of one recorded run, by their numbers.

    A step is in none of these if no replay has to ask for it: one inside a tool, a read of a file
    or variable, a connection's set-up, or a call that the recorded run gave up.

    Attributes:
        run_id: The run that was replayed, or a nested agent's.
        matched: The steps that answered an equal call, in their turn.
        tolerated: Those that answered a request with tolerated edits.
        reordered: Those that were asked for after a later step of their lane.
        skipped: Those that the code went past without calling.
        unreached: Those that were yet to be called when the replay stopped.
        outcome: Whether the run ended as recorded. None if the replay stopped first, or the
            recording is an import, whose output cannot be compared.
        diff: How the outcome differs, in lines like a divergence's.
    """

    run_id: str
    matched: tuple[int, ...] = ()
    tolerated: tuple[int, ...] = ()
    reordered: tuple[int, ...] = ()
    skipped: tuple[int, ...] = ()
    unreached: tuple[int, ...] = ()
    outcome: Literal["same", "different"] | None = None
    diff: tuple[str, ...] = ()

    @property
    def is_exact(self) -> bool:
        """Whether every step was matched, and the run ended as recorded."""
        others = self.tolerated or self.reordered or self.skipped or self.unreached
        return self.outcome == "same" and not others


@dataclass(frozen=True)
class Refusal:
    """A live model call that the provider did not answer, through no fault of the request.

    Attributes:
        what: The status or the error, such as "HTTP 429".
        is_rate_limit: Whether the provider asked for fewer calls.
        retry_after: The seconds that it asked to wait, if it did.
    """

    what: str
    is_rate_limit: bool
    retry_after: float | None


@dataclass(frozen=True)
class LivePart:
    """What happened in a fork once it had left the recording.

    Attributes:
        from_step: The first step of the recorded run that the fork did not replay whole. It is
            one past the last if the fork replayed them all.
        resampled: Whether the model was asked in place of an answer that the recording has. It
            may then do better or worse by chance alone.
        refusal: The first model call that never got through. None if all did.
        events: The fork's redacted events, encoded, if its plan asked for them.
    """

    from_step: int
    resampled: bool
    refusal: Refusal | None
    events: tuple[bytes, ...] = field(default=(), repr=False)


@dataclass(frozen=True)
class Result:
    """The verdict on one replay or fork, and the evidence for it.

    Attributes:
        run_id: The recorded run.
        verdict: How the replay compares with the recording. docs/replay.md explains each.
        failed: Whether the run, as replayed, is a failed one.
        reason: The verdict's explanation, for a person. None if it needs none.
        output: What the agent returned, or the list of what it yielded.
        exception: What the agent raised. It has its traceback, unless it came from a worker.
        error: That exception as redacted text.
        divergence: The first call that the recording could not answer, if there was one.
        unused: The numbers of recorded steps that the code did not ask for.
        output_text: The output as redacted text.
        duration_ms: How long the replay took, in real time.
        was_failed: Whether the run, as recorded, is a failed one.
        cause: Why it has this verdict, without ids and numbers, so that like results are equal.
        agent: The code that replayed it, as module:function.
        code_version: The version of that code, if known.
        fork_run_id: The stored run that went on live from this one.
        cost_usd: What a fork's live calls cost. None for a plain replay, or if one has no price.
        seal: What kept the code from the world. None if it never ran.
        allowed: What was to be let through the seal.
        stopped: What the code tried, and the seal stopped.
        live_reads: What it read from today's world, or was let through to, other than code and
            prompts.
        changes: How the code differs from the recorded run's. None if the recording does not say.
        control: For `fixed` and `cleared`, what shows that a change made the difference.
        checked: Whether the check ran, which it does only on an output. None if there is no check.
        outdated: The files and variables that came from the recording, and are different today.
        borrowed: The calls that another run answered, with its id: an earlier run of the
            recorded process, or for a fork another run of the cohort.
        assumed: What had changed in requests that still got their recorded answers, and at which
            steps. Unless it is empty, the verdict says nothing of how a model takes those edits.
        rebuilt: Whether the answers were rebuilt from an imported run, so that it is not exact.
        accepted: What the check said. None if there is none, or it did not run.
        flags: The rules by which the run, as replayed, has failed.
        live: What a fork did once it was live. None if it never was, and for a plain replay.
        alignment: What became of each recorded step: first the run's own, then those of each
            nested agent in or below which anything was not as recorded. None if the code never
            ran or its process was lost, and for a fork that was stored as a run.
    """

    run_id: str
    verdict: Verdict
    failed: bool = False
    reason: str | None = None
    output: Any = None
    exception: BaseException | None = field(default=None, repr=False, compare=False)
    error: str | None = None
    divergence: Divergence | None = None
    unused: tuple[int, ...] = ()
    output_text: str | None = field(default=None, repr=False)
    duration_ms: float = field(default=0.0, repr=False, compare=False)
    was_failed: bool = field(default=False, repr=False)
    cause: str | None = field(default=None, repr=False)
    agent: str | None = field(default=None, repr=False, compare=False)
    code_version: str | None = field(default=None, repr=False, compare=False)
    fork_run_id: str | None = None
    cost_usd: float | None = field(default=None, repr=False)
    seal: Seal | None = field(default=None, repr=False, compare=False)
    allowed: tuple[str, ...] = field(default=(), repr=False)
    stopped: tuple[Crossing, ...] = field(default=(), repr=False)
    live_reads: tuple[Crossing, ...] = field(default=(), repr=False)
    changes: tuple[str, ...] | None = field(default=None, repr=False, compare=False)
    control: Control | None = field(default=None, repr=False, compare=False)
    checked: bool | None = field(default=None, repr=False, compare=False)
    outdated: tuple[Crossing, ...] = field(default=(), repr=False, compare=False)
    borrowed: tuple[str, ...] = field(default=(), repr=False, compare=False)
    assumed: tuple[str, ...] = ()
    rebuilt: bool = False
    accepted: bool | None = field(default=None, repr=False, compare=False)
    flags: tuple[str, ...] = field(default=(), repr=False, compare=False)
    live: LivePart | None = field(default=None, repr=False, compare=False)
    alignment: tuple[Alignment, ...] | None = field(default=None, repr=False, compare=False)

    def as_unreplayable(self, cause: str, reason: str) -> "Result":
        """Turn this into an `unreplayable` result, when the evidence cannot carry its verdict."""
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
        """Whether the run, as replayed, has not failed and is reproduced, fixed or cleared."""
        return passes(self.verdict, self.failed)


def passes(verdict: str, failed: bool, strict: bool = False) -> bool:
    """Whether a verdict shows no failure, and no difference other than a failure's going away.

    With `strict` the run must also have got to its end.
    """
    return not failed and (
        verdict in ("reproduced", "fixed") or (verdict == "cleared" and not strict)
    )
