"""Works out how to call an agent with a recorded input, and makes the object of a method."""

import inspect
from collections.abc import Callable, Mapping
from functools import partial
from types import MethodType
from typing import Any

from runreel.references import Method
from runreel.schemas.values import classes

Function = Callable[..., Any]


class Mismatch(Exception):
    """The agent cannot take the recorded input."""


def bound(agent: Function, given: Mapping[str, Any]) -> Function:
    """Give a method that lacks its object a new one. Any other agent comes back as it is.

    `given` are the recorded arguments of the constructor. Raises Mismatch if they will not do.
    """
    if isinstance(agent, Method):
        owner, agent = agent.owner, agent.func
    elif not (owner := _owner_of(agent)):  # type: ignore[assignment]
        return agent
    if next(iter(inspect.signature(agent).parameters), None) != "self":
        return agent
    try:
        taken = inspect.signature(owner).parameters
        return MethodType(agent, owner(**{n: v for n, v in given.items() if n in taken}))
    except Exception as error:
        raise Mismatch(
            f"a {owner.__name__} cannot be made from the recording ({type(error).__name__}: "
            f"{error}); make one in your module, and name it as module:instance.method"
        ) from error


def object_of(agent: Function) -> object | None:
    """Find the object of a bound method, also inside a partial. None for any other agent."""
    while isinstance(agent, partial):
        agent = agent.func
    thing = agent.__self__ if inspect.ismethod(agent) else None
    return None if isinstance(thing, type) else thing


def _owner_of(agent: Function) -> type | None:
    owner, _, name = getattr(agent, "__qualname__", "").rpartition(".")
    if not inspect.isfunction(agent) or not owner or owner.endswith("<locals>"):
        return None
    try:
        return classes.find(owner, agent.__module__, lambda kind: vars(kind).get(name) is agent)
    except classes.UnknownClass:
        return None


def arguments(
    agent: Function, recorded: Any, block: bool
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """Turn a recorded input into the agent's arguments, or raise Mismatch.

    They go by name, or else by position, so that a parameter can be renamed.

    The input of a `with` block may also be passed whole, or not at all.
    """
    signature = inspect.signature(agent)
    attempts = [_by_name(signature, recorded)] if isinstance(recorded, dict) else []
    if block:
        attempts += [((recorded,), {})] * (recorded is not None) + [((), {}), ((None,), {})]
    elif isinstance(recorded, dict):
        attempts.append((tuple(recorded.values()), {}))
    for args, kwargs in attempts:
        try:
            signature.bind(*args, **kwargs)
        except TypeError:
            continue
        return args, kwargs
    names = ", ".join(map(str, recorded)) if isinstance(recorded, dict) else "one value"
    raise Mismatch(
        f"the agent takes ({', '.join(signature.parameters)}), but the input is ({names})"
    )


def _by_name(
    signature: inspect.Signature, recorded: dict[str, Any]
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    named, args = dict(recorded), []
    kinds = {each.kind: each.name for each in signature.parameters.values()}
    spread = kinds.get(inspect.Parameter.VAR_POSITIONAL) in named
    for name, parameter in signature.parameters.items():
        if name not in named:
            continue
        if parameter.kind is parameter.VAR_POSITIONAL:
            args += named.pop(name)
        elif parameter.kind is parameter.VAR_KEYWORD:
            named |= named.pop(name)
        elif parameter.kind is parameter.POSITIONAL_ONLY or (
            spread and parameter.kind is parameter.POSITIONAL_OR_KEYWORD
        ):
            args.append(named.pop(name))
    return tuple(args), named
