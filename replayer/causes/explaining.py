"""Explains one stored run from start to end: replays it, searches with forks, and stores it all."""

import datetime as dt
from collections.abc import Callable
from contextlib import closing
from dataclasses import replace

from runreel.errors import RunreelError
from runreel.producers import ids
from runreel.replayer import verdicts
from runreel.replayer.causes.explanations import Explanation
from runreel.replayer.causes.forking import Forks
from runreel.replayer.causes.inquiry import MAX_FORKS, Inquiry
from runreel.replayer.forks.fork_plan import ForkPlan
from runreel.replayer.plans import Plan
from runreel.replayer.reports.rows import as_row
from runreel.replayer.results import Result
from runreel.schemas.trajectory import Trajectory
from runreel.sinks.rows import Row
from runreel.warehouse.reader import Warehouse


def explain(
    warehouse: Warehouse,
    run: Trajectory,
    plan: Plan,
    wanted: ForkPlan,
    max_forks: int = MAX_FORKS,
    workers: int | None = None,
    on_fork: Callable[[int], None] = lambda done: None,
) -> Explanation:
    """Find where a run's failure was settled. `on_fork` hears how many forks have ended.

    The forks' rows are stored in `replays` even if the search is interrupted. The row of the exact
    replay, which holds the finding, is stored with them only if it is not.

    Raises RunreelError, before any call is paid for, if nothing can tell a good fork from a bad one.
    """
    if max_forks < 1:
        raise RunreelError("--max-forks counts from 1")
    replay_id, inquiry = ids.new_run_id(), Inquiry(run, wanted, max_forks)
    rows: list[Row] = []
    try:
        with closing(Forks(warehouse, run.run_id, plan, wanted, workers)) as forks:
            exact = forks.replay()
            if exact.verdict == "reproduced":
                _require_a_visible_failure(run, exact, plan)
                while steps := inquiry.next_steps():
                    for result, fork in forks.round(steps):
                        inquiry.add(fork)
                        own = {"from_step": fork.from_step, "succeeded": fork.succeeded}
                        rows.append(_row(result, replay_id) | own)
                        on_fork(len(rows))
        found = inquiry.explanation() if exact.verdict == "reproduced" else _not_reproduced(exact)
        rows.append(_row(exact, replay_id) | {"finding": found.finding, "fault_step": found.step})
    finally:
        if rows:
            with warehouse.lake.explained():
                warehouse.writer.append("replays", rows)
    return replace(found, replay_id=replay_id)


def _require_a_visible_failure(run: Trajectory, exact: Result, plan: Plan) -> None:
    """A fork has no label, so a rule of this process or the check must see what is wrong."""
    unknown = verdicts.beyond_local_rules(run, plan.settings)
    if (run.labelled_bad or unknown) and exact.checked is None:
        what = "its label" if run.labelled_bad else f"a rule that is not set here ({unknown[0]})"
        raise RunreelError(
            f"run {run.run_id} failed by {what}, so only a check can say whether a fork "
            "succeeds: give --check module:function"
        )
    if exact.accepted is not False and not set(exact.flags) - set(unknown):
        check = "the check accepts its output" if exact.accepted else "no --check was given"
        raise RunreelError(
            f"there is no failure to look for in run {run.run_id}: no rule here flags it, "
            f"and {check}"
        )


def _not_reproduced(exact: Result) -> Explanation:
    detail = exact.divergence or exact.reason or "it no longer fails"
    reason = (
        "No fork was made, since this code does not reproduce the run. Give --agent the version "
        f"that recorded it.\nIts replay is {exact.verdict}: {detail}"
    )
    return Explanation(exact.run_id, None, "not reproduced", reason)


def _row(result: Result, replay_id: str) -> Row:
    return as_row(result) | {
        "replay_id": replay_id,
        "cohort": f"why {result.run_id}",
        "agent": result.agent,
        "code_version": result.code_version,
        "replayed_at": dt.datetime.now(dt.UTC),
    }
