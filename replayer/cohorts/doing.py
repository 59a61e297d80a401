"""Does a job in the process that has loaded the user's code."""

import json
from collections.abc import Callable
from contextlib import nullcontext

import xxhash

from runreel.producers.origins import code
from runreel.replayer import runner
from runreel.replayer.cohorts.jobs import Host, Job
from runreel.replayer.forks import forking
from runreel.replayer.forks.fork_budget import ForkBudget
from runreel.replayer.plans import Fetch, Plan
from runreel.replayer.results import Result
from runreel.replayer.sealing import kernel
from runreel.schemas import values


def do(
    job: Job,
    plan: Plan,
    fetch: Fetch,
    budget: ForkBudget | None,
    host: Host,
    on_stop: Callable[[Result], None] | None = None,
) -> Result:
    """Replay, fork or check one run in this thread. `on_stop` is as for `replay_run`."""
    if job.outcome is not None:
        return _check(job, job.outcome, plan, fetch)
    if job.fork and budget:
        return forking.fork_once(job.item, plan, job.fork, fetch, budget, host.keep, host.lend)
    return plan.replay(job.item, fetch, on_stop)


def code_hash(plan: Plan) -> str:
    """Hash the project's modules and prompt files that the plan's code has loaded so far."""
    found = (code.running(code.entry_of(function)) for function in plan.load())
    parts = [(dict(each.modules), dict(each.files)) for each in found if each]
    return xxhash.xxh3_64_hexdigest(json.dumps(parts, sort_keys=True).encode())


def _check(job: Job, outcome: bytes, plan: Plan, fetch: Fetch) -> Result:
    """Only the result's `accepted` counts. It is None if the output cannot be rebuilt here."""
    run, _ = plan.open(job.item, fetch)
    agent, check = plan.code_for(run)
    assert check
    partly: list[str] = []
    try:
        output, _ = values.decode(outcome, near=agent, on_use=partly.append)
        with kernel.in_force.opened() if kernel.in_force else nullcontext():
            accepted = runner.run_check(check, output, run)
    except (LookupError, TypeError, ValueError) as error:
        return runner.unreplayable(run, f"today's code cannot rebuild the output: {error}")
    return Result(run.run_id, "changed", accepted=None if partly else accepted)
