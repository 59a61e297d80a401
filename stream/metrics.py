"""The stream job's Prometheus metrics. docs/operations.md describes them."""

from prometheus_client import Counter, Gauge

from runreel.monitoring import DEAD_LETTERS
from runreel.schemas.events import RunEnded, RunStarted, Silence
from runreel.schemas.messages import Alert, Assembled, DeadLetter

LAG = Gauge("runreel_stream_lag_messages", "Messages of the events topic not read", ["partition"])
MESSAGES = Counter("runreel_stream_messages", "Messages read from the events topic")
OPEN_RUNS = Gauge("runreel_open_runs", "Runs that have begun and not ended")
HELD_BYTES = Gauge("runreel_held_bytes", "Events held for open runs")
RUNS = Counter("runreel_runs", "Runs that ended or fell silent", ["service", "outcome"])
FLAGS = Counter("runreel_flags", "Flags raised", ["service", "rule", "severity"])
DROPPED = Counter("runreel_dropped", "What agents say that they dropped", ["service", "what"])
AGENT_ERRORS = Counter("runreel_agent_errors", "Times that a Faust agent raised", ["agent"])
AGENT_STUCK = Gauge("runreel_agent_stuck", "1 while messages wait and it takes none", ["agent"])
AGENT_SKIPS = Counter("runreel_agent_skips", "Messages that agents could not be given", ["topic"])

_MOST_SERVICES = 200  # producers choose the names, and each is a series for ever
_services: set[str] = set()


def count(message: object) -> None:
    """Count a message that the job sends."""
    if isinstance(message, DeadLetter):
        DEAD_LETTERS.labels(message.topic).inc()
    elif isinstance(message, Alert):
        FLAGS.labels(_label(message.service), message.flag.rule, message.flag.severity).inc()
    elif isinstance(message, Assembled):
        _count_run(message)


def _count_run(run: Assembled) -> None:
    started = next((event for event in run.events if isinstance(event, RunStarted)), None)
    last = next((e for e in reversed(run.events) if isinstance(e, RunEnded | Silence)), None)
    service = _label(started.service if started else None)
    if started and last:
        failed = any(flag.severity == "failure" for flag in run.flags)
        RUNS.labels(service, "failed" if failed else "ok").inc()
    for what in ("events", "payloads") if isinstance(last, RunEnded) else ():
        dropped = getattr(last, "attributes", {}).get(f"dropped_{what}", "")
        if dropped.isascii() and dropped.isdigit() and len(dropped) < 16:
            DROPPED.labels(service, what).inc(int(dropped))


def _label(service: str | None) -> str:
    name = (service or "unknown")[:100]
    if len(_services) < _MOST_SERVICES:
        _services.add(name)
    return name if name in _services else "other"
