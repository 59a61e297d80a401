"""Makes steps of changes and of reads, with paths that match on another machine."""

import os
import re
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from runreel.producers.capture.surroundings.entry_points import unwatched
from runreel.producers.capture.surroundings.ledger import ledger_of
from runreel.producers.crossings.acts import Act
from runreel.producers.sdk import background, process
from runreel.producers.sdk.calls import Call
from runreel.producers.sdk.recording import encode
from runreel.producers.sdk.scope import Scope
from runreel.schemas.capture_kinds import READ_AFTER, CaptureKind
from runreel.schemas.reuse import REUSABLE

Outcome = dict[str, Any]
"""What a read gave: its `value` or `error`, or why it is `left_out`.

`fresh` says that the file had changed since the run began, and `stat` is the file's status.
"""
MOST_READS = 10_000
LARGEST_FILE = 4 << 20
PRIVATE_KEY = b"PRIVATE KEY-----"
"""A file that holds this is never stored, whatever its name."""


def as_text(data: Any) -> Any:
    """Spell bytes as text with nothing lost, so that they can be redacted, searched and shown."""
    if isinstance(data, bytes | bytearray | memoryview):
        is_refused = len(data) > process.settings().max_payload_bytes  # so spare the copy
        return data if is_refused else str(bytes(data), errors="surrogateescape")
    return data


def as_bytes(text: Any) -> Any:
    """Undo `as_text`."""
    return text.encode(errors="surrogateescape") if isinstance(text, str) else text


def call_of(scope: Scope, kind: CaptureKind, name: str, arguments: object) -> Call:
    """Describe a call. In replay, today's places are given the names that they were recorded by."""
    call, ledger = background.call_of(name, arguments), ledger_of(scope)
    if not call.request or b"/" not in call.request:
        return call
    if not ledger.has_noted_places:
        ledger.places = ledger.places or _places(scope)
        if any(place and os.fsencode(place) in call.request for place in ledger.places):
            _note_places(scope, kind, ledger.places)
    renamed = {as_bytes(new): as_bytes(old) for new, old in ledger.renamed.copy().items()}
    if all(new == old for new, old in renamed.items()):
        return call
    # A path that came from the recording has its old name already.
    renamed = {old: old for old in renamed.values() if old} | renamed
    choices = b"|".join(map(re.escape, sorted(renamed, key=len, reverse=True)))
    whole_path = rb"(?:(?<![\w./-])|(?<=\\n))(?:%b)(?![\w-])" % choices
    return call._replace(request=re.sub(whole_path, lambda found: renamed[found[0]], call.request))


def change(
    scope: Scope, kind: CaptureKind, name: str, arguments: object, real: Callable[[], Any]
) -> Any:
    """Give `real()` and record its outcome. In replay give that, or diverge, without calling it."""
    return background.recorded_call(scope, kind, call_of(scope, kind, name, arguments), real)


def read(
    scope: Scope,
    kind: CaptureKind,
    name: str,
    arguments: object,
    act: Act | None,
    look: Callable[[], Outcome],
) -> Outcome | None:
    """Give and record `look()`, or in replay give the recorded outcome.

    None leaves the read to the real function and the watch. In replay `look` may be called to
    compare today's outcome, unless there is no `act` to say what it reads.
    """
    ledger = ledger_of(scope)
    ledger.reads += 1
    if ledger.reads > MOST_READS:
        return None
    call = call_of(scope, kind, name, arguments)
    with unwatched():
        if scope.player:
            found = scope.player.reading(call, scope, act, look)
            outcome = scope.player.value(found.event.response, None) if found else None
        else:
            outcome = look()
            step = background.begin(scope, kind, call)
            # Notes are found by this count, and a cache must not shift them.
            scope.lane.calls -= REUSABLE not in step.attributes
            step.attributes[READ_AFTER] = str(scope.lane.calls)
            response = encode(outcome, step.recording.settings)
            is_kept = response.inexact is None
            outcome = outcome if is_kept else {"left_out": response.inexact}
            step.finish(response.data if is_kept else encode(outcome, process.settings()).data)
    return None if outcome is None or "left_out" in outcome else dict(outcome)


def _places(scope: Scope) -> list[str]:
    """The interpreter, and the project's, working, home and temporary folders. Some may be ""."""
    entry = scope.player.entry if scope.player else scope.recording.uncaptured.entry  # type: ignore[union-attr]
    with unwatched(), suppress(OSError):  # the working folder may be gone
        roots = entry.roots()
        project, working = str(roots[0]), str(roots[-1])
        home, temporary = os.environ.get("HOME", ""), os.environ.get("TMPDIR", "/tmp")
        return [each.rstrip("/") for each in (sys.executable, project, working, home, temporary)]
    return [""]


def _note_places(scope: Scope, kind: CaptureKind, places: list[str]) -> None:
    ledger = ledger_of(scope)
    noted = read(scope, kind, "runreel.places", None, None, lambda: {"value": places})
    if scope.player and noted:
        for today, recorded in zip(places, noted["value"], strict=False):
            if today:
                ledger.renamed.setdefault(today, recorded)
    ledger.has_noted_places = True
