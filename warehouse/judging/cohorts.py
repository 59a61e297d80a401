"""Asks a judge about each run of a cohort, side by side under one cap, and stores the answers."""

import math
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from dataclasses import dataclass, replace

from runreel.errors import RunreelError
from runreel.producers import ids
from runreel.producers.redaction import credentials
from runreel.producers.redaction.redactor import Redactor
from runreel.producers.sdk import api, process
from runreel.schemas.events import clean
from runreel.warehouse.judging import labels
from runreel.warehouse.judging.agreement import Agreement, agreement
from runreel.warehouse.judging.client import JudgeClient, Question
from runreel.warehouse.judging.judges import MAX_COST, WORKERS, Answer, Judge, Unanswered
from runreel.warehouse.reader import Warehouse, without_forks

_FAILURES_IN_A_ROW = 10


@dataclass(frozen=True)
class JudgePlan:
    """Which label a judge gives, and how much it may spend."""

    label: str
    max_cost: float = MAX_COST
    max_calls: int | None = None
    """Giving it also allows a model that has no price."""
    workers: int = WORKERS
    dry_run: bool = False

    def __post_init__(self) -> None:
        if not self.label or ".judge" in self.label:
            raise RunreelError("the label needs a name, without '.judge' in it")
        if not 0 <= self.max_cost < math.inf:
            raise RunreelError("--max-cost must be an amount in dollars")
        if self.workers < 1:
            raise RunreelError("--workers counts from 1")


@dataclass(frozen=True)
class JudgeReport:
    """What a judge said of a cohort.

    Attributes:
        model: The model that answered.
        answers: One for each run of the cohort, answered or not, in the order of the runs' ids.
        agreement: How the answers compare with persons' labels. None if no answered run has one.
        cost_usd: What all the calls cost. None if the cost of any is unknown.
        pending: Whether some labels wait in the spool, because Kafka has not taken them yet.
    """

    model: str
    answers: list[Answer]
    agreement: Agreement | None
    cost_usd: float | None
    pending: bool = False


def judge_cohort(
    warehouse: Warehouse,
    where: str,
    limit: int | None,
    judge: Judge,
    plan: JudgePlan,
    hear: Callable[[Answer, int], None] = lambda answer, total: None,
) -> JudgeReport:
    """Judge the runs that meet a condition, and block until all are answered or the cap is met.

    Each answer is stored as it comes, so an error or an interruption loses none that was paid for.
    `hear` gets each, with the size of the cohort. Raises RunreelError.
    """
    client = JudgeClient(judge, warehouse.settings)
    if not client.has_price and plan.max_calls is None:
        raise client.no_price
    run_ids = warehouse.cohort(without_forks(where), limit)
    answers: list[Answer] = []
    dropped = api.faults().dropped_events

    def keep(answer: Answer) -> None:
        if answer.answer is not None and not (answer.reused or plan.dry_run):
            given = client.model, judge.question, ids.now_us(), ids.new_source()
            process.prepare_for_end()
            for label in labels.events(plan.label, answer, *given):
                process.outbox().put(answer.run_id, label)
        answers.append(answer)
        hear(answer, len(run_ids))

    try:
        with _Calls(client, plan, keep) as calls:
            for prepared, person in _prepared(warehouse, run_ids, client, plan.label):
                if isinstance(prepared, Answer):
                    keep(replace(prepared, person=person))
                else:
                    calls.start(prepared, person)
    finally:
        is_delivered = api.flush()
    if (faults := api.faults()).dropped_events > dropped:
        raise RunreelError(f"some labels were not kept: {list(faults.causes)[-1]}")
    warehouse.catch_up()
    answers.sort(key=lambda answer: answer.run_id)
    costs = [answer.cost_usd for answer in answers if answer.cost_usd is not None]
    cost = math.fsum(costs) if len(costs) == len(answers) else None
    return JudgeReport(client.model, answers, agreement(answers), cost, not is_delivered)


def _prepared(
    warehouse: Warehouse, run_ids: Sequence[str], client: JudgeClient, label: str
) -> Iterator[tuple[Question | Answer, bool | None]]:
    """For each run, the question to ask or the result that needs no call, and a person's label."""
    redactor = Redactor(warehouse.settings, credentials.in_environment())
    as_stored = [clean(redactor.text(text)) for text in (client.model, client.judge.question)]
    for run in warehouse.trajectories(run_ids):
        try:
            prepared = labels.stored_answer(run, label, *as_stored) or client.question(run)
        except Unanswered as unanswered:
            prepared = unanswered.about(run.run_id)
        yield prepared, labels.persons_answer(run, label)


class _Calls:
    """Keeps some calls under way, and the cap. Only one thread may use it.

    A call counts at the most that it can cost until its real cost is known. Leaving the block waits
    for the calls under way, and hands over their answers even after an error.
    """

    def __init__(
        self, client: JudgeClient, plan: JudgePlan, keep: Callable[[Answer], None]
    ) -> None:
        self._client, self._plan, self._keep = client, plan, keep
        self._threads = ThreadPoolExecutor(plan.workers)
        self._open: dict[Future[Answer], tuple[float, bool | None]] = {}
        self._spent, self._made, self._failures = 0.0, 0, 0
        self._error: BaseException | None = None

    def __enter__(self) -> "_Calls":
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        while self._open:
            self._finish_some()
        self._threads.shutdown()
        if self._error and kind is None:
            raise self._error

    def start(self, question: Question, person: bool | None) -> None:
        """Begin the call once there is room, or report that the cap leaves none."""
        most, plan = question.most_usd or 0.0, self._plan
        while self._open and (len(self._open) >= plan.workers or not self._fits(most)):
            self._finish_some()
        if self._error:
            raise self._error
        if self._made == plan.max_calls:
            reason = f"the cap of {plan.max_calls:,} calls was reached"
        elif not self._fits(most):
            reason = f"its call could cost ${most:.4f}, and pass the cap of ${plan.max_cost:g}"
        else:
            self._made += 1
            self._open[self._threads.submit(self._client.ask, question)] = most, person
            return
        self._keep(Answer(question.run_id, None, reason, "cap", person=person))

    def _fits(self, most: float) -> bool:
        held = sum(dollars for dollars, _ in self._open.values())
        return self._spent + held + most <= self._plan.max_cost

    def _finish_some(self) -> None:
        for call in wait(self._open, return_when=FIRST_COMPLETED).done:
            most, person = self._open.pop(call)
            if error := call.exception():
                self._error = self._error or error
                continue
            answer = replace(call.result(), person=person)
            self._spent += most if answer.cost_usd is None else answer.cost_usd
            self._failures = self._failures + 1 if answer.problem == "no reply" else 0
            if self._failures == _FAILURES_IN_A_ROW:
                self._error = self._error or RunreelError(
                    f"the judge gave no reply {self._failures} times in a row: {answer.reason}"
                )
            self._keep(answer)
