"""Explains one stored run from start to end: replays it, searches with forks, and stores it."""

import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import replace

from runreel.errors import RunreelError
from runreel.producers import ids
from runreel.replayer import verdicts
from runreel.replayer.causes import stored_explanations
from runreel.replayer.causes.explanations import Explanation
from runreel.replayer.causes.forking import Forks, Request
from runreel.replayer.causes.inquiry import Inquiry
from runreel.replayer.proofs.proving import check_name
from runreel.replayer.results import Result
from runreel.warehouse.reader import Warehouse

_SECONDS_A_COMMIT = 10


def explain(
    warehouse: Warehouse, request: Request, on_progress: Callable[[int], None] = lambda done: None
) -> Explanation:
    """Find where a run's failure was settled. `on_progress` hears how many forks have ended.

    Once a fork has been made, the finding is durable when it returns, and also when it raises, as
    at Ctrl-C. Raises RunreelError, before any fork, if nothing can tell a good one from a bad one.
    """
    if request.max_forks < 1:
        raise RunreelError("--max-forks counts from 1")
    inquiry = Inquiry(request.run, request.forks, request.max_forks)
    forks = Forks(warehouse, request, inquiry.add, lambda: on_progress(len(inquiry.counted)))
    explanation_id, exact = ids.new_run_id(), None

    def store() -> Explanation:
        assert exact
        found = replace(inquiry.explanation(), explanation_id=explanation_id, seal=exact.seal)
        checked_by = check_name(request.plan, request.paid_check)
        stored_explanations.store(warehouse, found, inquiry.forks, exact.agent, checked_by)
        return found

    try:
        with closing(forks):
            exact = forks.replay()
            if exact.verdict != "reproduced":
                return _not_reproduced(exact)
            _require_a_visible_failure(request, exact, forks, inquiry)
            due = time.monotonic() + _SECONDS_A_COMMIT
            while steps := inquiry.next_steps():
                if time.monotonic() > due:  # so that an erase finds the forks if this is killed
                    store()
                    due = time.monotonic() + _SECONDS_A_COMMIT
                if stopped := forks.round(steps):
                    inquiry.stop("max_cost" if "--max-cost" in stopped else "rate_limit")
    except BaseException:
        if inquiry.forks:
            store()
        raise
    return store()


def _require_a_visible_failure(
    request: Request, exact: Result, forks: Forks, inquiry: Inquiry
) -> None:
    """A fork has no label, so a rule of this process or the check must see what is wrong."""
    run, accepted = request.run, exact.accepted
    unknown = verdicts.beyond_local_rules(run, request.plan.settings)
    if (run.labelled_bad or unknown) and exact.checked is None and not request.paid_check:
        what = "its label" if run.labelled_bad else f"a rule that is not set here ({unknown[0]})"
        raise RunreelError(
            f"run {run.run_id} failed by {what}, so only a check can say whether a fork "
            "succeeds: give --check module:function, or --judge QUESTION"
        )
    if set(exact.flags) - set(unknown):
        return
    said = "the check accepts its output" if accepted else "no --check or --judge was given"
    if request.paid_check:
        answer, account = forks.judge_recording(request.paid_check)
        inquiry.charge(account.charged if account.is_exact else None)
        if account.was_refused:
            inquiry.stop("max_cost")
            return
        if answer.good is None:
            raise RunreelError(f"the judge gave no answer on run {run.run_id}: {answer.reason}")
        accepted, said = answer.good, f"the judge accepts it: {answer.reason}"
    if accepted is not False:
        raise RunreelError(
            f"there is no failure to look for in run {run.run_id}: no rule here flags it, "
            f"and {said}"
        )


def _not_reproduced(exact: Result) -> Explanation:
    detail = exact.divergence or exact.reason or "it no longer fails"
    advice = (
        "" if exact.verdict == "unreplayable" else " Give --agent the version that recorded it."
    )
    reason = (
        f"No fork was made, since this code does not reproduce the run.{advice}\n"
        f"Its replay is {exact.verdict}: {detail}"
    )
    return Explanation(exact.run_id, None, "not reproduced", reason, seal=exact.seal)
