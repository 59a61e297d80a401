"""Makes a run of a trace. Its start, its end and its calls follow from the set of its spans."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from runreel.producers.otlp.conversion import FORMAT as FORMAT
from runreel.producers.otlp.conversion import READ_ONLY
from runreel.schemas import values
from runreel.schemas.events import Error, Event, RunEnded, RunStarted, Step, clean
from runreel.schemas.messages import Flag
from runreel.schemas.trajectory import Trajectory
from runreel.stream.spans import conventions, messages, steps, tree
from runreel.stream.spans.tree import Node

_MACHINERY = ("telemetry.", "process.", "os.", "service.name", "service.version")


@dataclass(frozen=True, repr=False)
class Trace(Trajectory):
    """`events` are as they were sent. `started` and `ended` are derived, and are not among them."""

    nodes: Sequence[Node] = ()

    @cached_property
    def started(self) -> RunStarted:
        """The run's start, from its first spans and their resource."""
        # The service that calls the model is the agent's, where the root may be a front end's.
        first = next((node for node in self.nodes if node.role == "model"), self._top)
        sent = self.resources.get(first.event.attributes.get("resource", ""))
        sent = sent or next(iter(self.resources.values()), RunStarted(source="", service=""))
        lead = self._agents[0] if self._agents else self._top
        tags = {key: value for key, value in sent.tags.items() if not key.startswith(_MACHINERY)}
        for node in (first, lead, self._top):
            tags |= {
                clean(key): clean(value) for key, value in conventions.tags(node.attributes).items()
            }
        chats = filter(None, (conventions.conversation(node.attributes) for node in self.nodes))
        return replace(
            sent,
            at_us=min(filter(None, (node.event.started_us for node in self.nodes)), default=None),
            agent=clean(conventions.agent(lead.attributes) or lead.event.name),
            input=_encoded(self._input()),
            tags=dict(sorted(tags.items())),
            parent_run_id=self._caller,
            conversation_id=next(map(clean, chats), None),
            open_ended=True,
            inexact=sent.inexact or READ_ONLY,
        )

    @cached_property
    def ended(self) -> RunEnded | None:
        """A root is sent when it ends. Without one, only silence says that the trace is over."""
        if not (self._is_root(self._top) or self.fell_silent):
            return None
        lacks = "; ".join(self._lacks())
        return RunEnded(
            source="trace",
            seq=0,
            at_us=max(filter(None, (node.event.ended_us for node in self.nodes)), default=None),
            output=None if self._error else _encoded(self._output()),
            error=self._error,
            inexact=READ_ONLY,
            attributes={"partial": lacks} if lacks else {},
        )

    @cached_property
    def resources(self) -> dict[str, RunStarted]:
        """What each process that sent spans said of itself, by its source."""
        return {event.source: event for event in self.events if isinstance(event, RunStarted)}

    @cached_property
    def _caller(self) -> str | None:
        return next(filter(None, (each.parent_run_id for each in self.resources.values())), None)

    @cached_property
    def _tops(self) -> list[Node]:
        return [node for node in self.nodes if node.parent is None]

    @cached_property
    def _top(self) -> Node:
        return next((node for node in self._tops if node.missing is None), self._tops[0])

    @cached_property
    def _agents(self) -> list[Node]:
        """Those that no other agent, and no tool, runs."""
        inside: set[Node] = set()
        for node in sorted(self.nodes, key=lambda node: node.depth):
            if node.parent and (node.parent in inside or node.parent.role in ("agent", "tool")):
                inside.add(node)
        return [node for node in self.nodes if node.role == "agent" and node not in inside]

    @cached_property
    def _enclosing(self) -> list[Node]:
        """The spans that stand for the whole run: its top, and its last agent."""
        alone = len(self._tops) == 1 and self._top.role in ("agent", "other")
        return [*([self._top] if alone or self._is_root(self._top) else []), *self._agents[-1:]]

    @cached_property
    def _error(self) -> Error | None:
        """The agent's own, if a server around it reports only a status, or even success."""
        return next(filter(None, (node.event.error for node in reversed(self._enclosing))), None)

    def _is_root(self, node: Node) -> bool:
        """Or the first span on this side of a caller that is not traced here."""
        return node.missing is None or bool(
            len(self._tops) == 1 and (node.has_remote_parent or self._caller)
        )

    def _input(self) -> Any:
        for node in (*self._enclosing[:1], *self._agents[:1]):
            if node.role != "model" and (given := conventions.given(node.attributes)) is not None:
                return given
        first = next((step for step in self.steps if step.kind == "model"), None)
        asked = [m.text for m in (first.reading.added if first else ()) if m.role == "user"]
        return asked[-1] if asked else None

    def _output(self) -> Any:
        for node in self._enclosing:
            if (
                node.role != "model"
                and (returned := conventions.returned(node.attributes)) is not None
            ):
                return returned
        last = next((step for step in reversed(self.steps) if step.kind == "model"), None)
        return last.reading.output if last else None

    def _lacks(self) -> Iterator[str]:
        called = {e.source for e in self.resources.values() if e.parent_run_id}
        orphans = [
            node
            for node in self._tops
            if node.missing and not node.has_remote_parent
            if node.event.attributes.get("resource") not in called
        ]
        if orphans:
            yield f"the parent of {_counted(len(orphans), 'span')} has not come"
        for what in ("attribute", "event"):
            counts = [node.rest.get(f"dropped_{what}s") for node in self.nodes]
            if dropped := sum(count for count in counts if type(count) is int and count > 0):
                yield f"the sender dropped {_counted(dropped, what)} at its limit"
        models = [node for node in self.nodes if node.role == "model"]
        if any(messages.lacks_messages(node.attributes) for node in models):
            yield "a model call lacks some of its messages"
        if refused := next(filter(None, (node.event.inexact for node in self.nodes)), None):
            yield f"a span is kept without its content: {refused}"


def trace(
    run_id: str, events: Sequence[Event], flags: Mapping[str, Flag], score: float | None
) -> Trace:
    """The run that these events make. At least one of them is a span."""
    nodes = tree.forest(event for event in events if isinstance(event, Step))
    return Trace(run_id, events, steps.steps(nodes), flags, score, nodes)


def _encoded(value: Any) -> bytes | None:
    return None if value is None else values.encode(value).data


def _counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"
