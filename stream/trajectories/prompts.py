"""Finds what each prompt adds to a run, though it repeats the whole conversation."""

import json
from collections import Counter, OrderedDict
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

from runreel.schemas.events import Step
from runreel.schemas.providers.fast_json import parse
from runreel.schemas.providers.messages import declared_tools, schemas_by_name
from runreel.schemas.providers.provider import UNREADABLE, Provider
from runreel.schemas.readings import ChatMessage
from runreel.schemas.trajectory import Requests

_KEPT_PROMPTS = 8


@dataclass
class Prompt:
    """A request to a model, which grows in place as later requests add to it."""

    request: Any
    """Parsed, but perhaps without its latest messages."""
    messages: list[Any]
    provider: Provider
    size: int
    end: int | None = None
    """Where in the request the list of messages closes, once that is known."""
    tools: dict[str, Any] | None = None


class Conversation:
    """Remembers what one run has shown so far. Give it the steps in their order."""

    def __init__(self, requests: Requests) -> None:
        self._requests = requests
        self._prompts: OrderedDict[tuple[str, int], Prompt] = OrderedDict()
        self._previous: list[Any] = []
        self._sent: set[int] = set()
        self._unhashed: list[Any] = []
        self._shown: Counter[Hashable] = Counter()
        self._normalised: Counter[Hashable] = Counter()
        self._declarations: list[Any] = []
        self._tools: dict[str, Any] = {}

    def prompt(self, step: Step, provider: Provider) -> tuple[Prompt, list[Any]]:
        """The step's prompt, and its messages that no earlier one had. May raise BrokenDelta.

        A delta that only inserts messages at the end of the list is all that needs parsing, so a
        conversation is read in time linear in its length.
        """
        key = step.source, step.seq
        base = self._prompts.get((step.source, step.delta.base)) if step.delta else None
        place, added = _insertion(step, base.size) if base else (None, [])
        if base and added and place == base.end and provider is base.provider:
            del self._prompts[step.source, step.delta.base if step.delta else 0]
            prompt, continues = base, base.messages is self._previous
            prompt.size += len(step.request or b"")
            prompt.messages += added
            new = added if continues else self._new(prompt.messages)
            self._unhashed += added if continues else ()
        else:
            body = self._requests.of(step) or b""
            request = parse(body)
            prompt = Prompt(request, provider.prompt(request), provider, len(body))
            if not (base and added and prompt.messages == base.messages + added):
                place = None
            new = self._new(prompt.messages)
        prompt.end = None if place is None else place + len(step.request or b"")
        self._prompts[key] = prompt
        if len(self._prompts) > _KEPT_PROMPTS:
            self._prompts.popitem(last=False)
        return prompt, new

    def offered(self, prompt: Prompt) -> dict[str, Any] | None:
        """Each declared tool's schema. One copy serves every step that declares the same."""
        if prompt.tools is None:
            try:
                if (declarations := prompt.provider.tools(prompt.request)) != self._declarations:
                    self._tools = schemas_by_name(declared_tools(declarations))
                    self._declarations = declarations
            except UNREADABLE:
                return None
            prompt.tools = self._tools
        return prompt.tools or None

    def shown(self, output: str | ChatMessage) -> None:
        """Notes a step's output, which a later prompt may repeat."""
        self._shown[_exact(output)] += 1

    def echoes(self, message: ChatMessage) -> bool:
        """Whether the message only hands the model an earlier step's output."""
        key = _exact(message if message.role == "assistant" else message.text)
        if _take(self._shown, key):
            return True
        # The same JSON may have been written another way.
        if not (key[1] if isinstance(key, tuple) else key[:1] in "[{"):
            return _take(self._normalised, key)
        for each, count in self._shown.items():
            self._normalised[_normal_form(each)] += count
        self._shown.clear()
        return _take(self._normalised, _normal_form(key))

    def _new(self, messages: list[Any]) -> list[Any]:
        previous, self._previous = self._previous, messages
        if messages[: len(previous)] == previous:
            self._unhashed += (new := messages[len(previous) :])
            return new
        self._sent.update(hash(json.dumps(message)) for message in self._unhashed)
        self._unhashed, new = [], []
        for message in messages:
            if (key := hash(json.dumps(message))) not in self._sent:
                self._sent.add(key)
                new.append(message)
        return new


def _insertion(step: Step, base_size: int) -> tuple[int | None, list[Any]]:
    """Where the delta adds items to a JSON list of its base, if it does no more, and which."""
    literal, delta = step.request or b"", step.delta
    if not (delta and len(delta.copies) == 6 and literal.startswith(b",")):
        return None, []
    place = delta.copies[2]
    whole = [0, 0, place, len(literal), place, base_size - place]
    if list(delta.copies) != whole or delta.size != base_size + len(literal):
        return None, []
    items = parse(b"[%b]" % literal[1:])
    return (place, items) if items else (None, [])


def _take(counts: Counter[Hashable], key: Hashable) -> bool:
    if (count := counts.pop(key, 0)) > 1:
        counts[key] = count - 1
    return count > 0


def _exact(content: str | ChatMessage) -> Any:
    if isinstance(content, str):
        return content
    return content.text, tuple([(call.name, call.arguments) for call in content.tool_calls])


def _normal_form(key: Any) -> Hashable:
    if isinstance(key, tuple):
        return key[0], tuple((name, _normal_form(arguments)) for name, arguments in key[1])
    parsed = parse(key) if key[:1] in "[{" else None
    return key if parsed is None else repr(parsed)
