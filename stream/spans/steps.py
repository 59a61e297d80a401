"""Each span as the step that the SDK would have sent, so that the same readers and rules apply."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, TypeVar

from runreel.producers.otlp import roles
from runreel.producers.otlp.conversion import FORMAT
from runreel.schemas import values
from runreel.schemas.events import Kind, Step, clean
from runreel.schemas.providers.provider import UNREADABLE
from runreel.schemas.providers.usage import IS_TOTAL
from runreel.schemas.readings import Reading
from runreel.schemas.trajectory import RecordedStep, Requests
from runreel.schemas.values.writing import dump
from runreel.stream.spans import conventions, messages
from runreel.stream.spans.tree import Node
from runreel.stream.trajectories.readings import Readings

T = TypeVar("T")


@dataclass(frozen=True, repr=False)
class SpanStep(RecordedStep):
    """`event` is still the span as it was sent; `request` and `response` are those of `call`."""

    node: Node = field(compare=False)

    @cached_property
    def call(self) -> Step:
        """A model call in the format "chat", and any other span in the format "value"."""
        return _model_call(self.node) if self.node.role == "model" else _call(self.node)

    @property
    def attributes(self) -> dict[str, Any]:
        """The span's own, as they were sent."""
        return self.node.attributes

    @property
    def request(self) -> bytes | None:
        """The prompt or the input, rebuilt from the attributes."""
        return self.call.request

    @property
    def response(self) -> bytes | None:
        """The reply or the output, or None if the span did not send it."""
        return self.call.response if self.reading.output is not None else None

    @property
    def arguments(self) -> Any:
        """The input of any span but a model call."""
        return None if self.kind == "model" else _first(self.node, conventions.given)

    @property
    def result(self) -> Any:
        """The output of any span but a model call."""
        return None if self.kind == "model" else _first(self.node, conventions.returned)


def steps(nodes: Sequence[Node]) -> list[RecordedStep]:
    """A step for each node. One that is no span, which any producer may add, is left as it is."""
    requests = Requests(node.event for node in nodes)
    made: list[RecordedStep] = []
    readings: list[Reading] = []

    def read(number: int) -> Reading:
        if not readings:
            readings.extend(_readings(made))
        return readings[number - 1]

    for number, node in enumerate(nodes, 1):
        event = node.event
        if event.format == FORMAT:
            made.append(SpanStep(number, _kind(node), event, requests, read, node))
        else:
            made.append(RecordedStep(number, event.kind, event, requests, read))
    return made


def _kind(node: Node) -> Kind | Literal["span"]:
    return node.role if node.role == "model" or node.role == "tool" else "span"


def _readings(made: Sequence[RecordedStep]) -> Iterable[Reading]:
    # Read apart, or an enclosing span's output would pass for what the model had been shown.
    found: dict[int, Reading] = {}
    for enclosing in (False, True):
        chosen = [step for step in made if (step.kind == "span") == enclosing]
        calls = [step.call if isinstance(step, SpanStep) else step.event for step in chosen]
        readings = Readings(calls, Requests(calls))
        found |= {step.number: readings.of(place) for place, step in enumerate(chosen, 1)}
    for step in made:
        reading = found[step.number]
        if isinstance(step, SpanStep) and "unheard" in step.call.attributes:
            reading = replace(reading, output=None, answer=None)
        if isinstance(step, SpanStep) and reading.unmetered and step.node.in_total:
            reading = replace(reading, unmetered=False)
        yield reading


def _call(node: Node) -> Step:
    given, returned = _first(node, conventions.given), _first(node, conventions.returned)
    return replace(
        node.event,
        kind="tool" if node.role == "tool" else "value",
        format="value",
        request=None if given is None else values.encode(given).data,
        response=None if returned is None else values.encode(returned).data,
        delta=None,
        usage=node.usage,
    )


def _model_call(node: Node) -> Step:
    """What the innermost span says, with what it leaves out taken from those around it."""
    every = [node, *node.wrappers]
    prompts = _tried(every, lambda each: messages.prompt(each.attributes, each.events))
    replies = _tried(every, lambda each: messages.reply(each.attributes, each.events))
    heard = next((each for each in replies if "content" in each or each["tool_calls"]), None)
    reasons = [
        conventions.finish_reason(node.attributes),
        *(each["finish_reason"] for each in replies),
    ]
    reason = next(filter(None, reasons), None) or _first(node, conventions.finish_reason)
    model = _first(node, roles.model)
    # Calls are held against the tools only if nothing of either is missing.
    whole = heard and all("arguments" in call["function"] for call in heard["tool_calls"])
    sure = [each for each in every if whole and not each.rest.get("dropped_attributes")]
    tools = _tried(sure, lambda each: messages.tools(each.attributes))
    request = {"model": model, "tools": next(iter(tools), []), "messages": next(iter(prompts), [])}
    reply = (heard or {"role": "assistant"}) | {"finish_reason": reason}
    marks = {"unheard": not heard, IS_TOTAL: IS_TOTAL in node.attributes}
    return replace(
        node.event,
        kind="model",
        format="chat",
        name=clean(model) if model else node.event.name,
        request=_dumped(request, b'{"messages":[]}'),
        response=_dumped(reply, b'{"role":"assistant"}'),
        delta=None,
        usage=node.usage,
        attributes={mark: "" for mark, applies in marks.items() if applies},
    )


def _first(node: Node, read: Callable[[dict[str, Any]], T | None]) -> T | None:
    found = (read(each.attributes) for each in (node, *node.wrappers))
    return next((value for value in found if value is not None), None)


def _tried(nodes: Iterable[Node], read: Callable[[Node], T | None]) -> list[T]:
    found = []
    for node in nodes:
        with suppress(*UNREADABLE):  # its attributes are kept, whatever their shape
            if value := read(node):
                found.append(value)
    return found


def _dumped(tree: Any, otherwise: bytes) -> bytes:
    try:
        return dump(tree)
    except UNREADABLE:
        return otherwise
