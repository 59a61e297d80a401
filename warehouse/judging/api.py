"""The function that users call to have a model label runs."""

from runreel.producers.context import unrecorded
from runreel.warehouse.api import open_warehouse
from runreel.warehouse.judging.cohorts import JudgePlan, JudgeReport, judge_cohort
from runreel.warehouse.judging.judges import MAX_COST, WORKERS, Judge


def judge(
    question: str | Judge,
    where: str = "true",
    *,
    label: str,
    limit: int | None = None,
    max_cost: float = MAX_COST,
    max_calls: int | None = None,
    workers: int = WORKERS,
    dry_run: bool = False,
) -> JudgeReport:
    """Ask a model a yes-or-no question about each run of a cohort, and store the answers as labels.

    A person's label is never overwritten. A run that this model has answered this question for
    is not sent again.

    Args:
        question: The question, for the model of the setting `judge_model`; or a `Judge`.
        where: A SQL condition on the `runs` table. Forks are left out unless it mentions
            `forked_from`.
        label: The name of the label. With "success", a no makes the run a failed one.
        limit: The most runs to take of those that meet the condition.
        max_cost: Dollars that all the calls together may cost.
        max_calls: The most calls to make. Giving it also allows a model that has no price.
        workers: How many calls may be under way at once.
        dry_run: Ask and report, and store nothing.

    Returns:
        The answers, and their agreement with persons' labels. A run that is too long, a malformed
        reply and the cap are reported there, and not raised.

    Raises:
        RunreelError: The input is bad, or the server cannot be reached or refuses every call.
            The answers until then are stored.
    """
    asked = Judge(question) if isinstance(question, str) else question
    plan = JudgePlan(label, max_cost, max_calls, workers, dry_run)
    with unrecorded():
        return judge_cohort(open_warehouse(), where, limit, asked, plan)
