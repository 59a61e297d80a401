"""What each run of the harness does, as a function of its key, so that anyone can check it."""

import random
from dataclasses import dataclass


@dataclass(frozen=True)
class Script:
    calls: list[tuple[dict, object]]
    """The arguments and result of each step."""
    pause: float
    raises: bool
    labelled_bad: bool


def script_of(key):
    """Requests repeat the ones before, so they travel as deltas, and some results need chunks."""
    chance, history, calls = random.Random(key), [], []
    for _ in range(chance.randint(1, 6)):
        history = [*history, chance.randbytes(chance.randint(20, 200)).hex()]
        large = chance.random() < 0.002
        result = chance.randbytes(150_000) if large else {"found": chance.randbytes(30).hex()}
        calls.append(({"key": key, "history": history}, result))
    pause = chance.choices([0, 0.1, 2], [5, 10, 1])[0]
    return Script(calls, pause, chance.random() < 0.1, chance.random() < 0.02)
