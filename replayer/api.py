"""`replay`, `replay_cohort` and `fork`."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from typing import Literal

from runreel import settings
from runreel.errors import RunreelError
from runreel.producers import process
from runreel.replayer.agents import Function
from runreel.replayer.cohort import Cohort, CohortReplay
from runreel.replayer.engines import Engine
from runreel.replayer.fork_plan import MAX_COST, ForkPlan
from runreel.replayer.plans import TIMEOUT_SECONDS, Plan
from runreel.replayer.results import Result
from runreel.replayer.runner import replay_run
from runreel.schemas import values
from runreel.schemas.trajectory import Trajectory
from runreel.warehouse.api import open_warehouse, reproduce


def replay(
    run_id: str | Trajectory, agent: Function | str | None = None, *, check: Function | None = None
) -> Result:
    """Call the agent with a run's recorded input, and answer its calls from the recording.

    No tool executes, the network is closed, and nothing is written. `check(output)` or
    `check(output, trajectory)` says whether a new output is good.
    """
    run = run_id if isinstance(run_id, Trajectory) else reproduce(run_id)
    configured = settings.load(**process.arguments())
    function, check = Plan(configured, agent, check).code_for(run)
    return replay_run(run, function, configured, reproduce, check)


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
) -> Iterator[Result]:
    """Replay every run that meets a SQL condition on `runs`, and store the verdicts.

    Results come as they are ready. An agent given as "module:function" runs in worker processes.
    One given as a function runs in this process, whose state it may need, unless `workers` is set.
    """
    if engine not in ("local", "ray"):
        raise RunreelError(f"the engine is 'local' or 'ray', not {engine!r}")
    warehouse = open_warehouse()
    plan = Plan(warehouse.settings, agent, check, timeout)
    if workers is None and engine == "local" and (callable(agent) or callable(check)):
        workers = 0
    chosen = Engine(workers, ray=engine == "ray")
    cohort = CohortReplay(warehouse, Cohort(where, limit=limit, good=good))
    with closing(cohort.results(plan, chosen, code_version)) as results:
        for result in results:
            if chosen.isolated and result.output:
                pair = values.decode(result.output, strict=False)
                output, raised = pair if isinstance(pair, list) else (None, None)
                raised = raised if isinstance(raised, BaseException) else None
                result = replace(result, output=output, exception=raised)
            yield result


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
) -> list[Result]:
    """All of `replay_each`, in the order of the runs' ids."""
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
) -> list[Result]:
    """Replay a run up to a step or its first divergence, then go on live. Each try is stored."""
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
    cohort = CohortReplay(warehouse, Cohort(run_ids=[whole_id]))
    return list(cohort.results(Plan(warehouse.settings, agent, check), Engine(fork=wanted)))
