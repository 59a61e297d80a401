"""What a proof is to try, what each try showed, and the counts of those. Pure."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

Version = Literal["old", "new"]
VERSIONS: tuple[Version, Version] = ("old", "new")
Outcome = Literal["good", "failed", "undecided", "diverged", "left out", "cut off"]
"""Only an exact replay is `diverged` or `left out`. What is `cut off` has to be tried again."""
EXACT, FIRST, SECOND, LAST = range(4)
"""The rounds."""
TIMES, GOOD_RUNS = 3, 50
_LAST_TIMES = 10


@dataclass(frozen=True)
class Design:
    """The runs of a proof, and how often each version is forked from each."""

    cohort: Sequence[str]
    """The runs on which the new version is to do better."""
    good: Sequence[str]
    """The runs on which it must do no worse: the sample, and the cohort's own good ones."""
    times: int = TIMES

    @property
    def run_ids(self) -> list[str]:
        """Each run once, the cohort's first."""
        return list(dict.fromkeys((*self.cohort, *self.good)))

    def forks_in(self, round: int) -> int:
        """How often each version is forked from a run that takes part in this round."""
        return max(self.times, _LAST_TIMES) if round == LAST else self.times


class Task(NamedTuple):
    """One fork of a run by one version, or in the exact round its replay by both."""

    run_id: str
    round: int = EXACT
    version: Version = "new"
    number: int = 1
    from_step: int | None = None


@dataclass(frozen=True)
class Trial:
    """What one replay or fork of one version showed. docs/tables.md describes the fields."""

    run_id: str
    round: int
    version: Version
    number: int
    outcome: Outcome
    from_step: int | None = None
    reason: str | None = None
    fork_run_id: str | None = None
    cost_usd: float | None = 0.0
    charged_usd: float = 0.0
    borrowed: Sequence[str] = ()
    seal: str | None = None
    code_hash: str | None = None
    duration_ms: float = 0.0


class Counts(NamedTuple):
    """How one version did on one run. A trial that has not been made is undecided."""

    good: int
    failed: int
    undecided: int

    @property
    def rate(self) -> float | None:
        """The share of the decided trials that failed. None if none was decided."""
        decided = self.good + self.failed
        return self.failed / decided if decided else None


class Pair(NamedTuple):
    """Both versions' counts on one run, in one round. They have equally many trials."""

    old: Counts
    new: Counts

    @property
    def size(self) -> int:
        """How many trials each version has."""
        return sum(self.new)

    def at_worst(self) -> tuple[int, int]:
        """The old and the new failures, if every undecided trial went against the new version."""
        return self.old.failed, self.new.failed + self.new.undecided

    def at_best(self) -> tuple[int, int]:
        """The old and the new failures, if every undecided trial went the new version's way."""
        return self.old.failed + self.old.undecided, self.new.failed


class Tally:
    """Looks up a proof's trials by run and round, leaving out those that were cut off."""

    def __init__(self, design: Design, trials: Iterable[Trial]) -> None:
        self.design = design
        self._trials = defaultdict[tuple[str, int, Version], dict[int, Trial]](dict)
        for trial in trials:
            if trial.outcome != "cut off":
                self._trials[trial.run_id, trial.round, trial.version].setdefault(
                    trial.number, trial
                )

    def has(self, task: Task) -> bool:
        """Whether a task is done."""
        versions = VERSIONS if task.round == EXACT else (task.version,)
        return all(task.number in self._trials[task.run_id, task.round, v] for v in versions)

    def left_out(self, run_id: str) -> str | None:
        """Say why a run can show nothing of either version. None if it can."""
        return next((t.reason for t in self.of(run_id, EXACT) if t.outcome == "left out"), None)

    def fork_step(self, run_id: str) -> int | None:
        """The first step at which either version left the recording. None if it needs no forks."""
        return min((t.from_step for t in self.of(run_id, EXACT) if t.from_step), default=None)

    def first_round(self, run_id: str) -> int:
        """The round that stands for a run in the failure rates."""
        return FIRST if self.fork_step(run_id) else EXACT

    def of(self, run_id: str, round: int) -> list[Trial]:
        """Both versions' trials of a run in one round."""
        return [t for version in VERSIONS for t in self._trials[run_id, round, version].values()]

    def pair(self, run_id: str, round: int) -> Pair:
        """Count both versions' outcomes on a run in one round."""
        size = 1 if round == EXACT else self.design.forks_in(round)

        def counts(version: Version) -> Counts:
            seen = Counter(t.outcome for t in self._trials[run_id, round, version].values())
            return Counts(seen["good"], seen["failed"], size - seen["good"] - seen["failed"])

        return Pair(counts("old"), counts("new"))
