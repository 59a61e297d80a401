"""The settings, in groups. A component asks for the group that it needs, and `Settings` is all.

docs/settings.md says what each setting does.
"""

import os
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import xxhash

Rewrite = Callable[[str], str]
Services = Mapping[str, Mapping[str, Any]]
MIB = 1 << 20


def _user_folder(kind: str) -> Path:
    """For a user with no home, as in some containers, one in the temporary folder."""
    import platformdirs

    with suppress(RuntimeError, KeyError):
        if (folder := Path(getattr(platformdirs, f"user_{kind}_dir")("runreel"))).is_absolute():
            return folder
    return Path(os.environ.get("TMPDIR") or "/tmp", f"runreel-{os.getuid()}", kind)


@dataclass(frozen=True, kw_only=True)
class Folders:
    """Where runreel keeps its own files."""

    home: Path = field(default_factory=lambda: _user_folder("data"))
    cache: Path = field(default_factory=lambda: _user_folder("cache"))

    @property
    def stack_folder(self) -> Path:
        """Where `runreel up` keeps its servers' data."""
        return self.home / "stack"


@dataclass(frozen=True, kw_only=True)
class KafkaSettings:
    """How to reach Kafka, and what its topics are called."""

    kafka: str | None = None
    kafka_properties: Mapping[str, str] = field(default_factory=dict, repr=False)
    topic_prefix: str = "runreel"
    partitions: int = 4
    max_message_bytes: int = 900_000
    schema_registry: str | None = field(default=None, repr=False)
    on_stack: bool = False
    """Whether Kafka and S3 are those of `runreel up`. Found out, never set."""

    def topic(self, name: str) -> str:
        """The full name of a topic, such as `events`, or of a consumer group."""
        return f"{self.topic_prefix}.{name}"


@dataclass(frozen=True, kw_only=True)
class WarehouseSettings(Folders):
    """Where the tables are."""

    warehouse: str | None = None
    catalog: Mapping[str, str] = field(default_factory=dict, repr=False)
    namespace: str = "runreel"


@dataclass(frozen=True, kw_only=True)
class MaintenanceSettings:
    """When the tables are tidied, and how long steps are kept."""

    maintain_seconds: float = 60.0
    sink_maintains: bool = True
    grace_seconds: float = 3600.0
    keep_good_steps_days: float | None = None
    keep_steps_days: float | None = None


@dataclass(frozen=True, kw_only=True)
class Limits:
    """The largest input that is taken."""

    max_payload_bytes: int = 64 * MIB
    max_request_bytes: int = 64 * MIB
    max_steps: int = 100_000
    max_depth: int = 200


@dataclass(frozen=True, kw_only=True)
class RedactionSettings:
    """What the user wants hidden, beside credentials."""

    redact: tuple[str, ...] = ()
    redact_paths: tuple[str, ...] = ()
    redact_function: Rewrite | None = None


@dataclass(frozen=True, kw_only=True)
class CaptureSettings(Limits, RedactionSettings):
    """What is recorded of a run, and under which service's name."""

    service: str = "default"
    version: str | None = None
    ignore_hosts: tuple[str, ...] = ()
    capture_chance: bool = True
    skip_capture: tuple[str, ...] = ()
    watch: bool = True
    send_traceparent: bool = True


@dataclass(frozen=True, kw_only=True)
class DeliverySettings(KafkaSettings, WarehouseSettings):
    """How events get from a process to Kafka, or to the embedded warehouse."""

    flush_seconds: float = 5.0
    flush_each_run: bool | None = None
    catch_sigterm: bool = True
    heartbeat_seconds: float = 30.0
    max_spool_bytes: int = 1024 * MIB
    max_buffer_bytes: int = 256 * MIB

    @property
    def destination(self) -> str:
        """Names where events go, so that a spool is only ever delivered there."""
        if self.on_stack:  # its ports may change from one `up` to the next
            return f"stack-{fingerprint(self.topic_prefix)}"
        if self.kafka:
            brokers = sorted(broker.strip() for broker in self.kafka.split(","))
            return f"kafka-{fingerprint(*brokers, self.topic_prefix)}"
        return f"embedded-{fingerprint(self.warehouse or '', self.namespace)}"


@dataclass(frozen=True, kw_only=True)
class AssemblySettings:
    """How long the pipeline waits for more of a run, and for more runs."""

    abandon_seconds: float = 120.0
    fragment_seconds: float = 600.0
    trace_seconds: float = 20.0
    commit_seconds: float = 2.0


@dataclass(frozen=True, kw_only=True)
class ByService:
    """For the groups whose values can differ from one service to the next."""

    services: Services = field(default_factory=dict)

    def for_service(self, service: str | None) -> Self:
        """With that service's own values. Its rules and severities add to everyone's."""
        given = self.services.get(service or "", {})
        own = {name: value for name, value in given.items() if hasattr(self, name)}
        if own and isinstance(self, RuleSettings):
            own["rules"] = tuple(dict.fromkeys((*self.rules, *own.get("rules", ()))))
            own["severities"] = {**self.severities, **own.get("severities", {})}
        return replace(self, **own) if own else self


@dataclass(frozen=True, kw_only=True)
class RuleSettings(ByService, Folders):
    """How runs are priced, flagged and scored."""

    prices: Mapping[str, str] = field(default_factory=dict)
    loop_repeats: int = 3
    budget_steps: int | None = None
    budget_tokens: int | None = None
    budget_usd: float | None = None
    budget_seconds: float | None = None
    severities: Mapping[str, str] = field(default_factory=dict)
    rules: tuple[str, ...] = ()
    detectors: Path | None = None
    rule_seconds: float = 10.0

    @property
    def detectors_folder(self) -> Path:
        """Where `runreel learn` stores its detectors."""
        return self.detectors or self.home / "detectors"


@dataclass(frozen=True, kw_only=True)
class AlertSettings(ByService):
    """When a failure rate raises an alert, where alerts go, and the user's own Faust agents."""

    spike_seconds: float = 300.0
    spike_ratio: float = 2.0
    spike_failures: int = 5
    webhook: str | None = field(default=None, repr=False)
    webhook_rules: tuple[str, ...] = ()
    stream_agents: tuple[str, ...] = ()


@dataclass(frozen=True, kw_only=True)
class ReplaySettings(ByService):
    """Which code replays a service's runs, and what it may reach."""

    agent: str | None = None
    check: str | None = None
    allow: tuple[str, ...] = ()


@dataclass(frozen=True, kw_only=True)
class GatewaySettings:
    """Who may send to the gateway, and where its proxy forwards."""

    token: str | None = field(default=None, repr=False)
    upstreams: Mapping[str, str] = field(default_factory=dict, repr=False)


@dataclass(frozen=True, kw_only=True)
class MonitoringSettings:
    """How a job logs, and where it serves its metrics."""

    metrics_address: str | None = None
    log_format: str = "text"


@dataclass(frozen=True, kw_only=True)
class JudgeSettings:
    """Which model judges runs, unless a command names another."""

    judge_model: str | None = None
    judge_url: str | None = field(default=None, repr=False)
    judge_api_key: str | None = field(default=None, repr=False)


@dataclass(frozen=True, kw_only=True)
class Settings(
    JudgeSettings,
    CaptureSettings,
    DeliverySettings,
    AssemblySettings,
    RuleSettings,
    AlertSettings,
    MaintenanceSettings,
    ReplaySettings,
    GatewaySettings,
    MonitoringSettings,
):
    """Every setting. It is for a command or a job, which hands each part its group."""


def fingerprint(*parts: str) -> str:
    """A short name that is the same for the same parts."""
    return xxhash.xxh3_64_hexdigest("\0".join(parts).encode(errors="replace"))[:12]
