"""Sorts a run's steps by what a replay did with each, and writes step numbers compactly. Pure."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace

from runreel.replayer.results import Divergence
from runreel.schemas.trajectory import RecordedStep

PLAYED_FROM = "played_from"
"""The attribute of a fork's step that the recording answered: the number of the recorded step."""


def placed(
    divergence: Divergence,
    lane: str,
    used: Collection[RecordedStep],
    unused: Iterable[RecordedStep],
    steps: Sequence[RecordedStep],
) -> Divergence:
    """Say whose place an unmatched call takes in its lane, or else which step it follows.

    That is its nearest step, unless this has been used or passed already, or is another lane's.
    """
    if divergence.step:
        nearest = steps[divergence.step - 1].event.lane
        is_behind = any(s.number >= divergence.step and s.event.lane == nearest for s in used)
        is_anothers = nearest != lane and any(lane in lanes_up_from(s.event.lane) for s in steps)
        if not (is_behind or is_anothers):
            return replace(divergence, in_place_of=divergence.step)
    last = last_of(step for step in used if step.event.lane == lane)
    due = next((s.number for s in unused if s.event.lane == lane and s.number > last), None)
    return replace(divergence, in_place_of=due, after=None if due else last_of(used))


def last_of(steps: Iterable[RecordedStep]) -> int:
    """The highest of the steps' numbers, or 0 if there is none."""
    return max((step.number for step in steps), default=0)


def overtaken(used: Iterable[RecordedStep], unordered: Collection[int]) -> dict[int, int]:
    """Map each step that was asked for after a later step of its lane to that later step.

    `used` is in the order of use. The steps in `unordered` may come at any time.
    """
    latest: dict[str, int] = {}
    late = {}
    for step in used:
        before = latest.get(step.event.lane, 0)
        if step.number > before or step.number in unordered:
            latest[step.event.lane] = step.number
        else:
            late[step.number] = before
    return late


def passed_over(unused: Iterable[RecordedStep], reached: Iterable[RecordedStep]) -> set[int]:
    """Find the unused steps that a replay had left behind by the time that it stopped.

    It had, if it reached a later step of the same lane, or one of a lane above that began when
    this one was over. Any other step may only have been waiting for its turn.
    """
    furthest = {step.event.lane: step for step in sorted(reached, key=lambda step: step.number)}

    def is_passed(step: RecordedStep, lane: str) -> bool:
        later = furthest.get(lane)
        if later is None or later.number <= step.number:
            return False
        was_over = (step.event.ended_us or 0) <= (later.event.started_us or 0)
        return lane == step.event.lane or was_over

    return {
        s.number for s in unused if any(is_passed(s, lane) for lane in lanes_up_from(s.event.lane))
    }


def as_ranges(numbers: Iterable[int]) -> str:
    """Write ascending numbers as in "1-2,5,7-10"."""
    ranges: list[list[int]] = []
    for number in numbers:
        if ranges and ranges[-1][1] == number - 1:
            ranges[-1][1] = number
        else:
            ranges.append([number, number])
    return ",".join(f"{low}-{high}" if high > low else str(low) for low, high in ranges)


def in_ranges(text: str | None) -> Iterator[int]:
    """Yield the numbers that `as_ranges` wrote."""
    for each in filter(None, (text or "").split(",")):
        low, _, high = each.partition("-")
        yield from range(int(low), int(high or low) + 1)


def lanes_up_from(lane: str) -> Iterator[str]:
    """Yield the lane, the one that started it, and so on."""
    while lane:
        yield lane
        lane = lane.rpartition(".")[0]
