"""What the captures of files share: which paths are captured, and a read or a change of one."""

import os
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

from runreel.producers.capture.surroundings import steps, temporary
from runreel.producers.capture.surroundings.entry_points import unwatched
from runreel.producers.capture.surroundings.ledger import ledger_of
from runreel.producers.crossings.acts import Act
from runreel.producers.origins import paths
from runreel.producers.sdk.scope import Scope

_MORE_STATUS = ("st_atime_ns", "st_mtime_ns", "st_ctime_ns", "st_blksize", "st_blocks", "st_rdev")


class Place(NamedTuple):
    """A path that is captured."""

    given: str | bytes
    name: str
    """As it is recorded: relative if it was given so."""
    absolute: str


def place_of(scope: Scope, path: Any) -> Place | None:
    """Describe a path. None for a descriptor, or for what is not the world's data."""
    try:
        given = os.fspath(path)
        text = os.fsdecode(given)
        absolute = os.path.abspath(text)  # noqa: PTH100
    except Exception:  # which the real call will raise too
        return None
    if "\0" in text or paths.is_set_up(absolute) or paths.is_bytecode(absolute):
        return None
    with unwatched():
        if paths.may_change(absolute) or temporary.is_private(scope, absolute):
            return None
    return Place(given, text and os.path.normpath(text), absolute)


def read(
    scope: Scope, name: str, place: Place, look: Callable[[], steps.Outcome], **more: Any
) -> steps.Outcome | None:
    """Record or answer a read, as `steps.read` does, and raise the OSError that it ended in."""
    raised: list[OSError] = []

    def looked() -> steps.Outcome:
        try:
            outcome = look()
        except OSError as error:
            raised.append(error)
            outcome = {"error": [error.errno, error.strerror]}
        return outcome | ({"fresh": True} if _is_fresh(scope, place, outcome) else {})

    request, act = {"path": place.name} | more, Act("read", place.absolute)
    outcome = steps.read(scope, "files", name, request, act, looked)
    if outcome and "error" in outcome:
        raise raised.pop() if scope.recording else OSError(*outcome["error"], place.given)
    return outcome


def change(
    scope: Scope, name: str, places: list[Place], more: dict[str, Any], real: Callable[[], Any]
) -> Any:
    """Record or answer a change to one or two paths. Replay makes it only where that is allowed."""
    ledger = ledger_of(scope)
    ledger.changed.update(place.absolute for place in places)
    for path in list(ledger.written):
        if any(paths.is_within(path, place.absolute) for place in places):
            ledger.written.pop(path, None)
    request = dict(zip(("path", "to"), (place.name for place in places), strict=False)) | more
    result = steps.change(scope, "files", name, request, real)
    if name != "io.open" and all(is_let_through(scope, place) for place in places):
        with suppress(OSError):
            real()
    return result


def is_let_through(scope: Scope, place: Place) -> bool:
    """Whether a replay really changes this path: the user allows it, or it is temporary."""
    with unwatched():
        return bool(scope.player and scope.player.guard.lets_change(place.absolute))


def status_as_list(status: os.stat_result) -> list[int]:
    """Write a file's status as numbers."""
    return [*map(int, status), *(getattr(status, name) for name in _MORE_STATUS)]


def status_from(numbers: list[int]) -> os.stat_result:
    """Undo `status_as_list`."""
    more: dict[str, float] = dict(zip(_MORE_STATUS, numbers[10:], strict=True))
    for name in _MORE_STATUS[:3]:
        seconds, nanoseconds = divmod(more[name], 10**9)
        more[name.removesuffix("_ns")] = seconds + nanoseconds * 1e-9
    return os.stat_result(numbers[:10], more)  # type: ignore[call-arg,arg-type,unused-ignore]


def _is_fresh(scope: Scope, place: Place, outcome: steps.Outcome) -> bool:
    """Whether the run, a tool or a child may have made a file what it is. Then it is no code."""
    if scope.recording is None:
        return False
    if place.absolute in ledger_of(scope).changed:
        return True
    if "stat" in outcome:
        return bool(outcome["stat"][12] > scope.recording.started_us * 1000)
    for path in (place.absolute, place.absolute.rpartition("/")[0]):
        with suppress(OSError):
            return os.stat(path).st_ctime_ns > scope.recording.started_us * 1000  # noqa: PTH116
    return False
