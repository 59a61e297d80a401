"""Notes: small reads of the world, such as the clock, kept with the run's end and not as steps.

Theory of operation. A run may read the clock or draw a random number thousands of times. As steps
these would bury the calls that matter, and one added log line with a timestamp would make every
recording diverge. So each is a note: a row of lane, how many calls that lane had made, what was
read, the function that read it, and the value. All of a run's notes travel in its last event.
When a timer fired and who won a race are notes too (`capture/lanes/`).

Replay looks a note up by the first four fields (`replayer/matching/notes.py`), and takes those of
one key in order. Since the key holds the lane's count of calls, a read that was added or removed
disturbs only its neighbours between the same two steps. A read with no note is no divergence: it
gets the replay's own time, or a real random number. If that changes a request, the request
diverges, and that is what the user is shown.

Only the user's code and known frameworks are noted, each under its own name. What an HTTP client
reads for its retries and signatures stays below the step, and does not happen in replay.
"""

import sys
from collections.abc import Callable
from functools import lru_cache
from types import FrameType
from typing import Any, TypeVar

from runreel.producers.origins import callers
from runreel.producers.sdk.scope import Player, here, observed

T = TypeVar("T")
_ON_BEHALF = (
    "runreel.producers.capture.",
    "runreel.producers.patching.",
    "random.",
    "uuid.",
    "uuid_utils.",
    "dataclasses.",
    "gzip.",  # these two write the time into the file
    "zipfile.",
)


@lru_cache(4096)
def _acts_on_behalf(module: str) -> bool:
    return f"{module}.".startswith(_ON_BEHALF)


@lru_cache(4096)
def is_never_noted(module: str) -> bool:
    """Whether `read` is sure to pass straight through when this module's code is the caller."""
    return not _acts_on_behalf(module) and callers.note_name(callers.owner(module), "") is None


def read(
    what: str,
    real: Callable[[], T],
    write: Callable[[T], Any] = lambda value: value,
    rebuild: Callable[[Any], T] = lambda noted: noted,
    invent: Callable[[Player], T] | None = None,
) -> T:
    """Give `real()`, noted in a recording and recalled in a replay.

    `write` must give plain JSON, and `rebuild` undoes it. A read that was never recorded gets
    `invent`, or else the real thing.
    """
    scope = observed()
    if scope is None or (state := here()).reading:
        return real()
    frame: FrameType = sys._getframe(1)
    while frame.f_back and _acts_on_behalf(callers.module_of(frame)):
        frame = frame.f_back
    name = callers.note_name(callers.owner(callers.module_of(frame)), what)
    if name is None:
        return real()
    what, caller = name, frame.f_code.co_name
    if scope.player and (noted := scope.player.recall(scope, what, caller)) is not None:
        return rebuild(noted)
    state.reading = True
    try:
        value = invent(scope.player) if scope.player and invent else real()
    finally:
        state.reading = False
    if recording := scope.player.recording if scope.player else scope.recording:
        recording.note(scope.lane, what, caller, write(value))
    return value
