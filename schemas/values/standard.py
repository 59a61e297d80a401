"""The standard library's value types that are written as a string or a short list."""

import base64
import datetime as dt
from collections.abc import Callable
from importlib import import_module
from typing import Any, NamedTuple

TAG = "$"


class Form(NamedTuple):
    """How one type is stored: its tag, and the functions to and from plain JSON."""

    name: str
    write: Callable[[Any], Any]
    read: Callable[[Any], Any]


def _base64(value: bytes | bytearray) -> str:
    return base64.b64encode(value).decode()


def _write_moment(value: dt.datetime | dt.time) -> Any:
    zone, name = getattr(value.tzinfo, "key", None), value.tzname()
    if not zone and name and name != dt.timezone(value.utcoffset() or dt.timedelta()).tzname(None):
        return [value.isoformat(), None, value.fold, name]
    return [value.isoformat(), zone, value.fold] if zone or value.fold else value.isoformat()


def _moment_reader(kind: type[dt.datetime] | type[dt.time]) -> Callable[[Any], Any]:
    def read(written: Any) -> Any:
        if isinstance(written, str):
            return kind.fromisoformat(written)
        text, zone, fold, *name = written
        moment = kind.fromisoformat(text).replace(fold=fold)
        if name:
            return moment.replace(tzinfo=dt.timezone(moment.utcoffset() or dt.timedelta(), *name))
        return moment.replace(tzinfo=_late("zoneinfo", "ZoneInfo")(zone)) if zone else moment

    return read


def _late(module: str, name: str) -> Callable[..., Any]:
    """Wrap a class so that it is imported on first use, and does not slow every agent's start."""
    return lambda *arguments: getattr(import_module(module), name)(*arguments)


def _by_text(module: str, *names: str) -> dict[tuple[str, str], Form]:
    package = module.partition(".")[0]
    return {(package, name): Form(name, str, _late(module, name)) for name in names}


BY_TYPE: dict[tuple[str, str], Form] = {
    ("builtins", "bytes"): Form("bytes", _base64, base64.b64decode),
    ("builtins", "bytearray"): Form("bytearray", _base64, lambda v: bytearray(base64.b64decode(v))),
    ("builtins", "int"): Form("int", hex, lambda v: int(v, 16)),
    ("builtins", "float"): Form("float", repr, float),
    ("builtins", "complex"): Form("complex", repr, complex),
    ("builtins", "range"): Form("range", lambda v: [v.start, v.stop, v.step], lambda v: range(*v)),
    ("datetime", "datetime"): Form("datetime", _write_moment, _moment_reader(dt.datetime)),
    ("datetime", "time"): Form("time", _write_moment, _moment_reader(dt.time)),
    ("datetime", "date"): Form("date", str, dt.date.fromisoformat),
    ("datetime", "timedelta"): Form(
        "timedelta", lambda v: [v.days, v.seconds, v.microseconds], lambda v: dt.timedelta(*v)
    ),
    ("datetime", "timezone"): Form(
        "timezone",
        lambda v: v.utcoffset(None).total_seconds(),
        lambda v: dt.timezone(dt.timedelta(seconds=v)),
    ),
    ("fractions", "Fraction"): Form(
        "Fraction",
        lambda v: [hex(v.numerator), hex(v.denominator)],
        lambda v: _late("fractions", "Fraction")(int(v[0], 16), int(v[1], 16)),
    ),
    **_by_text("decimal", "Decimal"),
    **_by_text("uuid", "UUID"),
    **_by_text("zoneinfo", "ZoneInfo"),
    **_by_text("pathlib", "PosixPath", "PurePosixPath", "PureWindowsPath"),
    **_by_text("ipaddress", "IPv4Address", "IPv4Network", "IPv4Interface"),
    **_by_text("ipaddress", "IPv6Address", "IPv6Network", "IPv6Interface"),
    **_by_text("pydantic", "AnyUrl", "AnyHttpUrl", "HttpUrl", "FileUrl"),
}
BY_NAME = {form.name: form for form in BY_TYPE.values()}


def form_of(kind: type) -> Form | None:
    """Look up how a type is stored. None if it is not one of these, as a subclass is not."""
    return BY_TYPE.get((kind.__module__.partition(".")[0], kind.__name__))
