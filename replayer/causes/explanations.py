"""What `runreel why` reports."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

Finding = Literal["model", "world", "code or world", "unsure", "not reproduced"]
Limit = Literal["max_cost", "max_forks", "undecided", "rate_limit", "interruption"]


@dataclass(frozen=True)
class TriedStep:
    """How the forks from one step ended.

    Attributes:
        step: The step's number, as `runreel show` prints it.
        call: Its kind and name, such as "tool find_order".
        succeeded: The forks that ended with no failure, and passed the check if there is one.
        failed: The forks that failed, in the recorded way or another.
        undecided: The forks that stopped before they had an outcome.
        success_rate: The share that succeeded, of those with an outcome. None if none had one.
    """

    step: int
    call: str
    succeeded: int
    failed: int
    undecided: int
    success_rate: float | None


@dataclass(frozen=True)
class Explanation:
    """Where a run's failure was settled, and the forks that show it.

    Attributes:
        run_id: The recorded run.
        step: The number of the step at fault. None if no step was shown to be.
        finding: "model" if the model's answer at `step` settled the failure, and "world" if a
            tool's answer or a provider's error there did. "code or world" if no fork succeeds.
            "unsure" if the forks do not say. "not reproduced" if the code no longer fails as it
            was recorded, so that no fork was made.
        reason: The finding in words, with what to try next.
        likeliest_step: When it is unsure, its best guess. None if no fork has succeeded.
        stopped_by: When it is unsure, what ended the search: "max_cost", "max_forks",
            "rate_limit", "undecided" if too few forks got to an outcome, or, in a stored one,
            "interruption".
        tried: Each step that forks were made from, in order.
        recorded_answer: What `step` answered in the recording, as redacted text.
        successful_answer: What it answered in a fork that succeeded.
        successful_fork_id: The stored run of that fork.
        forks: How many forks count.
        cost_usd: What all live calls and paid checks cost. None if that of any is unknown.
        borrowing_forks: How many forks took an answer from another run.
        undecided: For each cause that stopped forks, how many it stopped.
        cut_off: How many more were cut off by a rate limit, the cap or an interruption.
        explanation_id: Its id in the table `explanations`. None if it was not stored.
        seal: The seal that was in force around the code.
    """

    run_id: str
    step: int | None
    finding: Finding
    reason: str
    likeliest_step: int | None = None
    stopped_by: Limit | None = None
    tried: tuple[TriedStep, ...] = ()
    recorded_answer: str | None = None
    successful_answer: str | None = None
    successful_fork_id: str | None = None
    forks: int = 0
    cost_usd: float | None = 0.0
    borrowing_forks: int = 0
    undecided: Mapping[str, int] = field(default_factory=dict)
    cut_off: int = 0
    explanation_id: str | None = None
    seal: str | None = None
