"""Decides where a replayed read of a file, a listing or a variable comes from.

Code is today's, and so is what the user allows. Everything else is the recorded outcome, if there
is one, and is compared with today's so that the result can say where the world has moved on.
"""

import errno
import json
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from runreel.producers.crossings.acts import Act
from runreel.producers.origins import code, paths
from runreel.producers.sdk.calls import Call
from runreel.replayer import git
from runreel.replayer.matching.equality import fits
from runreel.schemas.capture_kinds import BACKGROUND, READ_AFTER, is_read
from runreel.schemas.events import REDACTED
from runreel.schemas.trajectory import RecordedStep, Trajectory

Outcome = dict[str, Any]


def is_code(path: Path, entry: code.Entry) -> bool:
    """Whether a file counts as code: a prompt by its name, or any file that git tracks."""
    relative = entry.relative(str(path))
    if relative and paths.is_prompt(f"{relative}/.txt" if path.is_dir() else relative):
        return True
    return git.tracks(path)


class Readings:
    """One recorded run's reads, to be taken as the code makes them again. Not thread-safe."""

    def __init__(self, run: Trajectory) -> None:
        self._steps: dict[tuple[str, bytes], list[RecordedStep]] = defaultdict(list)
        self._used: set[int] = set()
        self._changed: set[str] = set()
        """The paths that changed while the run lasted, as they were recorded."""
        for step in run.steps:
            if is_read(step.event):
                self._steps[step.name, step.request or b""].append(step)
                if b'"fresh":true' in (step.event.response or b""):
                    self._changed.update(_paths_in(step.request))
            elif step.event.attributes.get(BACKGROUND) == "files":
                self._changed.update(_paths_in(step.request))
        self._redacted = [key for key in self._steps if REDACTED.encode() in key[1]]

    def take(self, call: Call, lane: str, calls: int) -> RecordedStep | None:
        """Find the step for a read that a lane makes after so many calls. None if there is none."""
        steps = self._equal(call.name, call.request or b"")
        here = [step for step in steps if _position(step) == (lane, calls)]
        found = next((step for step in here if step.number not in self._used), None)
        found = found or next(reversed(here), None) or self._implied(call, lane, calls)
        # At another point of the run, only what did not change meanwhile is the same.
        if found is None and not self.has_changed(call):
            unused = [step for step in steps if step.number not in self._used]
            found = min(unused, key=lambda step: step.event.lane != lane, default=None)
            found = found or (steps[-1] if steps and call.name == "os.environ" else None)
        if found and found.name == call.name:
            self._used.add(found.number)
        return found

    def has_changed(self, call: Call) -> bool:
        """Whether the path that a call reads changed while the recorded run lasted."""
        return not self._changed.isdisjoint(_paths_in(call.request))

    def _equal(self, name: str, request: bytes) -> list[RecordedStep]:
        if (name, request) in self._steps:
            return self._steps[name, request]
        return next(
            (
                self._steps[key]
                for key in self._redacted
                if key[0] == name and fits(json.loads(key[1]), json.loads(request))
            ),
            [],
        )

    def _implied(self, call: Call, lane: str, calls: int) -> RecordedStep | None:
        """Answer a new test of whether a file exists by what opening it, just then, gave."""
        for step in self._equal("io.open", call.request or b"") if call.name == "os.stat" else ():
            if _position(step) == (lane, calls) and step.number not in self._used:
                outcome = outcome_of(step)
                is_missing = outcome.get("error", [None])[0] == errno.ENOENT
                return step if is_missing or "stat" in outcome else None
        return None


def is_todays_code(act: Act, call: Call, entry: code.Entry) -> bool:
    """Whether a read is of a file that counts as code, and is there today."""
    if act.kind != "read" or call.name == "os.mkdir":
        return False
    with suppress(OSError):
        return Path(act.target).exists() and is_code(Path(act.target), entry)
    return False


def outcome_of(step: RecordedStep) -> Outcome:
    """Parse what a read gave."""
    return json.loads(step.event.response or b"{}")  # type: ignore[no-any-return]


def differs_today(recorded: Outcome, look: Callable[[], Outcome]) -> bool:
    """Whether reading again gives something else, apart from what was redacted."""
    today = look()
    if "left_out" in recorded or "left_out" in today:
        return False
    return not fits(_gist(recorded), _gist(today), both_ways=False)


def _gist(outcome: Outcome) -> Any:
    """Machines list a folder in different orders, and word an error differently."""
    value = outcome.get("value")
    return [outcome.get("error", [None])[0], sorted(value) if isinstance(value, list) else value]


def _position(step: RecordedStep) -> tuple[str, int]:
    return step.event.lane, int(step.event.attributes[READ_AFTER])


def _paths_in(request: bytes | None) -> list[str]:
    named = json.loads(request or b"null")
    return [named[key] for key in ("path", "to") if key in named] if isinstance(named, dict) else []
