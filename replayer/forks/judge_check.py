"""Makes a judge the check of a proof, or of a search for the step at fault."""

import threading
from collections.abc import Callable
from typing import Any

from runreel.errors import RunreelError
from runreel.producers.redaction import credentials
from runreel.producers.redaction.redactor import Redactor
from runreel.replayer.forks.checks import Answer, PaidCheck
from runreel.replayer.forks.shared_cap import Cap
from runreel.schemas.trajectory import Trajectory
from runreel.settings import Settings
from runreel.warehouse.judging.client import JudgeClient
from runreel.warehouse.judging.judges import Judge, Unanswered

_FAILURES_IN_A_ROW = 10
PlainCheck = Callable[..., Any] | str | None


class JudgeCheck:
    """Takes a judge's yes for a good run, and stores no label. Thread-safe.

    Raises RunreelError if no model is named, or if it has no price and nothing else limits it.
    """

    def __init__(self, judge: Judge, settings: Settings, may_lack_a_price: bool) -> None:
        self._client = JudgeClient(judge, settings)
        if not (self._client.has_price or may_lack_a_price):
            raise self._client.no_price
        self._redactor = Redactor(settings, credentials.in_environment())
        self._failures, self._lock = 0, threading.Lock()

    def __str__(self) -> str:
        with self._lock:
            question = self._redactor.text(self._client.judge.question)
        return f"the judge {self._client.model}: {question}"

    def answer(self, run: Trajectory, cap: Cap) -> Answer:
        """Ask the judge, if the cap has room for the most that its call can cost.

        Raises RunreelError if its server cannot be used, so that no more forks are paid for.
        """
        try:
            question = self._client.question(run)
        except Unanswered as unanswered:
            return Answer(None, f"the judge was not asked: {unanswered}")
        most = question.most_usd or 0.0
        if not cap.reserve(most):
            return Answer(None, "the cap left no room for the judge")
        cost: float | None = None
        try:
            said = self._client.ask(question)
            cost = said.cost_usd
        except RunreelError:  # it was not reached, or it refused
            cost = 0.0
            raise
        finally:
            cap.settle(most, cost)
        with self._lock:
            reason = self._redactor.text(said.reason)
            self._failures = self._failures + 1 if said.problem == "no reply" else 0
            if self._failures >= _FAILURES_IN_A_ROW:
                raise RunreelError(
                    f"the judge gave no reply {self._failures} times in a row: {reason}"
                )
        return Answer(
            said.answer, f"the judge gave no answer: {reason}" if said.problem else reason
        )


def plain_or_paid(
    check: PlainCheck | Judge | PaidCheck, settings: Settings, max_calls: int | None
) -> tuple[PlainCheck, PaidCheck | None]:
    """Sort a user's check into one that runs beside the agent, or one that is paid for."""
    if isinstance(check, Judge):
        return None, JudgeCheck(check, settings, may_lack_a_price=max_calls is not None)
    return (None, check) if isinstance(check, PaidCheck) else (check, None)
