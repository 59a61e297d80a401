"""Captures `time` and `datetime`."""

import _datetime  # type: ignore[import-not-found]
import datetime as dt
import operator
import sys
import time
from collections.abc import Callable
from types import BuiltinFunctionType, ModuleType
from typing import Any
from weakref import WeakKeyDictionary

from runreel.producers.capture.runtime.notes import is_never_noted, read
from runreel.producers.patching.rebinding import Function, rebind
from runreel.producers.patching.stand_ins import StandIn, original_of, set_method, stand_in
from runreel.producers.sdk.scope import Player, current

_PER_SECOND = {
    **dict.fromkeys(("time", "monotonic", "perf_counter"), 1),
    **dict.fromkeys(("time_ns", "monotonic_ns", "perf_counter_ns"), 10**9),
}
# For each replay and counter: its last reading, and the replay's time then.
_readings: WeakKeyDictionary[Player, dict[str, tuple[float, int]]] = WeakKeyDictionary()


# freezegun puts subclasses in the place of these, in each module that holds them by name.
_CLASSES: tuple[Any, ...] = tuple(
    c for c in _datetime.datetime.__mro__ if c.__module__ == "datetime"
)
_in_place: dict[str, object] = {}
"""What `time` holds for as long as no other code replaces it. None for what is still to patch."""


def patch(_: ModuleType) -> None:
    """Note the readings of `time`'s clocks, and of `datetime.now`, `utcnow` and `date.today`."""
    datetime, date = _CLASSES
    _patch_class(datetime, "now", datetime.fromtimestamp)
    _patch_class(datetime, "utcnow", _naive_utc)
    _patch_class(date, "today", None)
    _in_place.update(dict.fromkeys(filter(vars(time).__contains__, _READERS)))
    check_replaced_clocks()


def is_captured() -> bool:
    """Whether the clock has been patched in this process."""
    return bool(_in_place)


def check_replaced_clocks() -> list[str]:
    """Name the clocks that other code has replaced, and patch again those that it has put back.

    A mock is never wrapped, since whoever made it will put back what was there before.
    """
    held = vars(time)
    names = [] if (dt.datetime, dt.date) == _CLASSES else ["datetime"]
    if all(map(operator.is_, map(held.get, _in_place), _in_place.values())):
        return names
    bare = [name for name in _in_place if type(held.get(name)) is BuiltinFunctionType]
    if bare:
        rebind(time, {n: stand_in(held[n], _READERS[n](n, held[n]), "time") for n in bare})
    _in_place.update({name: held[name] for name in _in_place if type(held.get(name)) is StandIn})
    return [f"time.{name}" for name in _in_place if type(held.get(name)) is not StandIn] + names


def is_original(function: BuiltinFunctionType) -> bool:
    """Whether this built-in function reads the clock, and so does it unrecorded."""
    owner, name = function.__self__, function.__name__
    if isinstance(owner, type) and issubclass(owner, _CLASSES):
        return name in ("now", "today", "utcnow")
    return owner is time and name in _READERS


def _counter(name: str, original: Callable[[], Any]) -> Function:
    scale = _PER_SECOND[name]

    def invent(player: Player) -> Any:
        """Go on from the last reading, so that durations stay sensible."""
        now = player.clock.now_us
        first = (now * scale / 1e6 if name.startswith("time") else original(), now)
        value, then = _readings.setdefault(player, {}).get(name, first)
        value += (now - then + 100) * scale / 1e6  # each reading takes time, or a spin never ends
        return value if scale == 1 else int(value)

    def call() -> Any:
        scope = current.get()
        if scope is None:
            return original()
        # Every HTTP client times each of its calls.
        caller = sys._getframe().f_back
        if caller and is_never_noted(str(caller.f_globals.get("__name__"))):
            return original()
        if scope.player is None:
            return read(f"time.{name}", original)

        def remember(value: Any, player: Player = scope.player) -> Any:
            _readings.setdefault(player, {})[name] = value, player.clock.now_us
            return value

        return read(
            f"time.{name}", original, rebuild=remember, invent=lambda p: remember(invent(p))
        )

    return call


def _calendar(name: str, original: Function) -> Function:
    def call(seconds: float | None = None, /) -> Any:
        if seconds is not None or current.get() is None:
            return original(seconds)
        return read(
            f"time.{name}",
            original,
            lambda moment: [*moment, moment.tm_zone, moment.tm_gmtoff],
            time.struct_time,
            lambda player: original(player.clock.now_us / 1e6),
        )

    return call


def _formatter(name: str, original: Function) -> Function:
    takes = 2 if name == "strftime" else 1
    real = time.localtime
    localtime = _calendar("localtime", original_of(real) if type(real) is StandIn else real)

    def call(*args: Any) -> Any:
        reads_the_clock = len(args) == takes - 1 and current.get() is not None
        return original(*args, localtime()) if reads_the_clock else original(*args)

    return call


def _ctime(name: str, original: Function) -> Function:
    def call(seconds: float | None = None, /) -> Any:
        if seconds is not None:
            return original(seconds)
        return read(f"time.{name}", original, invent=lambda p: original(p.clock.now_us / 1e6))

    return call


def _numbered(name: str, original: Function) -> Function:
    def call(clock: int, /) -> Any:
        if current.get() is None:
            return original(clock)
        return read(f"time.{name}({clock})", lambda: original(clock))

    return call


_READERS: dict[str, Callable[[str, Function], Function]] = {
    **dict.fromkeys(_PER_SECOND, _counter),
    **dict.fromkeys(("gmtime", "localtime"), _calendar),
    **dict.fromkeys(("strftime", "asctime"), _formatter),
    **dict.fromkeys(("clock_gettime", "clock_gettime_ns"), _numbered),
    "ctime": _ctime,
}


def _naive_utc(seconds: float) -> dt.datetime:
    return dt.datetime.fromtimestamp(seconds, dt.UTC).replace(tzinfo=None)


def _patch_class(owner: type, name: str, from_seconds: Function | None) -> None:
    """Note a method of `datetime` or `date`, by changing the immutable class itself.

    Putting a subclass in its place would break `isinstance`.
    """
    original = vars(owner)[name]

    def method(cls: Any, /, *args: Any, **kwargs: Any) -> Any:
        if current.get() is None:
            return original(cls, *args, **kwargs)
        zone = args[0] if args else kwargs.get("tz")

        kind = "datetime" if issubclass(cls, _CLASSES[0]) else "date"

        def rebuild(text: str) -> Any:
            moment = cls.fromisoformat(text)
            return moment.astimezone(zone) if zone else moment

        return read(
            f"{kind}.{name}{'(tz)' if zone else ''}",
            lambda: original(cls, *args, **kwargs),
            lambda moment: moment.isoformat(),
            rebuild,
            lambda p: (from_seconds or cls.fromtimestamp)(p.clock.now_us / 1e6, *args, **kwargs),
        )

    set_method(owner, name, method)
