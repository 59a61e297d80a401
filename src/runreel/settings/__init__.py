"""Settings: from arguments, then RUNREEL_* variables, then runreel.toml, then the local stack."""

import json
import logging
import os
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

from runreel.errors import RunreelError, UnreadableSettings
from runreel.locks import is_locked
from runreel.settings.conversion import TYPES, converted
from runreel.settings.groups import (
    MIB,
    AlertSettings,
    AssemblySettings,
    CaptureSettings,
    DeliverySettings,
    Folders,
    GatewaySettings,
    KafkaSettings,
    Limits,
    MaintenanceSettings,
    MonitoringSettings,
    RedactionSettings,
    ReplaySettings,
    Rewrite,
    RuleSettings,
    Settings,
    WarehouseSettings,
    fingerprint,
)

__all__ = [
    "EMBEDDED",
    "MIB",
    "AlertSettings",
    "AssemblySettings",
    "CaptureSettings",
    "DeliverySettings",
    "Folders",
    "GatewaySettings",
    "KafkaSettings",
    "Limits",
    "MaintenanceSettings",
    "MonitoringSettings",
    "RedactionSettings",
    "Refusal",
    "ReplaySettings",
    "Rewrite",
    "RuleSettings",
    "Settings",
    "WarehouseSettings",
    "fingerprint",
    "load",
    "on_stack",
    "unread_variables",
]

EMBEDDED = "embedded"
"""As the value of `kafka`: use none, even while the local stack is up."""
_SECRET = (
    *("webhook", "catalog", "kafka_properties", "token", "upstreams", "schema_registry"),
    *("judge_url", "judge_api_key"),
)
_RULES = ("redact", "redact_paths", "redact_function", "ignore_hosts", "skip_capture")


def load(*, on_fault: Callable[[str], None] | None = None, **arguments: Any) -> Settings:
    """Read the settings. A bad one raises, or with `on_fault` is reported and left out.

    If what was left out may have been a rule of redaction, these settings store no payloads.
    """
    unsafe: list[str] = []

    def fault(message: str, may_hide: bool = True) -> None:
        if on_fault is None:
            raise RunreelError(message)
        on_fault(f"{message}; {'no payloads are stored' if may_hide else 'it is ignored'}")
        unsafe.extend([message.partition(", not ")[0]] * may_hide)

    given = [(name, value, f"the argument {name}") for name, value in arguments.items()]
    values: dict[str, Any] = {}
    for variable, meant in unread_variables(os.environ):
        if meant is None:  # it may be the user's own
            continue
        message = f"{variable} is not a setting (is RUNREEL_{meant.upper()} meant?)"
        if on_fault:
            fault(message, _is_for_hiding(meant))
        else:
            _warn_once(message)
    for name, value, origin in (*_from_file(fault), *_from_environment(), *given):
        if name not in TYPES:
            may_hide = _is_for_hiding(_nearest(name) or name) or _holds_a_rule(value)
            fault(f"{origin} is not a setting; docs/settings.md lists them", may_hide)
        elif _holds_a_rule(value):
            fault(f"{origin} holds a rule of redaction, which belongs above the first [table]")
        elif value is not None:
            try:
                value = converted(name, value)
            except ValueError as error:
                shown = f", not {value!r}" * (name not in _SECRET)
                fault(f"{origin} must be {error}{shown}", _is_for_hiding(name))
            else:
                values[name] = values.get(name, {}) | value if isinstance(value, dict) else value
    if unsafe:  # going on without the rule would store what it was meant to hide
        values["redact_function"] = Refusal(unsafe[0])
    settings = Settings(**values)
    try:
        if "kafka" not in values and any(map(is_locked, settings.stack_folder.glob("*.running"))):
            return on_stack(settings)
    except (OSError, ValueError, LookupError, TypeError) as error:
        fault(f"cannot read the local stack in {settings.stack_folder}: {error}", may_hide=False)
    return replace(settings, kafka=None) if settings.kafka in (EMBEDDED, "") else settings


def on_stack(settings: Settings) -> Settings:
    """The same settings, pointed at the servers of `runreel up`."""
    addresses = json.loads((settings.stack_folder / "addresses.json").read_text())
    if settings.warehouse or settings.catalog:
        return replace(settings, kafka=addresses["kafka"], on_stack=True)
    return replace(settings, **addresses, on_stack=True)


def _from_file(fault: Callable[[str], None]) -> Iterator[tuple[str, Any, str]]:
    path = Path(os.environ.get("RUNREEL_CONFIG") or "runreel.toml")
    if not (os.environ.get("RUNREEL_CONFIG") or os.path.lexists(path)):
        return
    import tomllib

    try:
        table = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError, RecursionError) as error:
        fault(f"cannot read {path}: {error}")
        return
    for name, value in table.items():
        yield name, value, f"{name} in {path}"


def _from_environment() -> Iterator[tuple[str, Any, str]]:
    for variable, value in os.environ.items():
        if not variable.startswith("RUNREEL_") or not value:
            continue
        name = variable.removeprefix("RUNREEL_").lower()
        if name in TYPES:
            yield name, value, variable
        elif name.startswith("kafka_"):
            key = name.removeprefix("kafka_").replace("_", ".")
            yield "kafka_properties", {key: value}, variable
        elif name.startswith("catalog_"):
            key = name.removeprefix("catalog_").replace("__", ".").replace("_", "-")
            yield "catalog", {key: value}, variable


@dataclass(frozen=True)
class Refusal:
    """As the `redact_function`, it lets no payload be stored."""

    reason: str

    def __call__(self, text: str) -> str:
        """Always raises UnreadableSettings."""
        raise UnreadableSettings(self.reason)


def unread_variables(environment: Mapping[str, str]) -> Iterator[tuple[str, str | None]]:
    """Each RUNREEL_* variable that nothing reads, and the setting that it nearly names, if any."""
    for variable, value in sorted(environment.items()):
        name = variable.upper().removeprefix("RUNREEL_").lower()
        if not (value and variable.upper().startswith("RUNREEL_")):
            continue
        is_read = variable.startswith("RUNREEL_") and (
            name in (*TYPES, "config", "replaying") or name.startswith(("kafka_", "catalog_"))
        )
        if not is_read:
            yield variable, _nearest(name)


def _nearest(name: str) -> str | None:
    import difflib

    near = difflib.get_close_matches(name.lower(), [*TYPES, "config"], n=1, cutoff=0.8)
    return near[0] if near else "redact" if "redact" in name.lower() else None


def _is_for_hiding(name: str) -> bool:
    return name.startswith("redact") or name in ("ignore_hosts", "skip_capture", "config")


def _holds_a_rule(value: Any) -> bool:
    """In TOML a line that is added at the end belongs to the last table."""
    return isinstance(value, Mapping) and any(
        _holds_a_rule(inner) or (key in _RULES and not isinstance(inner, Mapping))
        for key, inner in value.items()
    )


@cache
def _warn_once(message: str) -> None:
    logging.getLogger("runreel").warning("runreel: %s", message)
