"""Turns a setting's text or TOML value into its type, and checks it. Pure."""

import json
import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from runreel.schemas.capture_kinds import KINDS
from runreel.settings.groups import Rewrite, Services, Settings

TYPES = {each.name: each.type for each in fields(Settings) if each.name != "on_stack"}
_COLLECTIONS = (tuple[str, ...], Mapping[str, str], Services)
_OPTIONAL = {bool | None: bool, int | None: int, float | None: float, Path | None: Path}
_BY_SERVICE = ("agent", "check", "loop_repeats", "budget_", "severities", "rules", "spike_")
_PRICED = ("input", "output", "cache_read", "cache_write")


def converted(name: str, value: Any) -> Any:
    """The value as the setting `name` holds it. Raises ValueError with what was expected."""
    return _checked(name, _convert(TYPES[name], value))


@dataclass(frozen=True)
class _Named:
    """A function given as module:function. Only processes that use it import it."""

    reference: str

    def __call__(self, text: str) -> str:
        import pkgutil

        rewritten: str = pkgutil.resolve_name(self.reference)(text)
        return rewritten


def _checked(name: str, value: Any) -> Any:
    try:
        for pattern in value if name == "redact" else ():
            re.compile(pattern)
    except (re.error, OverflowError, RecursionError) as error:
        raise ValueError(f"regular expressions ({error})") from None
    if name == "redact" and any("\b" in pattern for pattern in value):
        raise ValueError("regular expressions with no backspace (write \\b in single quotes)")
    for key, price in value.items() if name == "prices" else ():
        kind = key.rpartition(".")[2]
        if kind not in _PRICED or not re.fullmatch(r"\d+\.?\d*(e-?\d+)?", price):
            raise ValueError(f"dollars for a million tokens, by model and then by {_PRICED}")
    if name == "severities" and set(value.values()) - {"failure", "warning", "off"}:
        raise ValueError("failure, warning or off for each rule")
    if name == "skip_capture":
        value = tuple(kind.strip() for each in value for kind in each.split(","))
        if set(value) - set(KINDS):
            raise ValueError(f"a list of some of {', '.join(KINDS)}")
    if name == "log_format" and value not in ("text", "json"):
        raise ValueError("text or json")
    if name == "metrics_address" and not (
        re.fullmatch(r"(\S+:)?\d{1,5}", value) and int(value.rpartition(":")[2]) < 1 << 16
    ):
        raise ValueError("a port, or host:port")
    if name in ("webhook", "schema_registry") and not re.match(r"https?://[^/\s]\S*$", value):
        raise ValueError("an http:// or https:// address")
    return value


def _of_service(table: Any) -> dict[str, Any]:
    if not isinstance(table, Mapping):
        raise ValueError("a table of settings for each service")
    own = {}
    for name, value in table.items():
        if not (name in TYPES and name.startswith(_BY_SERVICE)):
            raise ValueError(f"settings that can differ by service, which {name} cannot")
        try:
            own[name] = converted(name, value)
        except ValueError as error:
            raise ValueError(f"tables whose {name} is {error}") from None
    return own


def _convert(kind: Any, value: Any) -> Any:
    """Raises ValueError with what was expected."""
    kind = _OPTIONAL.get(kind, kind)
    if kind is bool:
        if str(value).lower() not in ("true", "false", "1", "0"):
            raise ValueError("true or false")
        return str(value).lower() in ("true", "1")
    if kind == Rewrite | None:
        if not (callable(value) or (isinstance(value, str) and ":" in value)):
            raise ValueError("a function, or module:function")
        return value if callable(value) else _Named(value)
    if isinstance(value, str) and value.startswith(('["', "{")) and kind in _COLLECTIONS:
        try:
            value = json.loads(value)
        except ValueError:
            raise ValueError("valid JSON") from None
    if kind == tuple[str, ...]:
        items = value if isinstance(value, list | tuple | set) else [value]
        if not all(isinstance(item, str) for item in items):
            raise ValueError("a list of text")
        return tuple(items)
    if kind in (int, float):
        try:
            number = kind(str(value))
        except ValueError:
            number = 0
        if not 0 < number < float("inf"):
            raise ValueError("a whole number above 0" if kind is int else "a number above 0")
        return number
    if kind in _COLLECTIONS:
        if not isinstance(value, Mapping):
            raise ValueError("a table of properties")
        if kind == Services:
            return {service: _of_service(table) for service, table in value.items()}
        return dict(_flatten(value))
    if not isinstance(value, str | int | float | os.PathLike):
        raise ValueError("text")
    try:
        return Path(str(value)).expanduser().absolute() if kind is Path else str(value)
    except (RuntimeError, OSError):
        raise ValueError("a path from a home or working folder that exists") from None


def _flatten(table: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    """TOML reads the unquoted key `s3.region` as a nested table."""
    for key, value in table.items():
        if isinstance(value, Mapping):
            yield from _flatten(value, f"{prefix}{key}.")
        else:
            yield prefix + key, str(value).lower() if isinstance(value, bool) else str(value)
