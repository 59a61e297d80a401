"""What a check says."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Finding:
    """One line of `runreel doctor`. `advice` says what to do, and is None when all is well."""

    check: str
    level: Literal["ok", "warning", "fault"]
    detail: str
    advice: str | None = None


def ok(check: str, detail: str) -> Finding:
    """Nothing needs doing."""
    return Finding(check, "ok", detail)


def warning(check: str, detail: str, advice: str) -> Finding:
    """It works, but is slow, at risk, or probably not what was meant."""
    return Finding(check, "warning", detail, advice)


def fault(check: str, detail: str, advice: str) -> Finding:
    """Runs are not being stored, or some will be lost."""
    return Finding(check, "fault", detail, advice)


def size(count: int) -> str:
    """Bytes for a person to read, such as `1.5 MiB`."""
    for unit, shift in (("GiB", 30), ("MiB", 20), ("KiB", 10)):
        if count >> shift:
            return f"{count / (1 << shift):,.1f} {unit}"
    return f"{count} bytes"


def span(seconds: float) -> str:
    """A duration for a person to read, such as `3 hours`."""
    for unit, length in (("days", 86_400), ("hours", 3600), ("minutes", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:,.0f} {unit}"
    return f"{max(seconds, 0):.0f} s"
