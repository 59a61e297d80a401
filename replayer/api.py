"""The functions that users call to replay one run, replay a cohort, or fork a run."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from typing import Literal

from runreel import settings
from runreel.errors import RunreelError
from runreel.producers.sdk import process
from runreel.replayer.agents import Function
from runreel.replayer.cohorts.engines import Engine, Pool
from runreel.replayer.cohorts.stored_cohorts import Cohort, CohortReplay
from runreel.replayer.forks.fork_plan import MAX_COST, ForkPlan
from runreel.replayer.plans import TIMEOUT_SECONDS, Plan
from runreel.replayer.results import Result
from runreel.schemas import values
from runreel.schemas.trajectory import Trajectory
from runreel.warehouse.api import open_warehouse, reproduce
from runreel.warehouse.packed import Packed


def replay(
    run_id: str | Trajectory,
    agent: Function | str | None = None,
    *,
    check: Function | None = None,
    baseline: Function | str | None = None,
    changed: str | None = None,
    allow: Sequence[str] = (),
    isolate: bool = False,
    tolerate: str | Sequence[str] = (),
) -> Result:
    """Call the agent with a run's recorded input, and answer its calls from the recording.

    No tool executes and nothing is stored. It runs in the calling thread, under the Python guard.

    Args:
        run_id: The id of a stored run, or a trajectory.
        agent: The function to call, or its name as "module:function". By default it is the
            setting `agent` of the run's service.
        check: Says whether a new output is good, as `check(output)` or
            `check(output, trajectory)`. By default it is the setting `check`.
        baseline: The old code, as a function, "module:function" or a git revision. It must
            reproduce a run for that run to be `fixed`.
        changed: Names a fix that lies outside the code, such as a setting.
        allow: Hosts, paths or programs to let through the seal, or "all" for everything.
        isolate: Run in a new process, which the kernel seals.
        tolerate: Parts of a model's request that may have changed: "system", "tools" or
            "parameters". The recorded answer is kept, and `Result.assumed` says so.

    Returns:
        The verdict. A divergence or an error of the agent is reported there, and not raised.

    Raises:
        RunreelError: The run or the code cannot be found, or the check itself raised.
    """
    run = run_id if isinstance(run_id, Trajectory) else reproduce(run_id)
    configured = settings.load(**process.arguments())
    plan = Plan(configured, agent, check, baseline=baseline, changed=changed)
    plan = plan.allowing(allow).tolerating(tolerate)
    if not isolate:
        plan.code_for(run)  # a misspelt agent is an error, even if the run cannot be replayed
    engine = Engine(int(isolate))
    with closing(Pool(plan, lambda nested: Packed.of(reproduce(nested)), engine)) as pool:
        (result,) = pool.replay([run])
    return _unpacked(result, engine)


def replay_each(
    where: str,
    agent: Function | str | None = None,
    *,
    check: Function | str | None = None,
    limit: int | None = None,
    code_version: str | None = None,
    good: int = 0,
    workers: int | None = None,
    timeout: float = TIMEOUT_SECONDS,
    engine: Literal["local", "ray"] = "local",
    baseline: Function | str | None = None,
    changed: str | None = None,
    allow: Sequence[str] = (),
    isolate: bool = False,
    tolerate: str | Sequence[str] = (),
) -> Iterator[Result]:
    """Replay every run that meets a condition, yielding results as they are ready.

    Verdicts are stored in the `replays` table, even if the caller stops early.

    Args:
        where: A SQL condition on the `runs` table.
        agent: The function to call, or its name as "module:function". By default it is the
            setting `agent` of the run's service.
        check: Says whether a new output is good, as `check(output)` or
            `check(output, trajectory)`. By default it is the setting `check`.
        limit: The most runs to take of those that meet the condition.
        code_version: The version to store with the verdicts, in place of the agent's own.
        good: How many good runs of the same agents and versions to replay beside them.
        workers: How many sealed processes to use, where 0 means this process. By default there
            is one for each core, or none if any code is given as a function, which may need
            this process's state.
        timeout: Seconds after which a run in a worker is `hung`.
        engine: "local" for this machine, or "ray" for a running Ray cluster.
        baseline: The old code, as a function, "module:function" or a git revision. It must
            reproduce a run for that run to be `fixed`.
        changed: Names a fix that lies outside the code, such as a setting.
        allow: Hosts, paths or programs to let through the seal, or "all" for everything.
        isolate: Give each run a new worker.
        tolerate: Parts of a model's request that may have changed: "system", "tools" or
            "parameters". The recorded answer is kept, and `Result.assumed` says so.
    """
    if engine not in ("local", "ray"):
        raise RunreelError(f"the engine is 'local' or 'ray', not {engine!r}")
    warehouse = open_warehouse()
    plan = Plan(warehouse.settings, agent, check, timeout, baseline=baseline, changed=changed)
    workers = workers if isolate or engine == "ray" else _workers_for(plan, workers)
    chosen = Engine(workers, ray=engine == "ray", isolate=isolate)
    cohort = CohortReplay(warehouse, Cohort(where, limit=limit, good=good))
    plan = plan.allowing(allow).tolerating(tolerate)
    with closing(cohort.results(plan, chosen, code_version)) as results:
        yield from (_unpacked(result, chosen) for result in results)


def replay_cohort(
    where: str,
    agent: Function | str | None = None,
    *,
    check: Function | str | None = None,
    limit: int | None = None,
    code_version: str | None = None,
    good: int = 0,
    workers: int | None = None,
    timeout: float = TIMEOUT_SECONDS,
    engine: Literal["local", "ray"] = "local",
    baseline: Function | str | None = None,
    changed: str | None = None,
    allow: Sequence[str] = (),
    isolate: bool = False,
    tolerate: str | Sequence[str] = (),
) -> list[Result]:
    """Replay every run that meets a condition, and store the verdicts in the `replays` table.

    Args:
        where: A SQL condition on the `runs` table.
        agent: The function to call, or its name as "module:function". By default it is the
            setting `agent` of the run's service.
        check: Says whether a new output is good, as `check(output)` or
            `check(output, trajectory)`. By default it is the setting `check`.
        limit: The most runs to take of those that meet the condition.
        code_version: The version to store with the verdicts, in place of the agent's own.
        good: How many good runs of the same agents and versions to replay beside them.
        workers: How many sealed processes to use, where 0 means this process. By default there
            is one for each core, or none if any code is given as a function, which may need
            this process's state.
        timeout: Seconds after which a run in a worker is `hung`.
        engine: "local" for this machine, or "ray" for a running Ray cluster.
        baseline: The old code, as a function, "module:function" or a git revision. It must
            reproduce a run for that run to be `fixed`.
        changed: Names a fix that lies outside the code, such as a setting.
        allow: Hosts, paths or programs to let through the seal, or "all" for everything.
        isolate: Give each run a new worker.
        tolerate: Parts of a model's request that may have changed: "system", "tools" or
            "parameters". The recorded answer is kept, and `Result.assumed` says so.

    Returns:
        One result for each run, in the order of the runs' ids.
    """
    results = replay_each(
        where,
        agent,
        check=check,
        limit=limit,
        code_version=code_version,
        good=good,
        workers=workers,
        timeout=timeout,
        engine=engine,
        baseline=baseline,
        changed=changed,
        allow=allow,
        isolate=isolate,
        tolerate=tolerate,
    )
    return sorted(results, key=lambda result: result.run_id)


def fork(
    run_id: str,
    agent: Function | str | None = None,
    *,
    check: Function | str | None = None,
    from_step: int | None = None,
    times: int = 1,
    model: str | None = None,
    results: Mapping[int, object] | None = None,
    live_tools: Sequence[str] = (),
    max_cost: float = MAX_COST,
    max_calls: int | None = None,
    baseline: Function | str | None = None,
    changed: str | None = None,
    allow: Sequence[str] = (),
    workers: int | None = None,
) -> list[Result]:
    """Replay a run up to a step or its first divergence, then go on live.

    The seal opens only to the model and to `live_tools`. Each try that goes on is stored as a run.

    Args:
        run_id: The id of a stored run.
        agent: The function to call, or its name as "module:function". By default it is the
            setting `agent` of the run's service.
        check: Says whether a new output is good, as `check(output)` or
            `check(output, trajectory)`. By default it is the setting `check`.
        from_step: The number of the first step to make live. By default the fork goes live at
            its first divergence.
        times: How many tries to make, one after another.
        model: Another model of the same provider, for the live calls. Without `from_step` or
            `results`, the fork goes live at the first model call.
        results: By step number, what a tool is to answer in place of what it did.
        live_tools: Names or glob patterns of the tools and other calls that may really execute.
        max_cost: Dollars that all tries together may spend. A call that is estimated to pass
            it is not made.
        max_calls: The most live calls in one try, by default 100. Giving it also allows a model
            that has no price.
        baseline: The old code, as a function, "module:function" or a git revision. It must
            reproduce a run for that run to be `fixed`.
        changed: Names a fix that lies outside the code, such as a setting.
        allow: Hosts, paths or programs to let through the seal, or "all" for everything.
        workers: With 0 the fork runs in this process, as it does by default if any code is given
            as a function. Otherwise it runs in one sealed process.

    Returns:
        One result for each try. They end early at a try that stored no run.
    """
    whole_id, warehouse = reproduce(run_id).run_id, open_warehouse()
    wanted = ForkPlan(
        from_step=from_step,
        times=times,
        model=model,
        results={
            number: values.encode(value).data.decode() for number, value in (results or {}).items()
        },
        live_tools=[live_tools] if isinstance(live_tools, str) else live_tools,
        max_cost=max_cost,
        max_calls=max_calls,
    )
    plan = Plan(warehouse.settings, agent, check, math.inf, baseline=baseline, changed=changed)
    engine = Engine(_workers_for(plan, workers), fork=wanted)
    cohort = CohortReplay(warehouse, Cohort(run_ids=[whole_id]))
    return [_unpacked(result, engine) for result in cohort.results(plan.allowing(allow), engine)]


def _workers_for(plan: Plan, asked: int | None) -> int | None:
    has_functions = any(map(callable, (plan.agent, plan.check, plan.baseline)))
    return 0 if asked is None and has_functions else asked


def _unpacked(result: Result, engine: Engine) -> Result:
    """With the output and the exception that a worker sent encoded."""
    if not (engine.uses_workers and result.output):
        return result
    pair = values.decode(result.output, strict=False)
    output, raised = pair if isinstance(pair, list) else (None, None)
    raised = raised if isinstance(raised, BaseException) else None
    return replace(result, output=output, exception=raised)
