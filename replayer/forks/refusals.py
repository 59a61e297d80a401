"""Tells a provider's refusal to answer from a failure of the agent. Pure."""

import math
import re

from runreel.replayer.results import Refusal
from runreel.schemas import deltas
from runreel.schemas.events import Step
from runreel.schemas.readings import Reading

_THE_REQUESTS_FAULT = (400, 413, 422)
_BUSY = (429, 503, 529)
_BUSY_IN_A_STREAM = re.compile(r"rate.?limit|overloaded|throttling|RESOURCE_EXHAUSTED", re.I)


class Refusals:
    """Follows a fork's live model calls, to find one that never got through. Not thread-safe."""

    def __init__(self) -> None:
        self._open: dict[object, Refusal] = {}

    def note(self, step: Step, reading: Reading) -> None:
        """Take in a call that has ended. It lifts an earlier refusal of the same request."""
        request = deltas.digest(step.request or b"")
        status = step.http.status if step.http else None
        if step.ending == "cancelled":  # by the agent itself
            return
        if reading.error is None or status in _THE_REQUESTS_FAULT:
            self._open.pop(request, None)
            return
        is_busy = status in _BUSY or bool(_BUSY_IN_A_STREAM.search(reading.error[:500]))
        what = f"HTTP {status}" if (status or 0) >= 400 else "an error in its reply"
        what = step.error.type if step.error and (status or 0) < 400 else what
        self._open[request] = Refusal(what, is_busy, _retry_after(step))

    def first(self) -> Refusal | None:
        """The earliest refusal that the agent's own retries did not get past."""
        return next(iter(self._open.values()), None)


def _retry_after(step: Step) -> float | None:
    try:
        seconds = float((step.http and step.http.header("retry-after")) or "")
    except ValueError:  # there is none, or it is a date
        return None
    return seconds if 0 <= seconds < math.inf else None
