"""Replays runs on a Ray cluster. Only ids go out: each actor reads its runs from the storage."""

import itertools
import logging
import os
from collections.abc import Generator, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import ray

from runreel.errors import RunreelError, first_line
from runreel.replayer.cohorts.engines import Engine, Pool
from runreel.replayer.plans import Plan
from runreel.replayer.results import Result
from runreel.sinks.iceberg.pinned import PinnedLake, Pins, pin
from runreel.warehouse.reader import Warehouse

_RUNS_A_TASK = 100


class Replayer:
    """A Ray actor whose pool of one isolates a run exactly as on a single machine."""

    def __init__(self, plan: Plan, pins: Pins, isolate: bool) -> None:
        self._warehouse = Warehouse(plan.settings, PinnedLake(plan.settings, pins))
        self._pool = Pool(plan, self._warehouse.fetch, Engine(1, isolate=isolate))

    def replay(self, run_ids: list[str]) -> list[Result] | RunreelError:
        """Replay these runs. A RunreelError is returned, for the driver to raise as it is."""
        try:
            return list(self._pool.replay(self._warehouse.packed(run_ids)))
        except RunreelError as error:
            return error


def replay(
    warehouse: Warehouse, run_ids: Iterable[str], plan: Plan, engine: Engine
) -> Generator[Result, None, None]:
    """Replay runs on a Ray cluster, yielding packed results as they finish.

    It joins the cluster that RAY_ADDRESS names, or the one on this machine. It never starts one.
    """
    plan = sendable(plan)
    settings = replace(plan.settings, warehouse=warehouse.lake.location)
    arguments = replace(plan, settings=settings), pin(warehouse.lake, ("runs", "steps"))
    with ExitStack() as cleanup:
        cleanup.enter_context(joined(settings.home))
        remote: Any = ray.remote(num_cpus=1, max_restarts=-1, max_task_retries=3)(Replayer)
        count = engine.workers or cores()
        started = [remote.remote(*arguments, engine.isolate) for _ in range(count)]
        for actor in started:
            cleanup.callback(ray.kill, actor)
        try:
            yield from _spread(started, iter(run_ids))
        except ray.exceptions.RayError as error:
            raise RunreelError(f"Ray failed: {error}") from error


def sendable(plan: Plan) -> Plan:
    """Copy a plan for Ray's nodes. Raises RunreelError if they could not carry it out."""
    if plan.revision:
        raise RunreelError("Ray's nodes have no git history, so give --baseline as module:function")
    return plan.portable()


@contextmanager
def joined(home: Path) -> Iterator[None]:
    """Be a client of the cluster during a block. A caller that is one already stays so."""
    with ExitStack() as cleanup:
        if not ray.is_initialized():
            _join(home)
            cleanup.callback(ray.shutdown)
        yield


def cores() -> int:
    """Count the CPUs of the cluster that has been joined."""
    return max(int(ray.cluster_resources().get("CPU", 1)), 1)


def _spread(actors: list[Any], remaining: Any) -> Generator[Result, None, None]:
    """Hand runs to actors and yield their results.

    An actor gets runs only once it has answered, so one that finds no room holds none up.
    """
    tasks = {actor.replay.remote([]): (actor, False) for actor in actors}
    waiting = list(itertools.islice(remaining, _RUNS_A_TASK))
    while waiting or any(busy for _, busy in tasks.values()):
        (done,), _ = ray.wait(list(tasks))
        actor, _ = tasks.pop(done)
        results = ray.get(done)
        if isinstance(results, RunreelError):
            raise results
        if waiting:
            tasks[actor.replay.remote(waiting)] = actor, True
            waiting = list(itertools.islice(remaining, _RUNS_A_TASK))
        yield from results


def _join(home: Path) -> None:
    here = Path.cwd()
    hidden = [".env", *([f"/{home.relative_to(here)}"] if here in home.parents else [])]
    # A Ray job has been given its code already.
    shipped = None if "RAY_JOB_CONFIG_JSON_ENV_VAR" in os.environ else str(here)
    try:
        ray.init(
            os.environ.get("RAY_ADDRESS", "auto"),
            runtime_env={"working_dir": shipped, "excludes": hidden} if shipped else None,
            log_to_driver=False,
            logging_level=logging.ERROR,
        )
    except (ConnectionError, ValueError, RuntimeError, ray.exceptions.RayError) as error:
        raise RunreelError(
            f"cannot join a Ray cluster ({first_line(error)}); set RAY_ADDRESS to its address"
        ) from error
