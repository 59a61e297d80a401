"""The kinds of capture that a recording may lack, and the background steps that most of them make.

A run says which kinds were on. Replay answers only those, and leaves the others to the seal, so a
recording from before a kind existed does not diverge for the lack of its steps.
"""

from typing import Literal, get_args

from runreel.schemas.events import RunStarted, Step

CaptureKind = Literal[
    "files", "frameworks", "processes", "state", "stores", "streams", "urllib", "variables"
]
KINDS: tuple[CaptureKind, ...] = get_args(CaptureKind)
CAPTURED = "captured"
"""The attribute of a RunStarted that lists its kinds, with commas between."""
BACKGROUND = "background"
"""The attribute of a Step that the agent did not choose as an action. Its value is the kind."""
READ_AFTER = "read_after"
"""The attribute of a read of a file or variable: how many calls its lane had made before it."""


def captured_in(started: RunStarted | None) -> frozenset[str]:
    """The kinds that were on when a run was recorded."""
    return frozenset(started.attributes.get(CAPTURED, "").split(",") if started else ()) - {""}


def is_background(step: Step) -> bool:
    """Whether it is a query, a command, a file or the like, which rules and budgets pass over."""
    return BACKGROUND in step.attributes


def is_read(step: Step) -> bool:
    """Whether it is a read of a file or variable, which a replay need not make again."""
    return READ_AFTER in step.attributes
