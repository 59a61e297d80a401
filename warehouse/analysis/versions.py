"""The order of a service's versions, and whether one has stopped running. Pure."""

import math
from collections.abc import Mapping

WHEN = "coalesce(started_at, stored_at)"
"""A run's time, as SQL. An imported run has none of its own."""
_CHANCE = 0.01
_LOOK_BACK = 10  # times the version's pause
_FEWEST_SINCE = 3  # the last straggler of a rollout is no rollback


def in_order(began: Mapping[str | None, int]) -> list[str]:
    """The versions that have a name, oldest first, given the time of each one's first run in ms."""
    named = (version for version in began if version is not None)
    return sorted(named, key=lambda version: (began[version], version))


def stretch_begins(began: int, latest: int, now: int) -> int:
    """From when to count runs for `has_stopped`, since a version's share of them changes.

    The times are in µs: the version's first and last run, and the last of any version.
    """
    return max(began, latest - _LOOK_BACK * (now - latest))


def has_stopped(own: int, others: int, since: int) -> bool:
    """Whether too many runs for chance have followed a version's last, as after a rollback.

    A canary with a small share of the traffic has long pauses, and has not stopped.

    Args:
        own: The version's runs in a stretch of time that ends now.
        others: The runs of the service's other versions in that stretch.
        since: How many of those came after the version's last run.
    """
    if since < _FEWEST_SINCE:
        return False
    # If the runs were shuffled, how likely is it that none of the last `since` is its own?
    return _log_draws(others, since) - _log_draws(own + others, since) < math.log(_CHANCE)


def _log_draws(runs: int, drawn: int) -> float:
    return math.lgamma(runs + 1) - math.lgamma(runs - drawn + 1)
