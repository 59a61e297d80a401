"""A run in ATIF, Harbor's Agent Trajectory Interchange Format. Pure."""

import datetime as dt
import math
from collections.abc import Mapping
from typing import Any

from runreel.schemas import values
from runreel.schemas.capture_kinds import is_background
from runreel.schemas.deltas import BrokenDelta
from runreel.schemas.events import Error, Usage
from runreel.schemas.providers.fast_json import parse
from runreel.schemas.providers.messages import declared_tools
from runreel.schemas.readings import ANY_TOOL, ChatMessage, ToolCall
from runreel.schemas.trajectory import RecordedStep, Trajectory
from runreel.stream.trajectories.readings import read_steps, total

VERSION = "ATIF-v1.7"
_EPOCH = dt.datetime(1970, 1, 1, tzinfo=dt.UTC)
Json = dict[str, Any]


def document(run: Trajectory, prices: Mapping[str, str]) -> Json:
    """The run as one ATIF trajectory. A request for embeddings shows only in its totals."""
    readings, turns = read_steps(run, prices), _Turns()
    for step, reading in zip(run.steps, readings, strict=True):
        if is_background(step.event):
            continue
        if step.kind == "model" and not reading.embedding:
            turns.model(step, None if reading.is_total else reading.usage)
        elif step.kind == "tool":
            turns.tool(step)
        elif step.kind == "value" and step.name in ("user", "observation"):
            turns.heard(step)
    started = run.started
    steps = turns.steps
    if not any(step["source"] == "user" for step in steps):
        place = next((at for at, s in enumerate(steps) if s["source"] != "system"), len(steps))
        given = values.text(started.input if started else None) or ""
        steps.insert(place, _turn("user", given, started.at_us if started else None))
    offered = {name: schema for each in readings for name, schema in (each.offered or {}).items()}
    agent = {
        "name": (started and (started.agent or started.service)) or "unknown",
        "version": (started and started.version) or "unknown",
        "model_name": next((each.model for each in readings if each.model), None),
        "tool_definitions": declared_tools(
            [
                {"name": name, "parameters": schema}
                for name, schema in offered.items()
                if name != ANY_TOOL
            ]
        ),
    }
    totals = {
        "total_prompt_tokens": total(readings, "input_tokens"),
        "total_completion_tokens": total(readings, "output_tokens"),
        "total_cached_tokens": total(readings, "cache_read_tokens"),
        "total_cost_usd": total(readings, "cost_usd"),
        "total_steps": len(steps),
    }
    ours = {
        "service": run.service,
        "status": run.status,
        "failed": run.failed,
        "flags": list(run.flags),
        "tags": dict(run.tags),
        "labels": run.labels,
        "output": values.text(run.ended.output if run.ended else None),
        "error": _error(run.error),
    }
    return {
        "schema_version": VERSION,
        "session_id": (started and started.parent_run_id) or run.run_id,
        "trajectory_id": run.run_id,
        "agent": _known(agent),
        "steps": [{"step_id": number, **_known(step)} for number, step in enumerate(steps, 1)],
        "final_metrics": _known(totals),
        "extra": {"runreel": _known(ours)},
    }


class _Turns:
    """ATIF keeps each tool's result inside the turn that asked for it."""

    def __init__(self) -> None:
        self.steps: list[Json] = []
        self._unanswered: list[tuple[Json, Json]] = []
        self._calls = 0

    def model(self, step: RecordedStep, usage: Usage | None) -> None:
        reading, at_us = step.reading, step.event.started_us
        opening = not any(each["source"] != "user" for each in self.steps)
        # An imported user's turn is a step before the prompt that shows the system's.
        place = 0
        for message in reading.added:
            if opening and message.role in ("system", "developer"):
                self.steps.insert(place, _turn("system", message.text, None))
                place += 1
            else:
                self._prompted(message, at_us)
        words = reading.output if reading.answer is None and not reading.error else reading.answer
        turn = self._agent(words or "", reading.tool_calls, at_us)
        failure = step.error
        if reading.error and not failure:
            failure = Error(type="Error", message=reading.error)
        turn |= {"model_name": reading.model, "metrics": usage and _metrics(usage)}
        turn["extra"] = _known({"finish_reason": reading.finish_reason, "error": _error(failure)})

    def tool(self, step: RecordedStep) -> None:
        event = step.event
        try:
            written = values.text(step.request) or "{}"
        except BrokenDelta:
            written = step.reading.input or ""
        named = [pair for pair in self._unanswered if pair[1]["function_name"] == step.name]
        same = [pair for pair in named if pair[1]["arguments"] == _arguments(written)]
        if not named:  # the agent's own code chose to call it
            turn = self._agent("", (ToolCall(step.name, written),), event.started_us)
            turn["llm_call_count"] = 0
            named = [(turn, turn["tool_calls"][0])]
        whole = step.reading.output if event.format == "values" else values.text(step.response)
        content = str(step.error) if whole is None and step.error else whole
        self._answer((same or named)[0], content, _error(step.error))

    def heard(self, step: RecordedStep) -> None:
        words = values.text(step.response) or ""
        if step.name == "observation" and self.steps:
            _observe(self.steps[-1], {"content": words})
        else:
            self.steps.append(_turn("user", words, step.event.started_us))

    def _prompted(self, message: ChatMessage, at_us: int | None) -> None:
        if message.role == "assistant":
            self._agent(message.text, message.tool_calls, None)["is_copied_context"] = True
        elif message.role != "tool":
            source = "system" if message.role in ("system", "developer") else "user"
            self.steps.append(_turn(source, message.text, at_us))
        elif self._unanswered:  # by a tool that was not recorded as one
            self._answer(self._unanswered[0], message.text, None)

    def _agent(self, words: str, calls: tuple[ToolCall, ...], at_us: int | None) -> Json:
        turn = _turn("agent", words, at_us)
        turn["tool_calls"] = [
            {
                "tool_call_id": f"call_{number}",
                "function_name": call.name,
                "arguments": _arguments(call.arguments),
            }
            for number, call in enumerate(calls, self._calls + 1)
        ]
        self._calls += len(calls)
        self._unanswered[:0] = [(turn, call) for call in turn["tool_calls"]]
        self.steps.append(turn)
        return turn

    def _answer(self, asked: tuple[Json, Json], content: str | None, error: Json | None) -> None:
        self._unanswered = [pair for pair in self._unanswered if pair[1] is not asked[1]]
        result = {"source_call_id": asked[1]["tool_call_id"], "content": content}
        _observe(asked[0], _known(result | {"extra": error and {"error": error}}))


def _observe(turn: Json, result: Json) -> None:
    turn.setdefault("observation", {"results": []})["results"].append(result)


def _turn(source: str, message: str, at_us: int | None) -> Json:
    at = None if at_us is None else (_EPOCH + dt.timedelta(microseconds=at_us)).isoformat()
    return {"timestamp": at, "source": source, "message": message}


def _arguments(written: str) -> Json:
    """ATIF demands an object, and a model may write anything."""
    arguments = parse(written.strip() or "{}")
    return _finite(arguments) if isinstance(arguments, dict) else {"input": written}


def _finite(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_finite(item) for item in value]
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value


def _metrics(usage: Usage) -> Json:
    extra = {
        "cache_creation_input_tokens": usage.cache_write_tokens,
        "reasoning_tokens": usage.reasoning_tokens,
    }
    counts = {
        "prompt_tokens": usage.input_tokens,
        "completion_tokens": usage.output_tokens,
        "cached_tokens": usage.cache_read_tokens,
        "cost_usd": usage.cost_usd,
    }
    return _known(counts | {"extra": _known(extra)})


def _error(error: Error | None) -> Json | None:
    return None if error is None else {"type": error.type, "message": error.message}


def _known(fields: Mapping[str, Any]) -> Json:
    return {name: value for name, value in fields.items() if value not in (None, {}, [])}
