"""Seeded mutation of valid inputs, and a check that a parser fails only as it says it may."""

import json
import random
import re
import signal
import tracemalloc
from collections import Counter
from contextlib import contextmanager

INTEGERS = [0, 1, -1, 2, 200, 2**31 - 1, -(2**31), 2**40, 2**62, 2**63 - 1, -(2**63)]
FLOATS = [0.0, -1.5, 1e308, float("nan"), float("inf"), float("-inf")]
TEXTS = [
    "",
    " ",
    "é\x00\x1b[2J\u202e",
    "%s{0}\\",
    "'\"; --",
    "x" * 3000,
    "http://[",
    "../..",
    "1e999",
]
_SHAPES = [None, True, [], {}, [[]], [None], [{}], {"": {}}, "\ud800", 10**30, {"$ref": "#"}]
_FORMS = [
    {"$": form, "v": content, "class": "KeyError", "module": "builtins"}
    for form in ("int", "dict", "exception", "set", "range", "datetime", "deque", "bytes", [])
    for content in (None, [], [[[], 1]], "f" * 5000)
]
_TOKENS = [
    *(b"\xff" * 9 + b"\x01", b"\xfe" * 9 + b"\x01", b"\xfe\xff\xff\xff\x0f", b"\x7f\xff\xff\xff"),
    *(b"\0", b"\n", b"\n\n", b'"', b"\\ud800", b"[" * 2000, b"9" * 5000, b"NaN", b"data: ", b"}"),
]
_JSON = re.compile(rb"\{.*\}")
_CPU_SECONDS = 20  # for one input: only an endless loop gets here
_MEMORY = 32 << 20


def damaged(data, chance):
    data = bytearray(data)
    for _ in range(chance.choice([1, 1, 2, 5])):
        at, size = chance.randint(0, len(data)), chance.choice([1, 1, 4, 30])
        data[at : at + chance.choice([0, 1, size])] = chance.choice(
            [b"", chance.randbytes(size), chance.choice(_TOKENS), data[at // 2 : at // 2 + size]]
        )
    return bytes(data[: chance.randint(0, len(data))] if chance.random() < 0.1 else data)


def reshaped(value, chance):
    """The JSON value with one part missing, or of another shape."""
    if not (value and isinstance(value, dict | list)) or chance.random() < 0.1:
        return chance.choice(chance.choice([_SHAPES, _SHAPES, INTEGERS, FLOATS, TEXTS, _FORMS]))
    copy = value.copy()
    key = chance.choice(list(value) if isinstance(value, dict) else range(len(value)))
    if chance.random() < 0.1:
        del copy[key]
    else:
        copy[key] = reshaped(value[key], chance)
    return copy


def mutated(data, chance):
    """Mostly still JSON, or JSON in its frames, so that it gets past the first check."""
    spans = [(0, len(data)), *(found.span() for found in _JSON.finditer(data))]
    for start, end in (spans[0], chance.choice(spans)) if chance.random() < 0.8 else ():
        try:
            value = json.loads(data[start:end])
        except (ValueError, RecursionError):
            continue
        return data[:start] + json.dumps(reshaped(value, chance)).encode() + data[end:]
    return damaged(data, chance)


def fuzz(parse, samples, rounds, may_raise=(), mutate=mutated):
    """Returns how many inputs were "read" and "refused". The samples themselves must be read."""
    outcomes = Counter()
    for sample in samples:
        parse(sample)
    for seed in range(rounds):
        chance = random.Random(seed)
        data = mutate(chance.choice(samples), chance)
        try:
            with bounded(measure=seed % 8 == 0):
                parse(data)
        except may_raise:
            outcomes["refused"] += 1
        except BaseException as error:
            error.add_note(f"seed {seed}: {data!r:.2000}")
            raise
        else:
            outcomes["read"] += 1
    return outcomes


class Unbounded(BaseException):
    """Not an Exception, so that the code under test cannot catch it."""


@contextmanager
def bounded(measure=True, memory=_MEMORY):
    def hung(*_):
        raise Unbounded("it does not end")

    before = signal.signal(signal.SIGVTALRM, hung)
    signal.setitimer(signal.ITIMER_VIRTUAL, _CPU_SECONDS)
    if measure:
        tracemalloc.start()
    try:
        yield
    finally:
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, before)
        if peak > memory:
            raise Unbounded(f"it took {peak:,} bytes")
