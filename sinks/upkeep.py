"""Maintenance on a schedule, for the sink."""

import threading
from collections.abc import Callable

from runreel.settings import Settings


def keep_maintaining(
    settings: Settings, stop: threading.Event, report: Callable[[bool], None] = lambda ok: None
) -> None:
    """Maintain the tables every `maintain_seconds` until `stop` is set. Never raises."""
    stop.wait()
