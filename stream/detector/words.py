"""Turns what an agent said, and which tools it called, into numbered terms.

A term is a word, a tool's name, or two of either in a row. It is known by a hash with about a
million values, so a detector keeps numbers and no recorded text. Users' and tools' words are left
out: they say what the task was, and the agent's say how it went.
"""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import pairwise

from xxhash import xxh3_64_intdigest

from runreel.schemas import values
from runreel.schemas.events import clean
from runreel.schemas.trajectory import RecordedStep, Trajectory
from runreel.stream.trajectories.background import foreground

BUCKETS = 1 << 20
_MAX_READ = 100_000  # characters a run, from its end
_MAX_NAME = 80
_UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"  # Thai, kana and Han: a letter is a word
_WORD = re.compile(rf"[^\W{_UNSPACED}]{{2,}}|[{_UNSPACED}]")
_TOOL = "\0"  # starts a tool's name, which no word can

Passage = tuple[list[str], Sequence[int | None]]
"""Words or tools in a row, and the step of each."""


def words(run: Trajectory) -> Counter[int]:
    """How often each term occurs, by its number. No content can make it raise."""
    terms: Counter[str] = Counter()
    for items, _ in _passages(run):
        terms.update(items)
        terms.update(map(" ".join, pairwise(items)))
    counts: Counter[int] = Counter()
    for term, count in terms.items():
        counts[_number(term)] += count
    return counts


def spelled(run: Trajectory, numbers: Sequence[int]) -> list[tuple[str, int | None]]:
    """Find these terms in the run, and give each for a person to read, with its first step."""
    found: dict[int, tuple[str, int | None]] = {}
    for items, steps in _passages(run):
        for at, step in enumerate(steps):
            for some in (items[at : at + 1], items[at : at + 2]):
                if (number := _number(" ".join(some))) in numbers:
                    found.setdefault(number, (_readable(some), step))
    return [found[number] for number in numbers]


def _number(term: str) -> int:
    return xxh3_64_intdigest(term.encode()) % BUCKETS


def _readable(items: list[str]) -> str:
    if items[0].startswith(_TOOL):
        return "calls " + " then ".join(item.removeprefix(_TOOL) for item in items)
    return f'says "{" ".join(items):.{_MAX_NAME}}"'


def _passages(run: Trajectory) -> Iterator[Passage]:
    steps = foreground(run)
    # Behind the proxy no tool is a step, and only the model's requests name them.
    calls = [(step.name, step.number) for step in steps if step.kind == "tool"] or [
        (call.name, step.number) for step in steps for call in step.reading.tool_calls
    ]
    yield [_TOOL + clean(name[:_MAX_NAME]) for name, _ in calls], [at for _, at in calls]
    for text, at in _messages(run, steps):
        found = _WORD.findall(text.lower())
        yield found, [at] * len(found)


def _messages(run: Trajectory, steps: Sequence[RecordedStep]) -> list[tuple[str, int | None]]:
    said: list[tuple[str, int | None]] = [
        (answer, step.number) for step in steps if (answer := step.reading.answer)
    ]
    output = values.text(run.ended.output) if run.ended else None
    if output and output != "null" and not (said and said[-1][0] == output):
        said.append((output, None))
    kept, room = [], _MAX_READ
    while said and room:
        text, at = said.pop()
        kept.append((text[-room:], at))
        room -= len(kept[-1][0])
    return kept[::-1]
