"""Works out how to call an agent with a recorded input."""

import inspect
from collections.abc import Callable
from typing import Any

Function = Callable[..., Any]


class Mismatch(Exception):
    """The agent cannot take the recorded input."""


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
