"""Whether an HTTP client's changed timeout would have changed a recorded call. Pure."""

from itertools import pairwise

from runreel.producers.capture.lanes.races import SAME_DELAY
from runreel.producers.sdk.calls import Call
from runreel.schemas.events import Step


def change(step: Step, call: Call) -> tuple[float | None, float | None] | None:
    """Give the old and the new timeout if the call would have ended otherwise, or else None."""
    old = float(step.attributes["timeout"]) if "timeout" in step.attributes else None
    new = call.timeout
    if step.http is None or old == new:
        return None
    if step.error and "Timeout" in step.error.type:
        matters = old is not None and (new is None or new > old + SAME_DELAY)
    else:
        arrivals = [0, int(step.attributes.get("head_us", 0)), *step.piece_us]
        longest = max(later - earlier for earlier, later in pairwise(arrivals)) / 1e6
        matters = new is not None and new < longest and (old is None or new < old - SAME_DELAY)
    return (old, new) if matters else None
