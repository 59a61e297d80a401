"""`tool` and `value`: calls that are recorded whole, and answered in replay without running."""

import functools
import json
import os
import re
from collections.abc import AsyncIterator, Callable, Collection, Generator
from dataclasses import replace
from typing import Any, NamedTuple, NoReturn, TypeVar, overload

from runreel.errors import RunreelError
from runreel.producers.sdk import process, reuse
from runreel.producers.sdk.calls import Call
from runreel.producers.sdk.recording import OpenStep, encode
from runreel.producers.sdk.scope import REPLAYING, Listener, Player, Scope, active, current, replays
from runreel.producers.sdk.wrapping import outcomes
from runreel.producers.sdk.wrapping.decorators import decorated
from runreel.producers.sdk.wrapping.outcomes import Function
from runreel.schemas.events import REDACTED, Step, clean

F = TypeVar("F", bound=Function)
T = TypeVar("T")
_MOST_THROWS = 100
_LONGEST_MESSAGE = 100_000  # characters
_ADDRESS = re.compile(r"0x[0-9a-f]{6,}")


@overload
def tool(function: F, /) -> F: ...
@overload
def tool(*, name: str | None = None, ignore: Collection[str] = ()) -> Callable[[F], F]: ...
def tool(
    function: Function | None = None, /, *, name: str | None = None, ignore: Collection[str] = ()
) -> Any:
    """Record a function's calls inside a run. In replay it does not execute.

    Use it as `@tool` or `@tool(...)`. Outside a run the function is called as it is.

    Args:
        function: The tool: plain, async, a generator or a method.
        name: The step's name. By default the function's.
        ignore: Names of arguments to leave out, such as a database connection.
    """
    if function is None:
        return lambda function: tool(function, name=name, ignore=ignore)  # type: ignore[call-overload]
    return decorated(function, functools.partial(_as_tool, name=name, ignore=ignore))


def _as_tool(function: Function, name: str | None, ignore: Collection[str]) -> Function:
    return outcomes.wrap(function, _Tool(function, name, ignore).begin)


class _Tool:
    """Makes a step of each call of one function."""

    def __init__(self, function: Function, name: str | None, ignore: Collection[str]) -> None:
        own_name = outcomes.name_of(function)
        self._function, self._name = function, name or own_name
        self._names = self._name, own_name
        self._arguments = outcomes.Arguments(function, ignore, defaults=True)

    def begin(
        self, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[Function, Listener | None]:
        scope = _scope_for(self._name)
        if scope is None or scope.framework_tool in self._names:
            return self._function, None
        named, ignored = self._arguments.of(args, kwargs)
        call = _tool_call(self._name, named)
        if reuse.is_behind_a_cache(self._function):
            call = call._replace(is_cached=True)
        called, listener = intercept(call, scope, self._function)
        if listener and ignored:
            numbers = map(listener.step.recording.number_of, ignored.values())
            listener.step.attributes["objects"] = ",".join(map(str, numbers))
        return called, listener


def value(name: str, read: Callable[[], T]) -> T:
    """Record any other read of the world, and return what was read.

    Args:
        name: The step's name, by which replay finds it.
        read: Called with no arguments. In replay it is not called.
    """
    scope = active()
    if scope is None:
        return read()
    called, listener = intercept(Call("value", str(name), None), scope, read)
    result: T = outcomes.followed(listener, called) if listener else called()
    return result


def framework_call(name: str, arguments: Callable[[], Any], call: Function, near: object) -> Any:
    """Record a tool that a framework runs as `call()`. `near` is the user's own function."""
    scope = _scope_for(name)
    if scope is None or scope.framework_tool == name:
        return call()
    try:
        asked = _tool_call(name, arguments())
    except Exception as error:  # a version of the framework that we do not know
        asked = Call("tool", name, None, inexact=f"its arguments could not be read: {error!r}")
    called, listener = intercept(asked, scope, call, near)
    if listener is None:
        return called()
    listener.scope = replace(listener.scope or scope, framework_tool=name)
    return outcomes.followed(listener, called)


def needs_framework_step(name: str) -> bool:
    """Whether a call of this tool is to be a step of the kind of capture `frameworks`.

    It is not outside a run, in a run that lacks that kind, or where the call has its step already.
    """
    scope = active()
    owner = (scope.recording or scope.player) if scope else next(reversed(replays), None)
    if owner and "frameworks" not in owner.captured:
        return False
    scope = _scope_for(name)
    return scope is not None and scope.framework_tool != name


def intercept(
    call: Call, scope: Scope, function: Function, near: object = None
) -> tuple[Function, "StepListener | None"]:
    """What to call in the function's place, and in a recording who listens to it."""
    scope, call = scope.routed(call)
    if scope.recording:
        return function, StepListener(scope.recording.begin(call, scope), scope)
    assert scope.player
    return Answer(scope.player, call, scope, outcomes.shape_of(function), near or function), None


def _tool_call(name: str, arguments: object) -> Call:
    request = encode(arguments, process.settings())
    return Call("tool", name, request.data, None, request.inexact)


def _scope_for(name: str) -> Scope | None:
    """None lets the tool execute, which must not happen anywhere that a replay has reached."""
    replaying = os.environ.get(REPLAYING)
    if replaying and replaying != str(os.getpid()):
        raise RunreelError(f"a replay cannot answer {name}, which was called in a child process")
    scope = active()
    if scope is None and replays:
        replays[-1].stop_at_stray_tool(name)
    if scope is None and (left := current.get()) and left.recording and left.parent_seq is None:
        process.outbox().fault(f"{name} was called by a task or thread whose run had ended")
    return scope


class _Throw(NamedTuple):
    """An error that was raised inside a generator tool from outside: an input, like an argument.

    A step has the first three fields of each in its attribute `thrown`, which a generator's always
    has unless it was recorded before there was one. The messages are in `progress`, to be redacted.
    """

    after: int
    """How many items the tool had yielded."""
    type: str
    passed: bool
    """The tool let this very error out again."""
    message: str

    @staticmethod
    def of(error: BaseException, after: int) -> "_Throw":
        try:  # a cancellation's message names tasks, and says nothing to a tool
            message = str(error)[:_LONGEST_MESSAGE] if isinstance(error, Exception) else ""
        except Exception:
            message = ""
        return _Throw(after, clean(type(error).__qualname__), False, clean(message))

    def fits(self, other: "_Throw") -> bool:
        """Whether the other is the same error, apart from addresses and what redaction hid."""
        first, *others = _ADDRESS.sub("", self.message).split(REDACTED)
        pattern = re.escape(first) + "".join(f"(?>.+?{re.escape(each)})" for each in others[:-1])
        pattern += "".join(f".+{re.escape(last)}" for last in others[-1:])
        same = re.fullmatch(pattern, _ADDRESS.sub("", other.message), re.DOTALL)
        return self.type == other.type and bool(same)


class StepListener(outcomes.GeneratorListener):
    """Finishes an open step with the outcome of its call."""

    _items = 0
    _throws: tuple[_Throw, ...] = ()
    _handling: BaseException | None = None

    def __init__(self, step: OpenStep, scope: Scope) -> None:
        self.step = step
        lane = scope.lane.inside(step.seq)
        self.scope = Scope(scope.run, scope.recording, lane=lane, parent_seq=step.seq)

    def deferred(self, shape: str) -> None:
        """Keep the shape of what the call gave, so that replay can give the same."""
        self.step.attributes["shape"] = shape
        if shape != outcomes.COROUTINE:
            self.step.form, self.step.answered = "values", True
            self.step.attributes["thrown"] = "[]"

    def thrown(self, error: BaseException) -> None:
        """Keep an error that was thrown in, since it is an input like an argument."""
        if self.step.recording.over:  # the step has been sent, or is about to be
            return
        if len(self._throws) == _MOST_THROWS:
            self.step.inexact = f"more than {_MOST_THROWS} errors were thrown into it"
            return
        self._handling = error
        self._keep(*self._throws, _Throw.of(error, self._items))

    def yielded(self, item: object) -> None:
        """Add an item to the response."""
        self._items, self._handling = self._items + 1, None
        self.step.add(self._encode(item) + b"\n")

    def received(self) -> None:
        """Mark the step as inexact: sent values are not recorded."""
        self.step.inexact = "values were sent into it"

    def returned(self, value: object) -> None:
        """Finish the step with its result."""
        self._handling = None
        if self.step.form == "value":
            self.step.finish(self._encode(value))
            return
        if value is not None:
            self.step.attributes["returned"] = self._encode(value).decode(errors="replace")
        self.step.finish()

    def raised(self, error: BaseException) -> None:
        """Finish the step with its error."""
        thrown, self._handling = self._handling, None
        # Python turns these two into a RuntimeError as they leave a generator.
        stops = isinstance(thrown, StopIteration | StopAsyncIteration)
        if error is thrown or (stops and type(error) is RuntimeError and error.__cause__ is thrown):
            self._keep(*self._throws[:-1], self._throws[-1]._replace(passed=True))
        self.step.fail(error)

    def _keep(self, *throws: _Throw) -> None:
        self._throws = throws
        self.step.attributes["thrown"] = json.dumps([each[:3] for each in throws])
        if any(messages := [each.message for each in throws]):
            self.step.attributes["progress"] = json.dumps(messages, ensure_ascii=False)

    def _encode(self, value: object) -> bytes:
        """At once, because the agent may go on to change it."""
        encoded = encode(value, self.step.recording.settings)
        self.step.inexact = self.step.inexact or encoded.inexact
        return encoded.data


class Answer:
    """Stands in for a function, and gives what it gave when it was recorded."""

    def __init__(self, player: Player, call: Call, scope: Scope, shape: str, near: object) -> None:
        self._player, self._call, self._scope = player, call, scope
        self._shape, self._near = shape, near

    def __call__(self, *_: object, **__: object) -> Any:
        """Give the recorded outcome in the function's own shape, whatever the arguments."""
        shape, step = self._shape, None
        if shape == outcomes.PLAIN:  # which may still have returned a coroutine or a generator
            step = self._player.answer(self._call, self._scope)
            shape = step.attributes.get("shape", shape)
        if shape == outcomes.COROUTINE:
            return self._coroutine(step)
        if shape == outcomes.ASYNC_GENERATOR:
            return self._async_generator(step)
        step = step or self._player.answer(self._call, self._scope)
        if shape == outcomes.GENERATOR:
            return self._generator(step)
        return outcome(step, self._player, self._near)

    async def _coroutine(self, step: Step | None) -> Any:
        step = step or await self._player.answer_async(self._call, self._scope)
        return await outcome_async(step, self._player, self._near)

    def _generator(self, step: Step) -> Generator[Any, Any, Any]:
        throws, clock = _Throws(step, self._player), self._player.clock
        for count, (piece, at_us) in enumerate(step.timed_pieces(), 1):
            clock.block_until(at_us)
            item = self._player.value(piece, self._near)
            try:
                yield item
            except BaseException as error:
                if not throws.passes(error, count):
                    continue
                if isinstance(error, Exception) and throws.known:
                    clock.block_until(step.ended_us)
                raise
            if call := throws.missed(count):
                self._player.answer(call, self._scope)
        return outcome(step, self._player, self._near)

    async def _async_generator(self, step: Step | None) -> AsyncIterator[Any]:
        step = step or await self._player.answer_async(self._call, self._scope)
        throws, clock = _Throws(step, self._player), self._player.clock
        for count, (piece, at_us) in enumerate(step.timed_pieces(), 1):
            await clock.until(at_us)
            item = self._player.value(piece, self._near)
            try:
                yield item
            except BaseException as error:
                if not throws.passes(error, count):
                    continue
                if isinstance(error, Exception) and throws.known:
                    await clock.until(step.ended_us)
                raise
            if call := throws.missed(count):
                await self._player.answer_async(call, self._scope)
        await outcome_async(step, self._player, self._near)


class _Throws:
    """Holds replayed code to the errors that the recorded run threw into one generator tool."""

    def __init__(self, step: Step, player: Player) -> None:
        self._step, self._player = step, player
        self.known = "thrown" in step.attributes
        rows = json.loads(step.attributes.get("thrown", "[]"))
        messages = json.loads(step.attributes.get("progress", "[]")) or [""] * len(rows)
        self._recorded = {
            after: _Throw(after, kind, passed, str(message))
            for (after, kind, passed), message in zip(rows, messages, strict=False)
        }

    def passes(self, error: BaseException, after: int) -> bool:
        """Whether the tool lets this error out again. Diverges if the recording does not show."""
        recorded, thrown = self._recorded.get(after), _Throw.of(error, after)
        if recorded and recorded.fits(thrown):
            unfinished = self._step.ending != "finished" and after == len(self._step.pieces)
            return recorded.passed or (unfinished and not isinstance(error, Exception))
        if self.known and isinstance(error, Exception):
            self._unanswered(thrown, recorded)
        return True  # it is being closed or cancelled, or the replay has stopped

    def missed(self, after: int) -> Call | None:
        """For a tool that goes on where it was thrown an error, a call that no step can answer.

        It is a new call like any other, so a failure that no longer happens can be `cleared`.
        """
        recorded = self._recorded.get(after)
        if recorded is None or (recorded.passed and self._step.ending != "finished"):
            return None  # closed or cancelled here, which the step's own ending says
        return Call("tool", f"{self._step.name} going on with no {recorded.type}", None)

    def _unanswered(self, thrown: _Throw, recorded: _Throw | None) -> NoReturn:
        had = f"a different {recorded.type}" if recorded and recorded.type == thrown.type else None
        had = had or (recorded.type if recorded else "no error")
        reason = f"{thrown.type} was thrown into it, where the recorded run threw {had}"
        self._player.stop_past_recording(replace(self._step, ending="cut_short", inexact=reason))


def outcome(step: Step, player: Player, near: object) -> Any:
    """Return or raise what the step did, at the moment that it did."""
    if step.ending != "finished":
        player.stop_past_recording(step)
    player.clock.block_until(step.ended_us)
    if step.error:
        raise player.exception(step.error, near)
    if step.format == "value":
        return player.value(step.response, near)
    return player.value(step.attributes.get("returned", "null").encode(), near)


async def outcome_async(step: Step, player: Player, near: object) -> Any:
    """As `outcome`, waiting in a task."""
    if step.ending != "finished":
        await player.stop_past_recording_async(step)
    await player.clock.until(step.ended_us)
    return outcome(step, player, near)
