"""Names the cause of a failure, so that like failures are equal."""

import re

from runreel.schemas.trajectory import Trajectory

_IDENTIFIER = re.compile(r"\b[\w-]*\d[\w.-]*")
_MAX_SIGNATURE = 160


def signature(run: Trajectory) -> str | None:
    """The run's first failure without ids and numbers, so that like failures are equal."""
    if not run.failures:
        return "label: success is false" if run.labelled_bad else None
    flag = run.failures[0]
    cause = _IDENTIFIER.sub("#", flag.evidence.partition("\n")[0])
    return f"{flag.rule}: {cause}"[:_MAX_SIGNATURE]


def masked(text: str) -> str:
    """Without ids and numbers."""
    return _IDENTIFIER.sub("#", text)
