"""Records what has changed on `self` when a run begins, and restores that in replay."""

import inspect
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from types import ModuleType
from typing import Any

from runreel.producers.capture.state import changes, constructors, held
from runreel.producers.capture.state.undo import Undo
from runreel.producers.origins.stack import is_installed
from runreel.producers.sdk import agent_calls
from runreel.producers.sdk.agent_calls import AgentCall
from runreel.producers.sdk.scope import ReplayStopped, Scope
from runreel.schemas import values
from runreel.schemas.values import snapshots
from runreel.schemas.values.writing import dump

STEP = "self"
MOST_BYTES = 4 << 20
"""The limit for one attribute, unless `max_payload_bytes` is lower."""


@dataclass
class _FirstSight:
    """An object as its first run found it. This holds only data, so it keeps nothing alive."""

    trees: dict[str, Any]
    refused: dict[str, str]
    """Why attributes were left out. They are never looked at again."""
    arguments: dict[str, Any]
    texts: dict[str, str] = field(default_factory=dict)
    """Its attributes that were text when its last run ended."""


_seen: dict[int, _FirstSight] = {}
_undo: list[Undo] = []
"""One for each replay under way."""


def patch(_: ModuleType) -> None:
    """Look at `self` whenever an agent that is a method is called."""
    agent_calls.preparers.append(_prepare)


@contextmanager
def borrowing() -> Iterator[Undo]:
    """Let a replay change the objects that `restore` is given, and put them back afterwards."""
    _undo.append(undo := Undo())
    try:
        yield undo
    finally:
        _undo[:] = [each for each in _undo if each is not undo]
        undo.restore()


def recorded(scope: Scope) -> dict[str, Any]:
    """Give a replayed run's `changes` and its constructor's `arguments`, where it has them."""
    assert scope.player
    return decoded(agent_calls.opening_steps(scope).get(STEP), scope)


def decoded(data: bytes | None, scope: Scope) -> dict[str, Any]:
    """Rebuild what an opening step holds, or stop the replay as unreplayable."""
    player = scope.player
    assert player
    try:
        is_plain = held.plain_classes(scope.package)
        return dict(
            values.decode(data or b"{}", on_use=player.mark_unreplayable, is_plain=is_plain)
        )
    except (LookupError, TypeError, ValueError) as error:
        player.mark_unreplayable(str(error))
        raise ReplayStopped(str(error)) from error


def restore(thing: object, scope: Scope) -> None:
    """Make an object what it was when the replayed run began, unless this replay has met it.

    After that it is what the replayed code has made of it.
    """
    assert scope.player
    if not _undo or thing in _undo[-1] or "state" not in scope.player.captured:
        return
    _undo[-1].save(thing, held.plain_classes(scope.package))
    if first := _seen.get(id(thing)):
        now = _trees(thing, scope, set(first.refused), {})
        edited = {name for name, text in first.texts.items() if now.get(name, text) != text}
        back = [
            each
            for each in changes.between(now, first.trees)
            if each["at"][0] not in edited and not snapshots.holds_description(each)
        ]
        changes.apply(decoded(dump({"changes": back}), scope)["changes"], thing)
    changes.apply(recorded(scope).get("changes", ()), thing)


def _prepare(call: AgentCall) -> None:
    function, code, thing = call.function, call.entry.code, call.left_out.get("self")
    # A library's bound method that was made an agent: its object's insides are not the user's.
    if inspect.ismethod(function) and code and not is_installed(code.co_filename):
        thing = function.__self__
    if thing is not None and not isinstance(thing, type) and "self" not in call.ignored:
        call.on_open.append(partial(_opened, call, thing))


def _opened(call: AgentCall, thing: object, scope: Scope) -> None:
    if scope.recording is None:
        restore(thing, scope)
        return
    ignored = {name.removeprefix("self.") for name in call.ignored if name.startswith("self.")}
    first, refused = _seen.get(id(thing)), dict[str, str]()
    now = _trees(thing, scope, {*ignored, *(first.refused if first else ())}, refused)
    if first is None:
        try:
            weakref.finalize(thing, _seen.pop, id(thing), None).atexit = False
        except TypeError:
            scope.recording.unreplayable("self", "its class has __slots__ without __weakref__")
            return
        arguments = held.masked(constructors.arguments_in(type(thing), now))
        first = _seen.setdefault(id(thing), _FirstSight(now, refused, arguments))
    call.on_end.append(partial(_keep_texts, thing, first))

    found = []
    for each in changes.between(first.trees, now):
        if snapshots.holds_description(each):
            refused[each["at"][0]] = "it has changed to what cannot be encoded"
        else:
            found.append(each | {"to": held.masked(each["to"])} if "to" in each else each)
    for name, reason in (first.refused | refused).items():
        scope.recording.unreplayable(f"self.{name}", reason)
    content = {"changes": found, "arguments": first.arguments}
    if found or first.arguments:
        step = agent_calls.begin_opening_step(scope, STEP)
        step.finish(dump({name: part for name, part in content.items() if part}))


def _trees(thing: object, scope: Scope, skipped: set[str], refused: dict[str, str]) -> Any:
    """Take an object's snapshot, in which the attributes that are `skipped` are only described."""
    found = snapshots.attributes(thing)
    found.pop("__pydantic_fields_set__", None)
    found |= dict.fromkeys(skipped & found.keys(), thing)
    return held.trees_of(found, scope.package, [thing], refused.__setitem__, MOST_BYTES)


def _keep_texts(thing: object, first: _FirstSight) -> None:
    first.texts = {n: v for n, v in snapshots.attributes(thing).items() if type(v) is str}
