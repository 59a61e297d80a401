"""Captures `random`, at the two primitives on which its other functions are built.

`secrets`, `SystemRandom` and `os.urandom` are left alone: what they make must not be stored.
"""

import functools
import os
import zlib
from types import ModuleType
from typing import Any
from weakref import WeakKeyDictionary

from runreel.producers.capture.runtime.notes import read
from runreel.producers.patching.rebinding import rebind
from runreel.producers.patching.stand_ins import stand_in
from runreel.producers.sdk.lanes import Lane
from runreel.producers.sdk.scope import current, observed

_seeds: WeakKeyDictionary[Lane, int] = WeakKeyDictionary()


def patch(module: ModuleType) -> None:
    """Note the draws of the shared generator, and the seeds of generators that are given none."""
    shared = module._inst
    real, real_bits, real_gauss, real_seed = (
        shared.random,
        shared.getrandbits,
        shared.gauss,
        module.Random.seed,
    )

    def random() -> Any:
        return real() if current.get() is None else read(_seeded("random"), real)

    def own_random() -> Any:
        """For the generator's other methods, which a mock of the class's method must reach."""
        if current.get() is None:
            return type(shared).random(shared)
        return read(_seeded("random"), lambda: type(shared).random(shared))

    def own_bits(count: int, /) -> Any:
        if current.get() is None:
            return type(shared).getrandbits(shared, count)
        what, draw = _seeded(f"bits{count}"), type(shared).getrandbits
        return read(what, lambda: draw(shared, count), hex, _from_hex)

    def getrandbits(count: int, /) -> Any:
        if current.get() is None:
            return real_bits(count)
        return read(_seeded(f"bits{count}"), lambda: real_bits(count), hex, _from_hex)

    def gauss(mu: float = 0.0, sigma: float = 1.0) -> Any:
        """It keeps every second value for the next call, which may be in another run."""
        return mu + read(_seeded("gauss"), lambda: real_gauss(0.0, 1.0)) * sigma

    @functools.wraps(real_seed)
    def seed(self: Any, a: Any = None, version: int = 2) -> None:
        if a is None and current.get() is not None:
            a = int(read("seed", lambda: os.urandom(32).hex()), 16)
        elif self is shared and (scope := observed()):
            _seeds[scope.lane] = zlib.crc32(ascii(a).encode())
        real_seed(self, a, version)

    shared.random, shared.getrandbits = own_random, own_bits
    module.Random.seed = seed
    ours = {
        "random": stand_in(real, random),
        "getrandbits": stand_in(real_bits, getrandbits),
        "gauss": stand_in(real_gauss, gauss),
        "seed": shared.seed,
    }
    # A mock stays, since whoever made it will put back what was there before.
    rebind(module, {name: ours[name] for name in ours if _is_of(shared, getattr(module, name))})


def _from_hex(text: str) -> int:
    return int(text, 16)


def _is_of(generator: object, method: object) -> bool:
    return getattr(method, "__self__", None) is generator


def _seeded(what: str) -> str:
    """Add the lane's seed to a note's name, so that one seed's values never answer for another."""
    scope = observed()
    seed = _seeds.get(scope.lane) if scope else None
    return what if seed is None else f"{what}@{seed:x}"
