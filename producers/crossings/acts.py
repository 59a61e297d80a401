"""What the watch says of a call, before anyone has judged it."""

from typing import NamedTuple


class Act(NamedTuple):
    """What the agent is about to do to the world, or read from it, without being captured."""

    kind: str
    """The kind of a Crossing, or `lookup` for asking whether a file exists."""
    target: str
    """The address, program, name or path. A path is absolute, with its links followed."""
