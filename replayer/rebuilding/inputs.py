"""Works out an agent's arguments from an imported run, which has none of its own. Pure."""

import inspect
from typing import Any, NamedTuple

from runreel.replayer.agents import Function
from runreel.replayer.matching.tolerance import is_system
from runreel.replayer.rebuilding import Lacking
from runreel.replayer.rebuilding.script import Script, prompt_of
from runreel.schemas.providers.messages import content_text

_SYSTEM = ("system", "system_prompt", "system_message", "instructions", "policy")
_SPREAD = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)


class Input(NamedTuple):
    """An agent's arguments by name, and how many of the user's turns they hold."""

    arguments: dict[str, Any]
    turns: int


def for_agent(agent: Function, script: Script, traced: Any) -> Input:
    """Fill each parameter by its name, and one more with what the user said. Raises Lacking.

    `traced` is the input that the trace itself gives.
    """
    parameters = [
        each
        for each in inspect.signature(agent).parameters.values()
        if each.kind not in _SPREAD and each.name != "self"
    ]
    names, first = {each.name for each in parameters}, script.models[0]
    prompt = prompt_of(first)
    system = "\n\n".join(content_text(each.get("content")) for each in prompt if is_system(each))
    said = [each for each in prompt if not is_system(each)]
    known: dict[str, Any] = dict.fromkeys(_SYSTEM, system) if system else {}
    known["history"] = said[:-1]
    known |= traced if isinstance(traced, dict) else {}
    known["messages"] = prompt if names.isdisjoint(_SYSTEM) else said
    arguments = {name: known[name] for name in names if name in known}

    open_ones = [p for p in parameters if p.name not in arguments and p.default is p.empty]
    if open_ones and open_ones[0].name not in _SYSTEM and "messages" not in names:
        wants_whole = isinstance(traced, dict) and "dict" in str(open_ones[0].annotation).lower()
        asked = [each.get("content") for each in said if each.get("role") == "user"]
        is_own = wants_whole or (isinstance(traced, str) and "history" not in names)
        if is_own or asked:
            arguments[open_ones.pop(0).name] = traced if is_own else asked[-1]
    if open_ones:
        raise Lacking(
            f"the trace has no value for the agent's parameter {open_ones[0].name}; "
            "give it a default, or name a functools.partial"
        )
    opening = sum(turn.number <= first.number for turn in script.turns)
    if names & {"messages", "history"}:
        return Input(arguments, opening)
    return Input(arguments, min(opening, len(arguments.keys() - _SYSTEM), 1))
