"""Fits an imported tool call to the agent's own function: its arguments, result and error."""

import builtins
import dataclasses
import inspect
import json
from contextlib import suppress
from typing import Any, get_type_hints

from runreel.producers.sdk.calls import Call
from runreel.replayer.rebuilding import Lacking, gist
from runreel.replayer.rebuilding.script import ToolAnswer
from runreel.schemas import values
from runreel.schemas.events import Error, Step
from runreel.schemas.providers.provider import as_json


def arguments(call: Call, recorded: Any) -> Any:
    """Give a call's arguments as a model would have written them, to compare with `recorded`.

    One that has its default counts only if it was recorded too.
    """
    given = values.plain(call.request) if call.request else {}
    if not isinstance(given, dict):
        return given
    for parameter in _parameters(call.function):
        name, default = parameter.name, parameter.default
        if parameter.kind is parameter.VAR_KEYWORD and isinstance(given.get(name), dict):
            given |= given.pop(name)
        elif name in given and not (isinstance(recorded, dict) and name in recorded):
            is_plain = isinstance(default, str | int | float | list | dict)
            if is_plain and given[name] == default:
                del given[name]
    return gist.comparable(given)


def step_for(answer: ToolAnswer, call: Call) -> Step:
    """Make the step that gives the agent a tool's result or error. Raises Lacking."""
    kept = answer.step.event if answer.step else Step(source="", seq=0, kind="tool", name=call.name)
    if kept.error and (raised := _exception(kept.error)):
        error = dataclasses.replace(kept.error, value=values.encode(raised).data)
        return dataclasses.replace(kept, error=error)
    wanted, result = _return_type(call.function), answer.step and answer.step.result
    is_kept = kept.response is not None and not kept.error
    if answer.told and not (is_kept and (wanted is not str or isinstance(result, str))):
        result = answer.told["content"]
    elif not is_kept:
        lack = f"its error only as text ({kept.error})" if kept.error else "no result"
        raise Lacking(f"of step {answer.number} (tool {answer.name}) the trace holds {lack}")
    try:
        result = result if kept.error else _typed(result, wanted)
    except Exception as error:  # the user's own class
        raise Lacking(
            f"the result of step {answer.number} (tool {answer.name}) is no {wanted.__name__}"
        ) from error
    return dataclasses.replace(kept, response=values.encode(result).data, error=None)


def _typed(result: Any, wanted: Any) -> Any:
    """Give a result the function's return type, since an import mostly holds it as text."""
    if wanted is str:
        return as_json(result)
    data = gist.data_in(result)
    if hasattr(wanted, "model_validate"):
        return wanted.model_validate_json(json.dumps(data))
    if isinstance(wanted, type) and dataclasses.is_dataclass(wanted):
        return wanted(**data)
    return result if wanted is Any and not isinstance(data, dict | list) else data


def _exception(error: Error) -> Exception | None:
    """Make an error again if it is one of Python's own, which its message is enough for."""
    kind = vars(builtins).get(error.type)
    if not (isinstance(kind, type) and issubclass(kind, Exception)):
        return None
    is_quoted = kind is KeyError and error.message[:1] == error.message[-1:] == "'"
    with suppress(TypeError):  # a few take more than a message
        return kind(error.message[1:-1] if is_quoted else error.message)
    return None


def _parameters(function: Any) -> list[inspect.Parameter]:
    with suppress(TypeError, ValueError):
        return list(inspect.signature(function).parameters.values())
    return []


def _return_type(function: Any) -> Any:
    with suppress(Exception):  # an annotation may name what is imported only for type checkers
        return get_type_hints(function).get("return", Any)
    written = getattr(function, "__annotations__", {}).get("return")
    return str if written in (str, "str") else Any
