"""The rule that finds an agent going round in circles."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from itertools import pairwise

from runreel.schemas import values
from runreel.schemas.deltas import BrokenDelta
from runreel.schemas.messages import Flag
from runreel.schemas.trajectory import RecordedStep, Trajectory
from runreel.settings import RuleSettings
from runreel.stream.rules.evidence import flag, model_steps
from runreel.stream.trajectories.tool_errors import is_pause


@dataclass(frozen=True)
class _Exchange:
    step: RecordedStep
    name: str
    call: Hashable
    answer: Hashable
    failed: bool = False


@dataclass
class _Streak:
    repeats: list[_Exchange] = field(default_factory=list)
    known: int = 0
    """How many different exchanges the run had had by the last repeat."""


def loop(run: Trajectory, settings: RuleSettings) -> Flag | None:
    """The same call gets the same answer again and again, alone or in a cycle with others.

    Two things are progress: an answer that changes at last, and something new between repeats.
    """
    enough = max(settings.loop_repeats, 2)
    streaks: defaultdict[Hashable, _Streak] = defaultdict(_Streak)
    seen: set[Hashable] = set()
    answers = Counter([(step.name, step.response) for step in run.steps if step.kind == "tool"])
    if answers and max(answers.values()) < enough:  # then no call need be parsed and compared
        return None
    for each in _of_tools(run) if answers else _of_replies(run):
        streak = streaks[each.name, each.call]
        if streak.repeats and streak.repeats[0].answer != each.answer:
            streak.repeats.clear()
        elif 2 <= len(streak.repeats) < enough and len(seen) > streak.known and not each.failed:
            del streak.repeats[:-1]
        seen.add((each.name, each.call, each.answer))
        streak.repeats.append(each)
        streak.known = len(seen)
    longest = max((streak.repeats for streak in streaks.values()), key=len, default=[])
    if len(longest) < enough:
        return None
    evidence = f"{longest[0].name} got the same answer to the same call {len(longest)} times"
    return flag("loop", True, evidence, longest[1].step)


def _of_tools(run: Trajectory) -> Iterator[_Exchange]:
    for step in run.steps:
        event = step.event
        if step.kind != "tool" or event.inexact:
            continue
        # Nearly every span has a parent, and many leave out their result.
        if _unanswered(step) if event.format == "span" else event.parent_seq is not None:
            continue
        if event.ending != "cancelled" and not is_pause(step.error):
            call = _request(step), event.attributes.get("objects")
            answer = step.response, str(step.error)
            yield _Exchange(step, step.name, call, answer, step.error is not None)


def _of_replies(run: Trajectory) -> Iterator[_Exchange]:
    """Tools that are not recorded still show, in what the model asked and was told next."""
    for step, following in pairwise(model_steps(run)):
        if (calls := step.reading.tool_calls) and following.reading.input is not None:
            yield _Exchange(step, calls[0].name, calls, following.reading.input)


def _unanswered(step: RecordedStep) -> bool:
    return step.response is None and step.error is None


def _request(step: RecordedStep) -> Hashable:
    try:
        request = step.request
    except BrokenDelta:
        return step.number
    try:
        return step.number if request is None else values.canonical(request)
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        return request
