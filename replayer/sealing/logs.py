"""Keeps a replay's log lines from rotating real logs out of their backups."""

import functools
from types import ModuleType
from typing import Any

from runreel.producers.sdk.scope import replays
from runreel.replayer.sealing import kernel


def patch(handlers: ModuleType) -> None:
    """Make the rotating handlers skip their rollover during a replay."""
    for handler in (handlers.RotatingFileHandler, handlers.TimedRotatingFileHandler):
        handler.shouldRollover = _not_in_a_replay(handler.shouldRollover)


def _not_in_a_replay(original: Any) -> Any:
    @functools.wraps(original)
    def should_roll_over(handler: Any, record: Any) -> Any:
        return False if replays or kernel.in_force else original(handler, record)

    return should_roll_over
