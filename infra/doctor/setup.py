"""Checks the settings, the variables, the installed packages and the user's rules."""

import re
from collections.abc import Iterator, Mapping
from importlib import metadata

from runreel import references
from runreel.errors import RunreelError
from runreel.infra.doctor.findings import Finding, fault, ok, warning
from runreel.settings import RuleSettings, Settings, unread_variables

_OF_THE_PIPELINE = re.compile(
    r"""(?!runreel\b)(?P<name>[\w.-]+)(\[.*\])?(==(?P<pin>[\w.]+))?"""
    r""".*; *extra == ["'](all|replay)["']"""
)


def of_settings(settings: Settings, faults: list[str]) -> Iterator[Finding]:
    """The `faults` that loading reported, and settings that contradict each other."""
    # A misspelt variable that costs no payloads is only a warning, which `of_variables` gives.
    faults = [each for each in faults if not each.endswith("meant?); it is ignored")]
    found = [fault("settings", each, "correct it") for each in faults]
    if settings.heartbeat_seconds >= settings.abandon_seconds:
        detail = "heartbeat_seconds is not below abandon_seconds, so idle runs are abandoned"
        found.append(warning("settings", detail, "leave room for several heartbeats"))
    if settings.kafka_properties and not settings.kafka:
        names = ", ".join(settings.kafka_properties)
        detail = f"there are Kafka properties ({names}) but no Kafka, so runs stay on this machine"
        found.append(warning("settings", detail, "put the brokers in RUNREEL_KAFKA"))
    mode = "the local stack" if settings.on_stack else "Kafka" if settings.kafka else "embedded"
    yield from found or [ok("settings", f"valid; mode: {mode}")]


def of_variables(environment: Mapping[str, str]) -> Iterator[Finding]:
    """Every RUNREEL_* variable that is ignored. Loading warns only of the near misses."""
    found = []
    for name, meant in unread_variables(environment):
        advice = f"did you mean RUNREEL_{meant.upper()}?" if meant else "see docs/settings.md"
        found.append(warning("variables", f"{name} is not a setting, and is ignored", advice))
    yield from found or [ok("variables", "every RUNREEL_* variable is a setting")]


def of_packages() -> Iterator[Finding]:
    """Whether the pipeline's packages are installed, at their pinned versions."""
    try:
        declared = metadata.requires("runreel") or []
    except metadata.PackageNotFoundError:
        yield warning("packages", "runreel is imported but not installed", "install it with pip")
        return
    pins = {found["name"]: found["pin"] for found in map(_OF_THE_PIPELINE.match, declared) if found}
    installed = {name: _version(name) for name in pins}
    missing = [name for name, version in installed.items() if version is None]
    wrong = [name for name, pin in pins.items() if pin and installed[name] not in (None, pin)]
    if missing:
        detail = f"the jobs and the warehouse need {', '.join(missing)}"
        yield warning("packages", detail, "install runreel[all], unless this machine only records")
    for name in wrong:
        # Beside a base install, another version is the agent's own affair.
        yield (warning if missing else fault)(
            "packages",
            f"{name} is {installed[name]}, and runreel[all] works only with {pins[name]}",
            f"pip install {name}=={pins[name]}",
        )
    if not missing and not wrong:
        yield ok("packages", "runreel[all] is installed, with its pinned versions")


def _version(name: str) -> str | None:
    try:
        return metadata.version(name)
    except metadata.PackageNotFoundError:
        return None


def of_rules(settings: RuleSettings) -> Iterator[Finding]:
    """Whether each of the user's rules imports. That runs their modules."""
    services = (None, *settings.services)
    rules = dict.fromkeys(rule for name in services for rule in settings.for_service(name).rules)
    found = []
    for rule in rules:
        try:
            references.load(rule)
        except RunreelError as error:
            advice = "neither job starts until it imports; check `rules` and PYTHONPATH"
            found.append(fault("rules", str(error), advice))
    yield from found or [ok("rules", f"{', '.join(rules)} imported" if rules else "none of yours")]
