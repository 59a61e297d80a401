"""The function that users call to compare two versions of an agent."""

from collections.abc import Sequence
from typing import Literal

from runreel.errors import RunreelError
from runreel.replayer.agents import Function
from runreel.replayer.cohorts.engines import Engine
from runreel.replayer.cohorts.stored_cohorts import Cohort
from runreel.replayer.forks.checks import PaidCheck
from runreel.replayer.forks.fork_plan import MAX_COST, ForkPlan
from runreel.replayer.forks.judge_check import plain_or_paid
from runreel.replayer.plans import Plan
from runreel.replayer.proofs import proving
from runreel.replayer.proofs.proof import Proof
from runreel.replayer.proofs.trials import GOOD_RUNS, TIMES
from runreel.warehouse.analysis import clusters
from runreel.warehouse.api import open_warehouse
from runreel.warehouse.judging.judges import Judge


def prove(
    where: str | None = None,
    agent: Function | str | None = None,
    *,
    baseline: Function | str,
    cluster: str | None = None,
    check: Function | Judge | PaidCheck | str | None = None,
    times: int = TIMES,
    good: int = GOOD_RUNS,
    max_cost: float = MAX_COST,
    limit: int | None = None,
    live_tools: Sequence[str] = (),
    max_calls: int | None = None,
    resume: bool | str = False,
    workers: int | None = None,
    timeout: float = proving.TIMEOUT_SECONDS,
    engine: Literal["local", "ray"] = "local",
    allow: Sequence[str] = (),
    isolate: bool = False,
) -> Proof:
    """Find out whether a new version fails less than the old one, beyond chance.

    Both are replayed exactly, and forked on the live model wherever either leaves the recording.
    It blocks until the end. The result is stored in the tables `proofs` and `proof_trials`.

    Args:
        where: A SQL condition on the `runs` table, for the runs that are to get better.
        agent: The new version, or its name as "module:function". By default it is the setting
            `agent` of the run's service.
        baseline: The old version, as a function, "module:function" or a git revision.
        cluster: The id of a cluster, in place of `where`.
        check: Says whether an output is good, as `check(output)` or `check(output, trajectory)`.
            It may be a `Judge`, whose yes means good. By default it is the setting `check`.
        times: How often each version is forked from each run.
        good: How many good runs of the same agents and versions to try too, to show regressions.
        max_cost: Dollars that both versions together may spend, before and after a resume.
        limit: The most runs to take of those that meet the condition.
        live_tools: Names or glob patterns of the tools and other calls that may really execute.
        max_calls: The most live calls in one fork, by default 100. Giving it also allows a model
            that has no price.
        resume: Go on with the last proof of the same runs, versions and options, or with the one
            that has this id.
        workers: How many forks run side by side, each in a sealed process. With 0 they run one
            after another in this process, as they do by default if any code is given as a
            function. Otherwise the default is as many as save time, up to 32.
        timeout: Seconds after which a fork in a worker is given up as undecided.
        engine: "local" for this machine, or "ray" for a running Ray cluster.
        allow: Hosts, paths or programs to let through the seal, or "all" for everything.
        isolate: Give each replay and fork a new worker.

    Returns:
        The verdict and its evidence. `passed` says whether the new version is proved better.

    Raises:
        RunreelError: No run is chosen, the code cannot be loaded, or the check itself raised.
    """
    if engine not in ("local", "ray"):
        raise RunreelError(f"the engine is 'local' or 'ray', not {engine!r}")
    if (where is None) == (cluster is None):
        raise RunreelError("give either a condition, such as 'failed', or a cluster")
    warehouse = open_warehouse()
    plain, paid_check = plain_or_paid(check, warehouse.settings, max_calls)
    has_functions = any(map(callable, (agent, plain, baseline)))
    stays = workers is None and has_functions and not isolate and engine == "local"
    request = proving.Request(
        Cohort(where if cluster is None else clusters.condition(cluster), (), limit, good),
        Plan(warehouse.settings, agent, plain, timeout, baseline=baseline).allowing(allow),
        ForkPlan(
            times=times,
            live_tools=[live_tools] if isinstance(live_tools, str) else live_tools,
            max_cost=max_cost,
            max_calls=max_calls,
        ),
        Engine(0 if stays else workers, engine == "ray", isolate=isolate),
        paid_check,
        "" if resume is True else resume or None,
    )
    return proving.prove(warehouse, request)
