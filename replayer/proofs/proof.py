"""What a proof reports."""

from dataclasses import dataclass
from typing import Literal

ProofVerdict = Literal["better", "unproven", "worse", "regressed", "undecided", "incomplete"]


@dataclass(frozen=True)
class Comparison:
    """How often each version fails on some runs, each of which weighs the same.

    Attributes:
        runs: How many runs were compared.
        old_rate: The old version's failure rate, from 0 to 1, over the runs on which both versions
            have a decided outcome. None if there is no such run.
        new_rate: The same for the new version.
        gain: The old rate less the new one, so above 0 is better.
        low: The low end of the gain's 95% interval, with all that is undecided counted against
            the new version.
        high: Its high end, with all that is undecided counted for the new version.
    """

    runs: int
    old_rate: float | None
    new_rate: float | None
    gain: float | None
    low: float
    high: float


@dataclass(frozen=True)
class Regression:
    """A good run on which the new version does worse, or may.

    Attributes:
        run_id: The recorded run.
        evidence: "exact" if a replay shows it, "alone" if its own forks do, "together" if they do
            only with the other such runs', and "undecided" if undecided trials may hide it.
        old_failed: How many of the old version's deciding trials failed.
        new_failed: How many of the new version's did.
        undecided: How many trials of either version showed nothing.
        times: How many trials each version had.
    """

    run_id: str
    evidence: Literal["exact", "alone", "together", "undecided"]
    old_failed: int
    new_failed: int
    undecided: int
    times: int


@dataclass(frozen=True)
class Gap:
    """Trials or runs that showed nothing, for one reason.

    Attributes:
        version: "old" or "new". None for runs that were left out of both.
        reason: Why, for a person.
        count: How many there are.
    """

    version: str | None
    reason: str
    count: int


@dataclass(frozen=True)
class Proof:
    """The comparison of two versions of an agent, and all that it rests on.

    Attributes:
        verdict: What it shows. docs/proving.md explains each.
        cohort: Both versions on the chosen runs.
        good: Both versions on the good runs.
        regressions: The good runs that are shown to be worse, or that undecided trials leave open.
        undecided: The trials that showed nothing, the commonest reason first.
        left_out: The runs that could show nothing of either version, likewise.
        settled: How many runs exact replay settled, at no cost.
        forks: How many forks count.
        borrowing_forks: How many of those took an answer from another run.
        cut_off: How many more were cut off by a rate limit, the cap or an interruption.
        cost_usd: What all live calls and paid checks cost. None if that of any is unknown.
        charged_usd: What counted against the cap, with estimates for the unknown costs.
        proof_id: Its id in the tables `proofs` and `proof_trials`.
        stopped: Why an incomplete proof did not go on.
        caveats: What a reader must know besides, in sentences.
    """

    verdict: ProofVerdict
    cohort: Comparison
    good: Comparison
    regressions: tuple[Regression, ...]
    undecided: tuple[Gap, ...]
    left_out: tuple[Gap, ...]
    settled: int
    forks: int
    borrowing_forks: int
    cut_off: int
    cost_usd: float | None
    charged_usd: float
    proof_id: str = ""
    stopped: str | None = None
    caveats: tuple[str, ...] = ()

    @property
    def passed(self) -> bool:
        """Whether the new version is better beyond chance, with no regression shown."""
        return self.verdict == "better"
