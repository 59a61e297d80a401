"""A trace's spans as a forest, and which of them are its calls. Any span may be missing."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from runreel.producers.otlp import roles
from runreel.producers.otlp.conversion import FORMAT
from runreel.schemas import values
from runreel.schemas.events import Step, Usage
from runreel.schemas.providers.provider import UNREADABLE
from runreel.stream.spans import conventions

_REMOTE_PARENT = 0x300
_MOST_ALIKE = 200  # spans with the same token counts that are compared pair by pair
_CARRIES_ATTRIBUTES = (
    *("gen_ai.client.inference.operation.details", "gen_ai.content.prompt"),
    "gen_ai.content.completion",
)


@dataclass(eq=False)
class Node:
    """One span, linked to its parent."""

    event: Step
    attributes: dict[str, Any]
    rest: dict[str, Any]
    """Its name, scope, events and counts of what was dropped."""
    role: roles.Role
    """A span that only repeats another's call ends up as "other"."""
    usage: Usage | None
    """What counts towards the run's total."""
    parent: "Node | None" = None
    depth: int = 0
    missing: str | None = None
    """The id of the ancestor that has not come, if one has not."""
    wrappers: "list[Node]" = field(default_factory=list)
    """The spans around it that report the same call, innermost first."""
    is_total: bool = False
    """Whether its tokens stand for those of every call below it."""
    in_total: bool = False
    """Whether a span around it is such a total."""

    @property
    def events(self) -> list[dict[str, Any]]:
        """The span's own events, less any that are malformed."""
        listed = self.rest.get("events")
        return [each for each in listed if _is_event(each)] if isinstance(listed, list) else []

    @property
    def has_remote_parent(self) -> bool:
        """Whether its flags say that another process made its parent."""
        flags = self.rest.get("flags")
        return isinstance(flags, int) and flags & _REMOTE_PARENT == _REMOTE_PARENT


def forest(steps: Iterable[Step]) -> list[Node]:
    """The spans, linked, in the order that they began, whatever order they came in."""
    nodes = list(_linked(sorted(map(_node, steps), key=_order)))
    _merge_tools(nodes)
    _merge_models(nodes)
    _merge_across_gaps(nodes)
    _count_totals(nodes)
    return sorted(nodes, key=_order)


def _order(node: Node) -> tuple[int, int, int, str, int]:
    event = node.event
    return event.started_us or 0, node.depth, event.ended_us or 0, event.source, event.seq


def _node(event: Step) -> Node:
    if event.format != FORMAT:
        return Node(event, {}, {}, "other", None)
    node = Node(event, _table(event.request), _table(event.response), "other", None)
    for each in node.events:
        if each["name"] in _CARRIES_ATTRIBUTES:
            node.attributes = each["attributes"] | node.attributes
    node.role = roles.role(node.attributes)
    node.usage = conventions.usage(node.attributes, node.role == "model")
    if node.role == "other" and event.kind in ("model", "tool"):  # its content was refused
        node.role = "model" if event.kind == "model" else "tool"
    return node


def _table(data: bytes | None) -> dict[str, Any]:
    try:
        found = values.plain(data or b"{}")
    except UNREADABLE:
        return {}
    return found if isinstance(found, dict) else {}


def _is_event(event: Any) -> bool:
    shape = {"name": str, "attributes": dict}
    return isinstance(event, dict) and all(isinstance(event.get(k), t) for k, t in shape.items())


def _linked(nodes: list[Node]) -> Iterator[Node]:
    """Parents before their children. A cycle is cut above its first span."""
    sources = {node.event.source for node in nodes}
    children: defaultdict[str | None, list[Node]] = defaultdict(list)
    for node in nodes:
        children[node.event.parent_source].append(node)
    seen: set[Node] = set()
    for top in (*(node for node in nodes if node.event.parent_source not in sources), *nodes):
        if top in seen:
            continue
        seen.add(top)
        top.missing, tree = top.event.parent_source, [top]
        for node in tree:
            for child in children.pop(node.event.source, ()):
                if child not in seen:
                    seen.add(child)
                    child.parent, child.depth, child.missing = node, node.depth + 1, node.missing
                    tree.append(child)
        yield from tree


def _merge_tools(nodes: list[Node]) -> None:
    """A framework and an MCP server may each report the same call. The outer one is kept."""
    inside: dict[Node | None, Node | None] = {None: None}
    for node in nodes:
        outer = inside[node.parent]
        if node.role == "tool" and outer and outer.event.name == node.event.name:
            given = [conventions.given(each.attributes) for each in (outer, node)]
            if None in given or given[0] == given[1]:
                node.role = "other"
                outer.wrappers.append(node)
        inside[node] = {"tool": node, "other": outer}.get(node.role)


def _merge_models(nodes: list[Node]) -> None:
    """A model span around others is no call itself. One that a tool runs is a call of its own."""
    last: dict[Node, Node] = {}  # the latest call below each span
    counted: set[Node] = set()  # the spans below which a call has tokens
    for node in reversed(nodes):
        call = last.get(node)
        if node.role == "model" and call:
            if node not in counted:
                call.usage = node.usage
            node.is_total = node.usage is not None
            call.wrappers.append(node)
            node.role, node.usage = "other", None
        elif node.role == "model":
            call = node
        if call and node.parent and node.role != "tool":
            last[node.parent] = max(last.get(node.parent, call), call, key=_order)
            if call.usage or node in counted:
                counted.add(node.parent)


def _merge_across_gaps(nodes: list[Node]) -> None:
    """With the span between them lost, a wrapper still has its call's tokens and spans its time."""
    alike: defaultdict[tuple[int | None, int | None], list[Node]] = defaultdict(list)
    for node in sorted(nodes, key=_order):
        if node.role == "model" and node.usage and node.event.started_us and node.event.ended_us:
            alike[node.usage.input_tokens, node.usage.output_tokens].append(node)
    for group in alike.values():
        for place, outer in enumerate(group):
            for inner in group[place + 1 : place + _MOST_ALIKE]:
                within = (inner.event.ended_us or 0) <= (outer.event.ended_us or 0)
                if within and inner.missing and inner.missing != outer.missing:
                    inner.wrappers += [outer, *outer.wrappers]
                    outer.role, outer.usage = "other", None
                    break


def _count_totals(nodes: list[Node]) -> None:
    """An agent's tokens are a total. It counts only if it is sure to hold nothing that does."""
    counted: set[Node] = set()
    pieces = {node.missing for node in nodes if node.usage}
    has_calls = any(node.usage and node.role == "model" for node in nodes)
    for node in reversed(nodes):
        unsure = len(pieces) > 1 and (has_calls or node.missing is None)
        if node.role != "model" and (node in counted or unsure):
            node.usage = None
        if node.parent and (node.usage or node in counted):
            counted.add(node.parent)
    for node in nodes:
        node.is_total |= node.role != "model" and node.usage is not None
        if above := node.parent:
            node.in_total = above.in_total or above.is_total
