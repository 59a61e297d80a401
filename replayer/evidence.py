"""Adds to a result what its verdict rests on: the seal, live reads, and how the code differs."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from runreel.producers.origins import code
from runreel.replayer.player import Replay
from runreel.replayer.readings import is_code
from runreel.replayer.results import Result
from runreel.schemas import code as code_format
from runreel.schemas.code import Code
from runreel.schemas.crossings import Crossing
from runreel.stream.trajectories.signatures import masked

_MOST = 20
_FILES = ("write", "database")


def add_evidence(result: Result, replay: Replay) -> Result:
    """Add the seal, the live reads and the code's changes to a result.

    A stopped attempt that the recorded run made too is the recording's fault, not the code's, and
    makes the run unreplayable.
    """
    guard = replay.guard
    live = [
        crossing
        for crossing, path in list(guard.live.items())
        if crossing.kind != "read" or not is_code(Path(path), replay.entry)
    ]
    result = replace(
        result,
        seal=guard.seal,
        allowed=guard.allowances.given,
        stopped=tuple(guard.stopped),
        live_reads=tuple(live[:_MOST]),
        outdated=tuple(guard.outdated),
        borrowed=tuple(step for each in replay.family for step in each.reusable.borrowed)[:_MOST],
        changes=_changes(replay),
        assumed=tuple(replay.assumed()),
        alignment=replay.alignments(),
        rebuilt=replay.original is not replay.run,
    )
    attempt = next(iter(result.stopped), None)
    if not (attempt and result.divergence and result.divergence.call == attempt.what):
        return result
    recorded = [crossing for each in replay.family for crossing in each.run.uncaptured or ()]
    # What the watch cannot see, the same code is taken to have done before as well.
    is_unseen = attempt in guard.unseen and result.changes == ()
    if not (is_unseen or any(_is_the_same(attempt, each) for each in recorded)):
        return result
    what = f"the seal stopped {attempt}, which the recording did not capture"
    cause = f"not captured: {masked(attempt.what)}, {attempt.site}"
    return result.as_unreplayable(cause, f"{what}; {guard.remedy_for(attempt)}")


def _is_the_same(attempt: Crossing, recorded: Crossing) -> bool:
    """Whether a stopped attempt is one that the recorded run made.

    Hosts and folders differ between machines, and lines move, so either end may match.
    """
    same_place = attempt.function is not None and attempt.function == recorded.function
    if recorded.kind == "program":  # whose own attempts are blamed on the line that started it
        return same_place or attempt[:2] == recorded[:2]
    same_kind = attempt.kind == recorded.kind or {attempt.kind, recorded.kind} <= {*_FILES}
    return same_kind and (same_place or attempt.target == recorded.target)


def _changes(replay: Replay) -> tuple[str, ...] | None:
    found: dict[str, None] = {}
    for each in replay.family:
        recorded = code_format.of_run(each.run.ended)
        today = code.running(each.entry)
        if recorded and today:
            found |= dict.fromkeys(_differences(recorded, today, each))
        elif each is replay:
            return None
    return tuple(found)[:_MOST]


def _differences(recorded: Code, today: Code, replay: Replay) -> Iterator[str]:
    """Name what differs between the recorded code and today's.

    Only what both have is compared: a server loads much that a replay does not.
    """
    module, _, name = today.function.partition(":")
    is_another = (recorded.function, recorded.body) != (today.function, today.body)
    # The recorded function may be a mere way in, such as a `with` block around this one.
    was_called = name.rpartition(".")[2] in recorded.calls.split() and module in recorded.modules
    if is_another and not was_called:
        yield f"the function {today.function}"
    if replay.has_other_input:
        yield "the input"
    for name, hashed in recorded.modules.items():
        if today.modules.get(name, hashed) != hashed:
            yield f"the module {name}"
    for name, hashed in recorded.files.items():
        path = _found(name, replay.entry)
        if path and code.digest(path) not in (hashed, None) and is_code(path, replay.entry):
            yield f"the file {name}"
    for name, version in recorded.packages.items():
        if today.packages.get(name, version) != version:
            yield f"{name} {version} → {today.packages[name]}"


def _found(name: str, entry: code.Entry) -> Path | None:
    """Find a recorded file by its name, inside the project only."""
    candidates = [(root, (root / name).resolve()) for root in entry.roots()]
    return next(
        (path for root, path in candidates if path.is_relative_to(root) and path.is_file()), None
    )
