"""Writes and reads the table `explanations`.

A row holds no step's answer, which would outlive the retention of steps. The answers are read from
the runs themselves.
"""

import datetime as dt
from collections.abc import Sequence
from dataclasses import asdict, replace

from runreel.replayer.causes import answers
from runreel.replayer.causes.explanations import Explanation, TriedStep
from runreel.replayer.causes.inquiry import ForkOutcome
from runreel.sinks.rows import Row
from runreel.stream.trajectories.readings import shortened
from runreel.warehouse.reader import Warehouse

_AS_THEY_ARE = (
    *("run_id", "explanation_id", "step", "finding", "likeliest_step", "stopped_by"),
    *("successful_fork_id", "forks", "borrowing_forks", "cut_off", "cost_usd", "seal"),
)


def store(
    warehouse: Warehouse,
    found: Explanation,
    forks: Sequence[ForkOutcome],
    agent: str | None,
    checked_by: str | None,
) -> None:
    """Commit a search as it now stands. Its latest row is the one that holds."""
    row = {name: getattr(found, name) for name in _AS_THEY_ARE} | {
        "explained_at": dt.datetime.now(dt.UTC),
        "agent": agent,
        "checked_by": shortened(checked_by),
        "reason": shortened(found.reason),
        "tried": [asdict(each) | {"call": shortened(each.call)} for each in found.tried],
        "undecided": [{"reason": shortened(r), "forks": n} for r, n in found.undecided.items()],
        "fork_runs": [_fork_run(fork) for fork in forks if fork.fork_run_id],
    }
    with warehouse.lake.explained():
        warehouse.writer.append("explanations", [row])


def latest(warehouse: Warehouse, run_id: str) -> Explanation | None:
    """Read the latest explanation of the run that has this whole id. None if it has none.

    An answer is None if retention or an erase has since deleted its step.
    """
    rows = warehouse.stored("explanations", [run_id]).get(run_id)
    if not rows:
        return None
    row = max(rows, key=lambda each: each["explained_at"])
    found = Explanation(
        **{name: row[name] for name in _AS_THEY_ARE},
        reason=row["reason"],
        tried=tuple(TriedStep(**each) for each in row["tried"]),
        undecided={each["reason"]: each["forks"] for each in row["undecided"]},
    )
    if found.step is None:
        return found
    known = warehouse.known([each for each in (run_id, found.successful_fork_id) if each])
    runs = {run.run_id: run for run in warehouse.trajectories(known)}
    run, fork = runs.get(run_id), runs.get(found.successful_fork_id or "")
    return replace(
        found,
        recorded_answer=answers.recorded(run, found.step) if run else None,
        successful_answer=answers.in_fork(run, found.step, fork) if run and fork else None,
    )


def _fork_run(fork: ForkOutcome) -> Row:
    return {
        "fork_run_id": fork.fork_run_id,
        "from_step": fork.from_step,
        "succeeded": fork.succeeded,
        "borrowed": [shortened(each) for each in fork.borrowed],
    }
