"""Settings: from arguments, then RUNREEL_* variables, then runreel.toml, then the local stack."""

import json
import logging
import os
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, fields, replace
from functools import cache
from pathlib import Path
from typing import Any

import xxhash

from runreel.errors import RunreelError, UnreadableSettings
from runreel.locks import is_locked

Rewrite = Callable[[str], str]
Services = Mapping[str, Mapping[str, Any]]
MIB = 1 << 20
EMBEDDED = "embedded"
"""As the value of `kafka`: use none, even while the local stack is up."""


def _user_folder(kind: str) -> Path:
    """For a user with no home, as in some containers, one in the temporary folder."""
    import platformdirs

    with suppress(RuntimeError, KeyError):
        if (folder := Path(getattr(platformdirs, f"user_{kind}_dir")("runreel"))).is_absolute():
            return folder
    return Path(os.environ.get("TMPDIR") or "/tmp", f"runreel-{os.getuid()}", kind)


@dataclass(frozen=True, kw_only=True)
class Settings:
    """Every setting. docs/settings.md says what each one does."""

    home: Path = field(default_factory=lambda: _user_folder("data"))
    cache: Path = field(default_factory=lambda: _user_folder("cache"))
    service: str = "default"
    version: str | None = None
    agent: str | None = None
    check: str | None = None
    allow: tuple[str, ...] = ()

    kafka: str | None = None
    kafka_properties: Mapping[str, str] = field(default_factory=dict, repr=False)
    topic_prefix: str = "runreel"
    partitions: int = 4
    max_message_bytes: int = 900_000

    warehouse: str | None = None
    catalog: Mapping[str, str] = field(default_factory=dict, repr=False)
    namespace: str = "runreel"

    redact: tuple[str, ...] = ()
    redact_paths: tuple[str, ...] = ()
    redact_function: Rewrite | None = None
    ignore_hosts: tuple[str, ...] = ()
    capture_chance: bool = True
    watch: bool = True
    send_traceparent: bool = True
    prices: Mapping[str, str] = field(default_factory=dict)

    flush_seconds: float = 5.0
    flush_each_run: bool | None = None
    catch_sigterm: bool = True
    heartbeat_seconds: float = 30.0
    abandon_seconds: float = 120.0
    fragment_seconds: float = 600.0
    commit_seconds: float = 2.0

    maintain_seconds: float = 60.0
    sink_maintains: bool = True
    grace_seconds: float = 3600.0
    keep_good_steps_days: float | None = None
    keep_steps_days: float | None = None

    token: str | None = field(default=None, repr=False)
    upstreams: Mapping[str, str] = field(default_factory=dict, repr=False)
    schema_registry: str | None = field(default=None, repr=False)
    trace_seconds: float = 20.0

    metrics_address: str | None = None
    log_format: str = "text"

    loop_repeats: int = 3
    budget_steps: int | None = None
    budget_tokens: int | None = None
    budget_usd: float | None = None
    budget_seconds: float | None = None
    severities: Mapping[str, str] = field(default_factory=dict)
    rules: tuple[str, ...] = ()
    detectors: Path | None = None
    spike_seconds: float = 300.0
    spike_ratio: float = 2.0
    spike_failures: int = 5
    webhook: str | None = field(default=None, repr=False)
    webhook_rules: tuple[str, ...] = ()
    services: Services = field(default_factory=dict)

    max_payload_bytes: int = 64 * MIB
    max_request_bytes: int = 64 * MIB
    max_steps: int = 100_000
    max_depth: int = 200
    max_spool_bytes: int = 1024 * MIB
    max_buffer_bytes: int = 256 * MIB

    on_stack: bool = False
    """Whether Kafka and S3 are those of `runreel up`. Found out, never set."""

    @property
    def stack_folder(self) -> Path:
        return self.home / "stack"

    @property
    def detectors_folder(self) -> Path:
        return self.detectors or self.home / "detectors"

    @property
    def destination(self) -> str:
        """Names where events go, so that a spool is only ever delivered there."""
        if self.on_stack:  # its ports may change from one `up` to the next
            return f"stack-{fingerprint(self.topic_prefix)}"
        if self.kafka:
            brokers = sorted(broker.strip() for broker in self.kafka.split(","))
            return f"kafka-{fingerprint(*brokers, self.topic_prefix)}"
        return f"embedded-{fingerprint(self.warehouse or '', self.namespace)}"

    def topic(self, name: str) -> str:
        return f"{self.topic_prefix}.{name}"

    def for_service(self, service: str | None) -> "Settings":
        """With that service's own values. Its rules and severities add to everyone's."""
        own = dict(self.services.get(service or "", {}))
        if not own:
            return self
        own["rules"] = tuple(dict.fromkeys((*self.rules, *own.get("rules", ()))))
        own["severities"] = {**self.severities, **own.get("severities", {})}
        return replace(self, **own)


def fingerprint(*parts: str) -> str:
    return xxhash.xxh3_64_hexdigest("\0".join(parts).encode(errors="replace"))[:12]


_TYPES = {each.name: each.type for each in fields(Settings) if each.name != "on_stack"}
_COLLECTIONS = (tuple[str, ...], Mapping[str, str], Services)
_OPTIONAL = {bool | None: bool, int | None: int, float | None: float, Path | None: Path}
_BY_SERVICE = ("agent", "check", "loop_repeats", "budget_", "severities", "rules", "spike_")
_SECRET = ("webhook", "catalog", "kafka_properties", "token", "upstreams", "schema_registry")
_RULES = ("redact", "redact_paths", "redact_function", "ignore_hosts")
_PRICED = ("input", "output", "cache_read", "cache_write")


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
    for variable, meant in _misspelt_variables():
        message = f"{variable} is not a setting (is RUNREEL_{meant.upper()} meant?)"
        if on_fault:
            fault(message, _is_for_hiding(meant))
        else:
            _warn_once(message)
    for name, value, origin in (*_from_file(fault), *_from_environment(), *given):
        if name not in _TYPES:
            may_hide = _is_for_hiding(_nearest(name) or name) or _holds_a_rule(value)
            fault(f"{origin} is not a setting; docs/settings.md lists them", may_hide)
        elif _holds_a_rule(value):
            fault(f"{origin} holds a rule of redaction, which belongs above the first [table]")
        elif value is not None:
            try:
                value = _checked(name, _convert(_TYPES[name], value))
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
        if name in _TYPES:
            yield name, value, variable
        elif name.startswith("kafka_"):
            key = name.removeprefix("kafka_").replace("_", ".")
            yield "kafka_properties", {key: value}, variable
        elif name.startswith("catalog_"):
            key = name.removeprefix("catalog_").replace("__", ".").replace("_", "-")
            yield "catalog", {key: value}, variable


@dataclass(frozen=True)
class _Named:
    """A function given as module:function. Only processes that use it import it."""

    reference: str

    def __call__(self, text: str) -> str:
        import pkgutil

        rewritten: str = pkgutil.resolve_name(self.reference)(text)
        return rewritten


@dataclass(frozen=True)
class Refusal:
    """As the `redact_function`, it lets no payload be stored."""

    reason: str

    def __call__(self, text: str) -> str:
        raise UnreadableSettings(self.reason)


def _misspelt_variables() -> Iterator[tuple[str, str]]:
    """Each with the setting that it comes near. Any other name may be the user's own."""
    for variable, value in os.environ.items():
        name = variable.upper().removeprefix("RUNREEL_").lower()
        if not (value and variable.upper().startswith("RUNREEL_")):
            continue
        is_read = variable.startswith("RUNREEL_") and (
            name in (*_TYPES, "config", "replaying") or name.startswith(("kafka_", "catalog_"))
        )
        if not is_read and (meant := _nearest(name)):
            yield variable, meant


def _nearest(name: str) -> str | None:
    import difflib

    near = difflib.get_close_matches(name.lower(), [*_TYPES, "config"], n=1, cutoff=0.8)
    return near[0] if near else "redact" if "redact" in name.lower() else None


def _is_for_hiding(name: str) -> bool:
    return name.startswith("redact") or name in ("ignore_hosts", "config")


def _holds_a_rule(value: Any) -> bool:
    """In TOML a line that is added at the end belongs to the last table."""
    return isinstance(value, Mapping) and any(
        _holds_a_rule(inner) or (key in _RULES and not isinstance(inner, Mapping))
        for key, inner in value.items()
    )


@cache
def _warn_once(message: str) -> None:
    logging.getLogger("runreel").warning("runreel: %s", message)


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
    converted = {}
    for name, value in table.items():
        if not (name in _TYPES and name.startswith(_BY_SERVICE)):
            raise ValueError(f"settings that can differ by service, which {name} cannot")
        try:
            converted[name] = _checked(name, _convert(_TYPES[name], value))
        except ValueError as error:
            raise ValueError(f"tables whose {name} is {error}") from None
    return converted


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
