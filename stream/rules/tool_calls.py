"""Rules that hold a model's tool calls against the tools that its request declared."""

import json
from functools import lru_cache
from typing import Any

import jsonschema_rs

from runreel.schemas.events import REDACTED
from runreel.schemas.messages import Flag
from runreel.schemas.providers.fast_json import parse
from runreel.schemas.readings import ANY_TOOL, ToolCall
from runreel.schemas.trajectory import Trajectory
from runreel.settings import RuleSettings
from runreel.stream.rules.evidence import broke_off, model_steps, of_last_reply
from runreel.stream.rules.models import is_cut_off


def unknown_tool(run: Trajectory, settings: RuleSettings) -> Flag | None:
    """The model called a tool that it was not offered."""
    found = [
        (step, f"the model called {call.name}, which it was not offered")
        for step in model_steps(run)
        for call in step.reading.tool_calls
        if step.reading.offered and step.reading.offered.keys().isdisjoint((call.name, ANY_TOOL))
    ]
    return of_last_reply("unknown_tool", run, found, broke_off(run))


def bad_arguments(run: Trajectory, settings: RuleSettings) -> Flag | None:
    """A call's arguments are not JSON, or break the tool's schema."""
    found = [
        (step, f"{call.name}: {fault}")
        for step in model_steps(run)
        if step.reading.finish_reason or step.event.ending == "finished"
        if not is_cut_off(step)
        for call in step.reading.tool_calls
        if (fault := _fault(call, (step.reading.offered or {}).get(call.name)))
    ]
    return of_last_reply("bad_arguments", run, found, broke_off(run))


def _fault(call: ToolCall, schema: Any) -> str | None:
    if REDACTED in call.arguments:  # what the model wrote is not known
        return None
    text = call.arguments.strip() or "{}"
    arguments = parse(text)
    if arguments is None and text != "null":
        # A tool with no schema may take free text.
        return "its arguments are not valid JSON" if schema or text.startswith("{") else None
    try:
        validator = _validator(json.dumps(schema)) if schema else None
        error = next(validator.iter_errors(arguments), None) if validator else None
    except (ValueError, RecursionError):
        return None
    if error is None:
        return None
    place = ".".join(map(str, error.instance_path))
    return f"{place}: {error.message}" if place else str(error.message)


@lru_cache(512)
def _validator(schema: str) -> Any:
    """A recorded schema may name neither an address to fetch nor a pattern that backtracks."""
    try:
        return jsonschema_rs.validator_for(
            json.loads(schema), offline=True, pattern_options=jsonschema_rs.RegexOptions()
        )
    except Exception:  # it has no one type for a schema that it cannot use
        return None
