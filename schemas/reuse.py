"""Steps whose answers outlive their run, and the earlier runs that a run may rest on.

A process connects, sets up a pool and fills a cache once, in whichever run first needs it. A replay
in another process needs these at other moments. So such a step is marked. It may go unused or be
used again, and it can answer for any later run of the same process, which names its run.
"""

from collections.abc import Iterable
from typing import Literal

from runreel.schemas.events import Event, RunEnded, Step

Reuse = Literal["start-up", "set-up", "cached"]
REUSABLE = "reusable"
"""The attribute of a Step that says why its answer outlives the run."""
EARLIER = "earlier_runs"
"""The attribute of a RunEnded that lists the ids of those runs, with commas between."""
MOST_EARLIER = 8


def is_reusable(step: Step) -> bool:
    """Whether it may answer any number of equal calls. An error fills no cache."""
    return REUSABLE in step.attributes and (
        step.error is None or step.attributes[REUSABLE] == "start-up"
    )


def earlier_ids(events: Iterable[Event]) -> list[str]:
    """The earlier runs whose reusable steps a replay of this run may need."""
    listed = (each.attributes.get(EARLIER, "") for each in events if isinstance(each, RunEnded))
    return [run_id for run_id in next(listed, "").split(",")[:MOST_EARLIER] if run_id]
