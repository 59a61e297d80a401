"""Captures `time` and `datetime`."""

import datetime as dt
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any
from weakref import WeakKeyDictionary

from runreel.producers.capture.reads import goes_unnoted, read
from runreel.producers.capture.rebinding import Function, StandIn, rebind, set_method
from runreel.producers.scope import Player, current

_PER_SECOND = {
    **dict.fromkeys(("time", "monotonic", "perf_counter"), 1),
    **dict.fromkeys(("time_ns", "monotonic_ns", "perf_counter_ns"), 10**9),
}
# For each replay and counter: its last reading, and the replay's time then.
_readings: WeakKeyDictionary[Player, dict[str, tuple[float, int]]] = WeakKeyDictionary()


def patch(time: ModuleType) -> None:
    replacements = {name: _counter(name, getattr(time, name)) for name in _PER_SECOND}
    for name in ("gmtime", "localtime"):
        replacements[name] = _calendar(time, getattr(time, name))
    for name, takes in (("strftime", 2), ("asctime", 1)):
        replacements[name] = _formatter(getattr(time, name), takes, replacements["localtime"])
    rebind(time, replacements)
    _patch_class(dt.datetime, "now", dt.datetime.fromtimestamp)
    _patch_class(dt.datetime, "utcnow", _naive_utc)
    _patch_class(dt.date, "today", None)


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
        if caller and goes_unnoted(str(caller.f_globals.get("__name__"))):
            return original()
        if scope.player is None:
            return read(f"time.{name}", original)

        def remember(value: Any, player: Player = scope.player) -> Any:
            _readings.setdefault(player, {})[name] = value, player.clock.now_us
            return value

        return read(
            f"time.{name}", original, rebuild=remember, invent=lambda p: remember(invent(p))
        )

    return StandIn(original, call)


def _calendar(time: ModuleType, original: Function) -> Function:
    def call(seconds: float | None = None, /) -> Any:
        if seconds is not None or current.get() is None:
            return original(seconds)
        return read(
            f"time.{original.__name__}",
            original,
            lambda moment: [*moment, moment.tm_zone, moment.tm_gmtoff],
            time.struct_time,
            lambda player: original(player.clock.now_us / 1e6),
        )

    return StandIn(original, call)


def _formatter(original: Function, takes: int, localtime: Function) -> Function:
    def call(*args: Any) -> Any:
        reads_the_clock = len(args) == takes - 1 and current.get() is not None
        return original(*args, localtime()) if reads_the_clock else original(*args)

    return StandIn(original, call)


def _naive_utc(seconds: float) -> dt.datetime:
    return dt.datetime.fromtimestamp(seconds, dt.UTC).replace(tzinfo=None)


def _patch_class(owner: type, name: str, from_seconds: Function | None) -> None:
    """These classes are immutable, and putting a subclass in their place would break isinstance."""
    original = vars(owner)[name]

    def method(cls: Any, /, *args: Any, **kwargs: Any) -> Any:
        if current.get() is None:
            return original(cls, *args, **kwargs)
        zone = args[0] if args else kwargs.get("tz")

        kind = "datetime" if issubclass(cls, dt.datetime) else "date"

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

    method.__name__, method.__qualname__ = name, f"{owner.__name__}.{name}"
    method.__doc__ = original.__doc__
    set_method(owner, name, classmethod(method))
