"""Counts, in a run, the things that may go with a silent failure.

Only what a live run shows is read: its input, steps and output. Labels, tags and flags never are.
A new detector keeps few of these counts, or only the length. Those of version 1 use any of them, so
none may change its meaning.
"""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from runreel.schemas import values
from runreel.schemas.providers.fast_json import parse
from runreel.schemas.readings import Reading
from runreel.schemas.trajectory import RecordedStep, Trajectory
from runreel.stream.trajectories.background import foreground
from runreel.stream.trajectories.readings import MAX_TEXT

LENGTH = "steps"

_MAX_READ = 2_000_000  # characters a run; past it steps are counted and their text is not read
_MAX_NAME = 80
_SHORT = 3  # words; a longer argument is prose, which the agent is meant to make up
_SMALL = {str(number) for number in range(11)}  # more often a count or a list's item than a fact
_TOKEN = re.compile(r"\d{1,3}(?:,\d{3}){1,6}(?!\d)(?:\.\d+)?|\d+(?:\.\d+)?|[^\W\d_]+")
_ESCAPE = re.compile(r"\\[nrt]")
_EMPTY = ("", "[]", "{}", "null")
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_CHANGES = {
    *("add", "apply", "cancel", "create", "delete", "edit", "insert", "modify", "move", "post"),
    *("put", "remove", "replace", "save", "send", "set", "submit", "update", "write"),
}
_OBJECTION = re.compile(
    r"\b(wrong|incorrect|mistake|not (what|right|correct|work\w*)|i (said|asked|told|meant)"
    r"|(doesn|didn|isn)['\u2019]t (work|right)|are you sure|double.check|frustrat\w*"
    r"|disappoint\w*|unacceptable)\b"
)
_APOLOGY = re.compile(r"\b(sorry|apolog\w*|my mistake|oversight)\b")
_INABILITY = re.compile(r"\b(unable|cannot|(can|couldn)['\u2019]t|not (able|possible|allowed))\b")
_THANKS = re.compile(r"\b(thanks?|perfect|great|appreciate)\b")


@dataclass
class Features:
    """A feature's name is what it counts, in the words of a reason. One that is absent is 0.

    A name that starts with `ends ` is a yes or a no.
    """

    counts: Counter[str] = field(default_factory=Counter)
    steps: dict[str, int] = field(default_factory=dict)
    """Where each was first seen."""
    by_tool: set[str] = field(default_factory=set)
    """Those whose names hold a tool's. That is recorded text, so no new detector keeps them."""

    def add(self, name: str, count: int = 1, step: int | None = None) -> None:
        """Adds to a feature's count. A count of 0 leaves it absent."""
        if count:
            self.counts[name] += count
            if step is not None:
                self.steps.setdefault(name, step)

    def add_by_tool(self, name: str, step: int) -> None:
        """Adds one to a feature that is named after a tool."""
        self.add(name, 1, step)
        self.by_tool.add(name)

    def most(self, name: str, count: int, step: int) -> None:
        """Raises a feature's count to this one, if it is lower."""
        if count > self.counts[name]:
            self.counts[name], self.steps[name] = count, step


def length_only(run: Trajectory) -> Features:
    """The one feature that needs no text to be read."""
    return Features(Counter({LENGTH: len(foreground(run))}))


def features(run: Trajectory) -> Features:
    """In time linear in the run's steps. No content can make it raise."""
    tally = _Tally()
    tally.learn(values.text(run.started.input) if run.started else None)
    for step in (steps := foreground(run)):
        tally.take(step)
    return tally.finish(values.text(run.ended.output) if run.ended else None, len(steps))


class _Tally:
    """Walks through a run, knowing at each step what the agent has been told so far."""

    def __init__(self) -> None:
        self._found = Features()
        self._room = _MAX_READ
        self._read_all = True
        self._known: set[str] = set()
        self._calls: set[int] = set()
        self._answers: set[int] = set()
        self._failing: dict[str, int] = {}
        self._last_tool: RecordedStep | None = None
        self._last_answer = self._last_user = ""

    def learn(self, text: str | None) -> None:
        self._known.update(_tokens(self._read(text)))

    def take(self, step: RecordedStep) -> None:
        reading = step.reading
        if step.kind == "model" and not reading.embedding:
            self._model(step, reading)
            return
        if step.kind == "tool":
            self._tool(step, reading)
        elif step.event.kind == "http":
            self._found.add("HTTP calls")
            self._found.add("failed HTTP calls", bool(reading.error), step.number)
        elif step.name == "user":
            self._user(self._read(reading.output), step.number)
        self.learn(reading.output)

    def finish(self, output: str | None, steps: int) -> Features:
        add = self._found.add
        add(LENGTH, steps)
        for at in self._failing.values():
            add("tools whose last call failed", 1, at)
        add("ends without calling a tool", not self._last_tool)
        if last := self._last_tool:
            self._found.add_by_tool(f"ends with {_name(last)} as its last tool", last.number)
        final = (output or "")[:MAX_TEXT].lower()
        if final != self._last_answer:
            self._claims(final, None)
        if final in _EMPTY:
            final = self._last_answer
        add("words in the final answer", len(final.split()))
        add("ends with a question", final.rstrip().endswith("?"))
        add("ends with an apology", bool(_APOLOGY.search(final)))
        add("ends with something that the agent cannot do", bool(_INABILITY.search(final)))
        add("ends with the user's thanks", bool(_THANKS.search(self._last_user)))
        add("ends with the user's objection", bool(_OBJECTION.search(self._last_user)))
        return self._found

    def _read(self, text: str | None) -> str:
        kept = (text or "")[: min(self._room, MAX_TEXT)]
        self._room -= len(kept)
        self._read_all &= len(kept) == len(text or "")
        return kept.lower()

    def _unseen(self, text: str) -> set[str]:
        """Its tokens that appear nowhere earlier. Once some text went unread, none is sure to."""
        return set(_tokens(text)) - self._known if self._read_all else set()

    def _user(self, text: str, at: int) -> None:
        self._last_user = text
        self._found.add("user messages")
        self._found.add("objections by the user", bool(_OBJECTION.search(text)), at)

    def _model(self, step: RecordedStep, reading: Reading) -> None:
        add, at = self._found.add, step.number
        for message in reading.added:
            text = self._read(message.text)
            self._known.update(_tokens(text))
            if message.role == "user":
                self._user(text, at)
        add("model calls")
        add("failed model calls", bool(reading.error), at)
        add("refusals", reading.refused, at)
        if answer := self._read(reading.answer):
            self._last_answer = answer
            add("repeated answers", hash(answer) in self._answers, at)
            self._answers.add(hash(answer))
            add("apologies", bool(_APOLOGY.search(answer)), at)
            add("answers that say the agent cannot", bool(_INABILITY.search(answer)), at)
            self._claims(answer, at)

    def _claims(self, answer: str, at: int | None) -> None:
        numbers = sum(map(_is_figure, self._unseen(answer)))
        self._found.add("numbers in answers that appear nowhere earlier", numbers, at)

    def _tool(self, step: RecordedStep, reading: Reading) -> None:
        add, at, name = self._found.add, step.number, _name(step)
        self._last_tool = step
        add("tool calls")
        add("different tools", f"calls to {name}" not in self._found.counts)
        self._found.add_by_tool(f"calls to {name}", at)
        changes = any(word.lower() in _CHANGES for word in _WORD.findall(name))
        add("calls that change something", changes, at)
        call = hash((name, reading.input))
        add("repeated tool calls", call in self._calls, at)
        self._calls.add(call)
        if reading.error:
            add("tool errors", 1, at)
            self._found.add_by_tool(f"errors from {name}", at)
            self._failing[name] = at
        else:
            self._failing.pop(name, None)
            add("empty tool results", (reading.output or "") in _EMPTY, at)
        leaves = list(_leaves(parse(self._read(reading.input))))
        add("values in tool arguments", len(leaves))
        self._found.most("values in the largest tool call", len(leaves), at)
        for leaf in leaves:
            if len(leaf.split()) > _SHORT:
                continue
            if any(token.isalpha() or _is_figure(token) for token in self._unseen(leaf)):
                add("tool arguments that appear nowhere earlier", 1, at)
                self._found.add_by_tool(f"arguments of {name} that appear nowhere earlier", at)


def _name(step: RecordedStep) -> str:
    return step.name[:_MAX_NAME]


def _tokens(text: str) -> Iterator[str]:
    """Words and numbers, so that $1,200.50 is 1200.5 and 2024-05-01 is 2024, 5 and 1."""
    for token in set(_TOKEN.findall(_ESCAPE.sub(" ", text))):
        if token[0].isdigit():
            token = token.replace(",", "")
            token = (token.rstrip("0").rstrip(".") if "." in token else token).lstrip("0") or "0"
        yield token


def _is_figure(token: str) -> bool:
    return token[0].isdigit() and token not in _SMALL


def _leaves(tree: Any) -> Iterator[str]:
    pending = [tree]
    while pending:
        node = pending.pop()
        if isinstance(node, dict):
            pending += node.values()
        elif isinstance(node, list):
            pending += node
        elif node is not None and not isinstance(node, bool):
            yield str(node)
