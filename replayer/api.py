"""`replay`, `replay_cohort` and `fork`."""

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
) -> Result:
    """Call the agent with a run's recorded input, and answer its calls from the recording.

    No tool executes and nothing is stored. It runs in the calling thread under the Python guard,
    or with `isolate` in a new process that the kernel seals.

    `check(output)` or `check(output, trajectory)` says whether a new output is good. `baseline` is
    the old code, as a function or a git revision, which must reproduce the run for it to be
    `fixed`. `changed` names a fix that lies outside the code. `allow` lets hosts, paths or
    programs through the seal, or with "all" everything.
    """
    run = run_id if isinstance(run_id, Trajectory) else reproduce(run_id)
    configured = settings.load(**process.arguments())
    plan = Plan(configured, agent, check, baseline=baseline, changed=changed).allowing(allow)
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
) -> Iterator[Result]:
    """Replay every run that meets a SQL condition on `runs`, and store the verdicts.

    Results come as they are ready. An agent given as "module:function" runs in sealed workers. One
    given as a function runs in this process, whose state it may need, unless `workers` is set.
    `isolate` gives each run a new worker. `baseline`, `changed` and `allow` are as for `replay`.
    """
    if engine not in ("local", "ray"):
        raise RunreelError(f"the engine is 'local' or 'ray', not {engine!r}")
    warehouse = open_warehouse()
    plan = Plan(warehouse.settings, agent, check, timeout, baseline=baseline, changed=changed)
    workers = workers if isolate or engine == "ray" else _workers_for(plan, workers)
    chosen = Engine(workers, ray=engine == "ray", isolate=isolate)
    cohort = CohortReplay(warehouse, Cohort(where, limit=limit, good=good))
    with closing(cohort.results(plan.allowing(allow), chosen, code_version)) as results:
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
        baseline=baseline,
        changed=changed,
        allow=allow,
        isolate=isolate,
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
    """Replay a run up to a step or its first divergence, then go on live. Each try is stored.

    The seal opens only to the model and to `live_tools`. Where the code runs is as for
    `replay_each`, and `baseline`, `changed` and `allow` are as for `replay`.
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
