"""Pairs the steps of two runs. Pure.

Concurrent steps are numbered as they happened to begin, so the runs are paired lane by lane. Two
lanes are partners if they did the same, or else have the same name: one task more renames all
that follow it. Within partners the order is kept, and of all such pairings the one is taken in
which the steps are most alike, so that a call left out of several to one tool is found.
"""

import itertools
import operator
from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from difflib import SequenceMatcher
from typing import NamedTuple

from runreel.replayer.matching.alignment import lanes_up_from
from runreel.schemas.events import ROOT_LANE

_MOST_CELLS = 160_000  # weighing every pair of two longer lanes would keep a person waiting
_FEWEST_FOR_SHORTCUT = 200  # below which difflib takes the cube of the steps' number


class Traits(NamedTuple):
    """What a step is paired by."""

    number: int
    lane: str
    call: Hashable
    """What was called. Only steps that share it have values to compare."""
    asked: Hashable
    answered: Hashable


class _Stretch(NamedTuple):
    """The steps of a lane that follow one known pair, or the start."""

    lane: str
    after: int


_Lane = Sequence[Traits]
_Pairs = Iterator[tuple[Traits, Traits]]
_content = operator.attrgetter("call", "asked", "answered")


def paired(a: _Lane, b: _Lane, known: Mapping[int, int]) -> tuple[dict[int, int], bool]:
    """Map the numbers of `a`'s steps to those of their partners, keeping the `known` pairs.

    Also says whether some were paired by their calls alone, since there were too many to weigh.
    """
    left = _stretches(a, {i: i for i in known})
    right = _stretches(b, {j: i for i, j in known.items()})
    found, is_rough = dict(known), False
    for own, other in _partners(left, right):
        equal, own, other = _trimmed(own, other)
        is_long = len(own) * len(other) > _MOST_CELLS
        rest = (_by_calls if is_long else _most_alike)(own, other)
        found |= {x.number: y.number for x, y in (*equal, *rest)}
        is_rough = is_rough or is_long
    # Work that has moved to a lane of its own, or out of one, is still the same work.
    lone_a, lone_b = (sorted(itertools.chain(*side.values())) for side in (left, right))
    for key in (operator.attrgetter("call", "asked"), operator.attrgetter("call")):
        for own, other in ((lone_a, b), (a, lone_b)):
            taken = set(found.values())
            free = [s for s in own if s.number not in found]
            others = [s for s in other if s.number not in taken]
            found |= {x.number: y.number for x, y in _by_key(free, others, key)}
    return found, is_rough


def in_rows(a: _Lane, b: _Lane, pairs: Mapping[int, int]) -> list[tuple[int | None, int | None]]:
    """Lay two runs' step numbers out in the first's order, with None for a missing partner."""
    places, later = _places(b, {j: i for i, j in pairs.items()}), defaultdict[int, list[int]](list)
    for number, place in sorted(places.items()):
        later[place].append(number)
    rows: list[tuple[int | None, int | None]] = [(None, j) for j in later[0]]
    for step in a:
        rows += [(step.number, pairs.get(step.number)), *((None, j) for j in later[step.number])]
    return rows


def _places(b: _Lane, partners: Mapping[int, int]) -> dict[int, int]:
    """Map each of `b`'s steps that has no partner to the first run's step that it is to follow.

    It follows what came before it, but precedes whatever it may have led to: the later steps of
    its lane, and of the lanes above and below that.
    """
    furthest = itertools.accumulate((partners.get(step.number, 0) for step in b), max)
    places: dict[int, int] = {}
    next_in: dict[str, int] = {}
    next_below: dict[str, int] = {}
    for step, place in reversed([*zip(b, furthest, strict=True)]):
        lanes = [*lanes_up_from(step.lane)]
        if partner := partners.get(step.number):
            next_in[step.lane] = partner
            next_below |= {lane: min(partner, next_below.get(lane, partner)) for lane in lanes}
        else:
            following = filter(None, (next_below.get(step.lane), *map(next_in.get, lanes)))
            places[step.number] = min([place, *(number - 1 for number in following)])
    return places


def _stretches(steps: _Lane, anchors: Mapping[int, int]) -> dict[_Stretch, list[Traits]]:
    found: dict[_Stretch, list[Traits]] = {_Stretch(ROOT_LANE, 0): []}
    latest: dict[str, int] = {}
    for step in steps:
        if step.number in anchors:
            latest[step.lane] = anchors[step.number]
        own = found.setdefault(_Stretch(step.lane, latest.get(step.lane, 0)), [])
        own += [step] * (step.number not in anchors)
    return found


def _partners(
    left: dict[_Stretch, list[Traits]], right: dict[_Stretch, list[Traits]]
) -> Iterator[tuple[_Lane, _Lane]]:
    """Take partners out of both, the surest first."""
    likenesses: tuple[Callable[[_Stretch, _Lane], Hashable], ...] = (
        lambda name, steps: (name, tuple(map(_content, steps))),
        lambda name, steps: tuple(map(_content, steps)),
        lambda name, steps: tuple((step.call, step.asked) for step in steps),
        lambda name, steps: (name, tuple(step.call for step in steps)),
        lambda name, steps: name,
    )
    for name in [n for n in left if n in right and (n.after or n.lane == ROOT_LANE)]:
        yield left.pop(name), right.pop(name)
    for likeness in likenesses:
        waiting = defaultdict[Hashable, deque[_Stretch]](deque)
        for name, steps in right.items():
            waiting[likeness(name, steps)].append(name)
        for name, steps in list(left.items()):
            if alike := waiting[likeness(name, steps)]:
                yield left.pop(name), right.pop(alike.popleft())


def _by_key(a: _Lane, b: _Lane, key: Callable[[Traits], Hashable]) -> _Pairs:
    waiting = defaultdict[Hashable, deque[Traits]](deque)
    for step in b:
        waiting[key(step)].append(step)
    return ((step, alike.popleft()) for step in a if (alike := waiting[key(step)]))


def _trimmed(a: _Lane, b: _Lane) -> tuple[list[tuple[Traits, Traits]], _Lane, _Lane]:
    """The equal pairs at both ends, and what is left of each lane between those."""
    start = _agreeing(map(_content, a), map(_content, b))
    equal = [*zip(a[:start], b, strict=False)]
    a, b = a[start:], b[start:]
    end = _agreeing(map(_content, reversed(a)), map(_content, reversed(b)))
    equal += zip(a[len(a) - end :], b[len(b) - end :], strict=True)
    return equal, a[: len(a) - end], b[: len(b) - end]


def _agreeing(a: Iterable[Hashable], b: Iterable[Hashable]) -> int:
    return sum(1 for _ in itertools.takewhile(bool, map(operator.eq, a, b)))


def _likeness(x: Traits, y: Traits) -> int:
    """Unlike calls count a little, so that one which took another's place stands beside it."""
    if x.call != y.call:
        return 1
    return 8 + 5 * (x.asked == y.asked) + 3 * (x.answered == y.answered)


def _most_alike(a: _Lane, b: _Lane) -> _Pairs:
    """Needleman and Wunsch's alignment. Of equal ones it takes that which pairs earliest."""
    best = [[0] * (len(b) + 1) for _ in range(len(a) + 1)]  # for what is left from each place on
    for i in reversed(range(len(a))):
        row, below = best[i], best[i + 1]
        for j in reversed(range(len(b))):
            row[j] = max(below[j + 1] + _likeness(a[i], b[j]), below[j], row[j + 1])
    i = j = 0
    while i < len(a) and j < len(b):
        if best[i][j] == best[i + 1][j + 1] + _likeness(a[i], b[j]):
            yield a[i], b[j]
            i, j = i + 1, j + 1
        elif best[i][j] == best[i + 1][j]:
            i += 1
        else:
            j += 1


def _by_calls(a: _Lane, b: _Lane) -> _Pairs:
    """Pair long lanes that differ in many places by what they call, without their values."""
    left, right = [step.call for step in a], [step.call for step in b]
    start = _agreeing(left, right)
    if len(b) - start < _FEWEST_FOR_SHORTCUT:
        yield from zip(a, b, strict=False)
        return
    yield from zip(a[:start], b, strict=False)
    for _, i, i_end, j, j_end in SequenceMatcher(None, left[start:], right[start:]).get_opcodes():
        yield from zip(a[start + i : start + i_end], b[start + j : start + j_end], strict=False)
