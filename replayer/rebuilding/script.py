"""Reads an imported run into the answers that it can give, or says what it lacks. Pure."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from runreel.replayer.matching.tolerance import is_system
from runreel.replayer.rebuilding import Lacking, gist
from runreel.schemas.capture_kinds import CAPTURED
from runreel.schemas.deltas import BrokenDelta
from runreel.schemas.events import Event, Label, Step
from runreel.schemas.providers.fast_json import parse
from runreel.schemas.providers.messages import Message
from runreel.schemas.providers.provider import UNREADABLE, Json, pick
from runreel.schemas.trajectory import RecordedStep, Trajectory
from runreel.stream import derive
from runreel.stream.spans import messages as span_messages
from runreel.stream.spans.steps import SpanStep

_CAPTURED = "frameworks,streams"
"""An import holds no stores, files or state, so those are left to the seal."""


@dataclass(eq=False)
class ToolAnswer:
    """One call of a tool, as its own step or the conversation shows it."""

    name: str
    arguments: Any
    step: RecordedStep | None
    """None if only the conversation shows it."""
    number: int
    """Its step's, or else that of the model call which was told the result."""
    told: Message | None = None
    """The message in which the model got the result."""


@dataclass(frozen=True)
class UserTurn:
    """What the user said before the step with this number, or as that step."""

    number: int
    content: Any


@dataclass(frozen=True)
class Script:
    """An imported run, arranged for replay."""

    run: Trajectory
    """With the same numbers for its steps, but no input or output."""
    models: Sequence[RecordedStep]
    """The calls that were answered. There is at least one."""
    failed_models: Sequence[RecordedStep]
    tools: Sequence[ToolAnswer]
    turns: Sequence[UserTurn]

    def step(self, number: int) -> RecordedStep:
        """Give the step with this number."""
        return self.run.steps[number - 1]

    def tools_around(self, number: int) -> set[int]:
        """Give the numbers of the tool steps that a step ran inside."""
        found: set[int] = set()
        while (above := self.step(number).event.parent_seq) and above not in found:
            found.add(number := above)
        return found


def obstacle(run: Trajectory) -> str | None:
    """Say why no code could replay a run, exactly or rebuilt. None if some could."""
    if not run.imported:
        return run.unreplayable
    try:
        read(run)
    except Lacking as error:
        return str(error)
    return None


def read(imported: Trajectory) -> Script:
    """Arrange an imported run for replay, or raise Lacking."""
    if not (imported.complete and imported.ended):
        raise Lacking(imported.gap or "the trace has not ended")
    run = _playable(imported)
    tools = [
        ToolAnswer(step.name, gist.comparable(step.arguments), step, step.number)
        for step in run.steps
        if step.kind == "tool"
    ]
    spoken = [step for step in run.steps if (step.kind, step.name) == ("value", "user")]
    turns = [UserTurn(step.number, step.result) for step in spoken]
    calls = [step for step in run.steps if step.kind == "model" and not step.reading.embedding]
    models = []
    for step in (step for step in calls if not step.error):
        is_own = step.event.parent_seq is None
        try:
            prompt = _whole_prompt(step, imported.steps[step.number - 1])
        except Lacking:
            if is_own:
                raise
            continue  # the tool around it can be answered whole
        models.append(step)
        _add_what_was_told(tools, prompt, step.number)
        if is_own and not spoken and prompt[-1].get("role") == "user":
            turns.append(UserTurn(step.number, prompt[-1].get("content")))
    if not models:
        raise Lacking("the trace holds no model call that was answered")
    failed = [step for step in calls if step.error]
    return Script(run, models, failed, sorted(tools, key=lambda each: each.number), turns)


def prompt_of(step: RecordedStep) -> list[Message]:
    """Give the messages that a model step was sent."""
    return list(pick(parse(step.request), "messages") or ())


def reply_of(step: RecordedStep) -> Message:
    """Give what a model step answered. It is empty if that was not kept."""
    reply = parse(step.response)
    return gist.in_chat_format([reply])[-1] if reply else {}


def _playable(imported: Trajectory) -> Trajectory:
    """Give the run the shape of a recorded one: one source, and only tools as parents."""
    assert imported.started and imported.ended
    steps = [step.event for step in imported.steps]
    if not any(step.delta for step in steps):  # a transcript has that shape already
        steps = list(_renumbered(imported.steps))
    started = replace(
        imported.started,
        source=steps[0].source if steps else "",
        seq=0,
        input=None,
        inexact=None,
        attributes={CAPTURED: _CAPTURED},
    )
    # What a trace calls its output is the framework's or the importer's idea, not the function's.
    ended = replace(
        imported.ended,
        source=started.source,
        seq=max((step.seq for step in steps), default=0) + 1,
        output=None,
        inexact=None,
        step_counts={},
    )
    labels = [event for event in imported.events if isinstance(event, Label)]
    events: list[Event] = [started, *steps, ended, *labels]
    return derive.trajectory(imported.run_id, events, imported.flags.values(), imported.score)


def _renumbered(steps: Sequence[RecordedStep]) -> Iterator[Step]:
    by_source = {step.event.source: step for step in steps}
    running: list[RecordedStep] = []
    for step in steps:
        event = step.event
        running = [t for t in running if (t.event.ended_us or 0) > (event.started_us or 0)]
        # Some tracers hang an agent that a tool runs beside that tool, so only the times show it.
        meanwhile = (
            tool
            for tool in reversed(running)
            if tool.event.parent_source != event.parent_source
            and (event.ended_us or math.inf) <= (tool.event.ended_us or 0)
        )
        tool = _tool_above(step, by_source) or next(meanwhile, None)
        running += [step] * (step.kind == "tool")
        yield replace(
            step.call if isinstance(step, SpanStep) else event,
            source="rebuilt",
            seq=step.number,
            parent_source=None,
            parent_seq=tool.number if tool else None,
        )


def _tool_above(step: RecordedStep, by_source: Mapping[str, RecordedStep]) -> RecordedStep | None:
    seen = {step.number}
    while (above := by_source.get(step.event.parent_source or "")) and above.number not in seen:
        if above.kind == "tool":
            return above
        seen.add((step := above).number)
    return None


def _whole_prompt(step: RecordedStep, stored: RecordedStep) -> list[Message]:
    """Give a model step's prompt, or raise Lacking if any of it or of the reply was not kept."""
    try:
        prompt = prompt_of(step)
        lack = _lack(stored, prompt, reply_of(step))
    except (BrokenDelta, *UNREADABLE) as error:
        raise Lacking(f"the messages of step {step.number} cannot be read: {error}") from error
    if lack:
        raise Lacking(f"the trace lacks {lack} of step {step.number} (model {step.name})")
    return prompt


def _lack(stored: RecordedStep, prompt: Sequence[Message], reply: Message) -> str | None:
    said = [each for each in prompt if not is_system(each)]
    if not any(each.get("content") or each.get("tool_calls") for each in prompt):
        return "the prompt"
    span = stored if isinstance(stored, SpanStep) else None
    has_gaps = span and span_messages.lacks_messages(span.attributes)
    if has_gaps or (said and said[0].get("role") == "tool"):
        return "some messages in the prompt"
    calls = [call["function"] for call in reply.get("tool_calls", ())]
    is_silent = reply.get("content") is None and not (calls or stored.reading.finish_reason)
    if is_silent or stored.response is None:
        return "the reply"
    if span and any("arguments" not in call for call in calls):
        return "the arguments of a tool call in the reply"
    return None


def _add_what_was_told(tools: list[ToolAnswer], prompt: Sequence[Message], number: int) -> None:
    """Join the results that a prompt adds to their tools' steps. One with no step is added."""
    for call, told in _latest_results(prompt):
        name, arguments = call["function"]["name"], gist.arguments_of(call)
        free = [t for t in tools if t.name == name and t.told is None and t.number < number]
        answer = next((each for each in free if each.arguments == arguments), None)
        if answer := answer or next(iter(free), None):
            answer.told = told
            answer.arguments = arguments if answer.arguments is None else answer.arguments
        elif not any(each.told == told and each.arguments == arguments for each in tools):
            tools.append(ToolAnswer(name, arguments, None, number, told))


def _latest_results(prompt: Sequence[Message]) -> Iterator[tuple[Json, Message]]:
    """Yield each call of a prompt's last reply that has a result, with that result."""
    start = len(prompt)
    for is_reply in (False, True):
        while start and (prompt[start - 1].get("role") == "assistant") == is_reply:
            start -= 1
    said = gist.in_chat_format(prompt[start:])
    results = gist.answers(said, is_traced=True)
    for call in (call for message in said for call in message.get("tool_calls", ())):
        if id(call) in results:
            yield call, results[id(call)]
