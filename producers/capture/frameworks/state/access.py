"""Reads and writes of state that outlives a run, at the interface that a framework gives it.

Theory of operation. A read is a background step, so a turn finds its history as it was, whatever
has happened to the real one since. A write is what the framework saves of the run so far, after
every node or message. Replay drops it. It is no step, because then any fix to the agent would
diverge at the next save, before it could be judged.

Two things keep that honest. A read carries what the run has written to the same place before it, so
a read-back of something else diverges and is not given the old answer. And a write that fails is a
step after all, found again by its number, so that replay raises the same error there.
"""

import inspect
import itertools
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Hashable, Iterator
from contextlib import aclosing, closing, contextmanager
from typing import Any
from weakref import WeakKeyDictionary

from runreel.producers.capture.frameworks.methods import MethodCall
from runreel.producers.context import unrecorded
from runreel.producers.sdk import background
from runreel.producers.sdk.calls import Call
from runreel.producers.sdk.recording import OpenStep
from runreel.producers.sdk.scope import Scope
from runreel.producers.sdk.tools import StepListener
from runreel.producers.sdk.wrapping import outcomes
from runreel.schemas.capture_kinds import BACKGROUND, CaptureKind

Convert = Callable[[Any], Any]


class _Writes:
    """What one run has written and not read back, and how many writes it has made of each name."""

    def __init__(self, scope: Scope) -> None:
        self.unread: defaultdict[str, dict[str, object]] = defaultdict(dict)
        self.numbers: defaultdict[Hashable, Iterator[int]] = defaultdict(lambda: itertools.count(1))
        steps = [step.event for step in scope.player.run.steps] if scope.player else []
        self.failed = {(s.name, s.request) for s in steps if s.error and BACKGROUND in s.attributes}


_writes: WeakKeyDictionary[object, _Writes] = WeakKeyDictionary()


def _writes_of(scope: Scope) -> _Writes:
    owner = scope.player or scope.recording
    return _writes.get(owner) or _writes.setdefault(owner, _Writes(scope))


def _same(value: Any) -> Any:
    return value


def read(
    scope: Scope,
    name: str,
    call: MethodCall,
    arguments: dict[str, Any],
    place: str = "",
    store: Convert = _same,
    rebuild: Convert = _same,
    kind: CaptureKind = "state",
) -> Any:
    """Make a call as a background step, or answer it in replay.

    `place` is the conversation that it reads. `store` turns what it gives or yields into something
    that can be encoded, and `rebuild` undoes that.
    """
    asked = background.call_of(name, arguments)
    if written := _writes_of(scope).unread.pop(place, None):
        # What cannot be encoded of these is left out of the comparison, and spoils no run.
        whole = background.call_of(name, arguments | {"after_writing": store(written)})
        asked = whole._replace(inexact=asked.inexact)
    if scope.player:
        return _converted(background.recorded_call(scope, kind, asked, call.bound()), rebuild)
    listener = _StoringListener(background.begin(scope, kind, asked), scope, store)
    return outcomes.followed(listener, call.bound())


def remember(scope: Scope, place: str, content: object, slot: str | None = None) -> None:
    """Keep what is being written, for the next read of that place. It replaces its `slot`."""
    unread = _writes_of(scope).unread[place]
    unread[slot or str(len(unread) + 1)] = content


def write(
    scope: Scope,
    name: str,
    call: MethodCall,
    instead: Callable[[], Any] = lambda: None,
    kind: CaptureKind = "state",
) -> Any:
    """Make a call with nothing captured or watched. In replay give `instead()`, and do not call."""
    writes = _writes_of(scope)
    failure = Call("value", name, b'{"failed_write":%d}' % next(writes.numbers[name]))
    is_async = any(map(inspect.iscoroutinefunction, (call.method, inspect.unwrap(call.method))))
    if scope.recording:
        return (_written_async if is_async else _written)(scope, kind, failure, call)
    if (name, failure.request) in writes.failed:
        return background.recorded_call(scope, kind, failure, call.bound())
    return _given_async(instead) if is_async else instead()


def _written(scope: Scope, kind: CaptureKind, failure: Call, call: MethodCall) -> Any:
    with _keeping_failure(scope, kind, failure):
        return call.make()


async def _written_async(scope: Scope, kind: CaptureKind, failure: Call, call: MethodCall) -> Any:
    with _keeping_failure(scope, kind, failure):
        return await call.make()


@contextmanager
def _keeping_failure(scope: Scope, kind: CaptureKind, failure: Call) -> Iterator[None]:
    try:
        with unrecorded():
            yield
    except Exception as error:
        background.begin(scope, kind, failure).fail(error)
        raise


async def _given_async(instead: Callable[[], Any]) -> Any:
    result = instead()
    return await result if inspect.iscoroutine(result) else result


class _StoringListener(StepListener):
    """Records a converted value, while the caller gets the value itself."""

    def __init__(self, step: OpenStep, scope: Scope, store: Convert) -> None:
        super().__init__(step, scope)
        self._store = store

    def yielded(self, item: object) -> None:
        super().yielded(self._stored(item))

    def returned(self, value: object) -> None:
        super().returned(self._stored(value))

    def _stored(self, value: object) -> object:
        try:
            return self._store(value)
        except Exception:  # a shape that we do not know, which encoding will name if it must
            return value


def _converted(result: Any, convert: Convert) -> Any:
    """Convert what a call gives, be it now, when awaited, or item by item."""
    if inspect.iscoroutine(result):
        return _converted_later(result, convert)
    if inspect.isgenerator(result):
        return _converted_items(result, convert)
    if inspect.isasyncgen(result):
        return _converted_async_items(result, convert)
    return convert(result)


async def _converted_later(result: Any, convert: Convert) -> Any:
    return convert(await result)


def _converted_items(items: Any, convert: Convert) -> Iterator[Any]:
    with closing(items):
        yield from map(convert, items)


async def _converted_async_items(items: Any, convert: Convert) -> AsyncIterator[Any]:
    async with aclosing(items):
        async for item in items:
            yield convert(item)
