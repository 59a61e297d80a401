"""What the user asks of a judge, and what comes back. Pure."""

from dataclasses import dataclass
from typing import Literal

from runreel.errors import RunreelError

MAX_CHARS, MAX_TOKENS = 100_000, 2_000
MAX_COST, WORKERS = 1.0, 8
Problem = Literal["too long", "not whole", "malformed", "no reply", "cap"]


@dataclass(frozen=True)
class Judge:
    """A yes-or-no question about a run, and the OpenAI-compatible model that answers it.

    Attributes:
        question: Where the answer is a `success` label or a check, yes must mean a good run.
        model: The model's name. By default it is the setting `judge_model`.
        url: The API's base address, such as "http://127.0.0.1:8080/v1". By default it is the
            setting `judge_url`, or else OpenAI's.
        max_chars: A run whose text is longer than this is not judged. It is never cut.
        max_tokens: The most that the model may write for one run, its reasoning included.
    """

    question: str
    model: str | None = None
    url: str | None = None
    max_chars: int = MAX_CHARS
    max_tokens: int = MAX_TOKENS

    def __post_init__(self) -> None:
        if not self.question.strip():
            raise RunreelError("a judge needs a question that can be answered with yes or no")
        if min(self.max_chars, self.max_tokens) < 1:
            raise RunreelError("a judge's limits of characters and tokens must be above 0")


@dataclass(frozen=True)
class Answer:
    """What a judge said of one run, or why it said nothing.

    Attributes:
        run_id: The run that it is about.
        answer: True for yes and False for no. None if there is a `problem`.
        reason: The judge's own reason, or else the problem in words.
        problem: The run is "too long" for the judge, or "not whole"; the reply is "malformed";
            the server gave "no reply"; or the "cap" left no room for the call.
        cost_usd: What the call cost: 0 if none was made, and None if that is unknown.
        person: The run's label of the same name, if anyone but a judge gave it true or false.
        reused: It was stored by an earlier command with the same question and model.
    """

    run_id: str
    answer: bool | None
    reason: str
    problem: Problem | None = None
    cost_usd: float | None = 0.0
    person: bool | None = None
    reused: bool = False


class Unanswered(Exception):
    """A run gets no answer, and others still may. The message says why."""

    def __init__(self, problem: Problem, reason: str) -> None:
        super().__init__(reason)
        self.problem = problem

    def about(self, run_id: str, cost_usd: float | None = 0.0) -> Answer:
        """The same news, as the result for that run."""
        return Answer(run_id, None, str(self), self.problem, cost_usd)
