"""Writes a request as its difference from an earlier one, and rebuilds it byte for byte."""

from collections import deque

import xxhash

from runreel.schemas.events import Delta, Step

_MIN_SIZE = 256  # below this a delta saves nothing
_ANCHOR = 64
_MAX_MISSES = 24
_BASES = 4  # conversations that one run can interleave and still find its own base
_MAX_SIZE = 1 << 30


class BrokenDelta(ValueError):
    """A request cannot be rebuilt."""


def digest(data: bytes) -> int:
    """The hash that a rebuilt request is checked against, signed so that it fits an Avro long."""
    return int.from_bytes(xxhash.xxh3_64_digest(data), "big", signed=True)


class DeltaWriter:
    """Shortens the requests of one run and source against its recent ones."""

    def __init__(self) -> None:
        self._bases: deque[tuple[int, bytes]] = deque(maxlen=_BASES)

    def shorten(self, step: Step) -> Step:
        """The step with a delta in place of its request, or as it is if that saves little."""
        request = step.request
        if request is None or len(request) < _MIN_SIZE:
            return step
        if self._bases:
            compared = [(base, common_ends(base[1], request)) for base in reversed(self._bases)]
            chosen, ends = max(compared, key=lambda each: sum(each[1]))
            literal, copies = difference(chosen[1], request, ends)
            if len(request) - len(literal) >= _MIN_SIZE // 2:
                if len(request) - len(literal) >= 0.9 * len(chosen[1]):
                    self._bases.remove(chosen)  # this request continues it and takes its place
                delta = Delta(
                    base=chosen[0], size=len(request), digest=digest(request), copies=copies
                )
                step = _with_delta(step, literal, delta)
        self._bases.append((step.seq, request))
        return step


def _with_delta(step: Step, literal: bytes, delta: Delta) -> Step:
    """As `dataclasses.replace` would, without going through every field."""
    shortened = object.__new__(Step)
    vars(shortened).update(vars(step), request=literal, delta=delta)
    return shortened


def difference(
    base: bytes, target: bytes, ends: tuple[int, int] | None = None
) -> tuple[bytes, list[int]]:
    """The bytes of `target` that `base` lacks, and the copies that supply the rest.

    A conversation usually grows in its middle, so the common start and end are nearly all of it.
    What lies between is searched at growing intervals, which finds long stretches that moved (a
    trimmed history, a changed system prompt) in time linear in the size.
    """
    head, tail = ends or common_ends(base, target)
    matches = [(0, 0, head)]  # position in the target, position in the base, length
    done, end, misses = head, len(target) - tail, 0
    probe, stride = done, _ANCHOR
    while probe + _ANCHOR <= end and misses < _MAX_MISSES and head + tail < len(base):
        found = base.find(target[probe : probe + _ANCHOR], head, len(base) - tail)
        if found < 0:
            probe, stride, misses = probe + stride, stride * 2, misses + 1
            continue
        back = _run_back(base, found, target, probe, min(found, probe - done))
        ahead = _run_forward(base, found, target, probe, min(len(base) - found, end - probe))
        matches.append((probe - back, found - back, back + ahead))
        misses += back + ahead < 16 * _ANCHOR  # short matches must not keep the search going
        probe = done = probe + ahead
        stride = _ANCHOR
    matches.append((end, len(base) - tail, tail))

    literals, copies, done = [], [], 0
    for position, offset, length in matches:
        if length:
            literals.append(target[done:position])
            copies += [position - done, offset, length]
            done = position + length
    return b"".join([*literals, target[done:]]), copies


def rebuild(base: bytes, literal: bytes, delta: Delta) -> bytes:
    """The request that `literal` and `delta` make of `base`. Raises BrokenDelta."""
    copies = delta.copies
    size = len(literal) + sum(copies[2::3])
    if len(copies) % 3 or min(copies, default=0) < 0 or not size == delta.size <= _MAX_SIZE:
        raise BrokenDelta("its delta is malformed")
    source, parts, taken = memoryview(base), list[bytes | memoryview](), 0
    for take, offset, length in zip(copies[::3], copies[1::3], copies[2::3], strict=True):
        parts += [literal[taken : taken + take], source[offset : offset + length]]
        taken += take
    parts.append(literal[taken:])
    hashed = xxhash.xxh3_64()  # before joining, so that a false size allocates nothing
    for part in parts:
        hashed.update(part)
    if int.from_bytes(hashed.digest(), "big", signed=True) != delta.digest:
        raise BrokenDelta("the rebuilt bytes do not match their hash")
    return b"".join(parts)


def common_ends(base: bytes, target: bytes) -> tuple[int, int]:
    """How many bytes agree at the start, and how many of the rest at the end."""
    most = min(len(base), len(target))
    head = _run_forward(base, 0, target, 0, most)
    return head, _run_back(base, len(base), target, len(target), most - head)


def _run_forward(a: bytes, i: int, b: bytes, j: int, most: int) -> int:
    """How many bytes agree from a[i] and b[j] on. Bisection keeps the comparing in C."""
    view, low, high = memoryview(b), 0, most
    while low < high:
        middle = (low + high + 1) // 2
        if a.startswith(view[j + low : j + middle], i + low):
            low = middle
        else:
            high = middle - 1
    return low


def _run_back(a: bytes, i: int, b: bytes, j: int, most: int) -> int:
    """How many bytes agree just before a[i] and b[j]."""
    view, low, high = memoryview(b), 0, most
    if most > 0 and a.startswith(view[j - most : j], i - most):  # as when text was only inserted
        return most
    while low < high:
        middle = (low + high + 1) // 2
        if a.startswith(view[j - middle : j - low], i - middle):
            low = middle
        else:
            high = middle - 1
    return low
