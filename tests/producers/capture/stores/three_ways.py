"""Runs a program plain, recorded and replayed, and holds the three to the same outcomes."""

import asyncio
import inspect
import re

import runreel
from tests.kit.runs import record


def shown(value):
    """With its type and those of its parts, and no addresses."""
    kind = type(value).__qualname__
    if isinstance(value, BaseException):
        more = [getattr(value, name, None) for name in ("sqlite_errorname", "pgcode", "sqlstate")]
        constraint = getattr(getattr(value, "diag", value), "constraint_name", None)
        return [kind, re.sub(r"0x\w+", "", str(value)), *more, constraint]
    if isinstance(value, dict):
        return [kind, [[shown(key), shown(each)] for key, each in value.items()]]
    if isinstance(value, set):
        return [kind, sorted(map(repr, value))]
    if isinstance(value, memoryview):
        return [kind, value.format, repr(bytes(value))]
    if isinstance(value, list | tuple) or kind in ("Row", "Record", "Column"):
        names = list(value.keys()) if hasattr(value, "keys") else getattr(value, "_fields", None)
        return [kind, names and list(names), [shown(each) for each in value]]
    return [kind, repr(value)]


async def outcome(function):
    try:
        value = function()
        return shown(await value if inspect.isawaitable(value) else value)
    except Exception as error:
        return shown(error)


async def waited(value):
    """So that one program serves sync and async drivers."""
    return await value if inspect.isawaitable(value) else value


def differences(expected, found):
    return [f"{old}\n{new}" for old, new in zip(expected, found, strict=True) if old != new][:1]


def three_ways(program, seeds):
    """`program(seed)` is async, starts from a clean store, and gives a list of outcomes."""
    plains = [asyncio.run(program(seed)) for seed in seeds]
    runreel.init()
    agent, runs = runreel.agent(program), []
    for seed, plain in zip(seeds, plains, strict=True):
        run = record(lambda seed=seed: asyncio.run(agent(seed)))
        assert not (run.error or run.unreplayable or run.uncaptured), (
            seed,
            run.error,
            run.unreplayable,
            run.uncaptured,
        )
        assert not (found := differences(plain, run.output)), f"{seed} {found[0]}"
        result = runreel.replay(run, agent)
        assert not (result.divergence or result.error), (
            f"{seed} {result.divergence or result.error}"
        )
        assert not (found := differences(plain, result.output)), f"{seed} {found[0]}"
        assert (result.verdict, result.live_reads) == ("reproduced", ()), (seed, result.reason)
        runs.append(run)
    return runs
