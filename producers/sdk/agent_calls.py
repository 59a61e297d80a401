"""One call of an agent's function, and what capture may add to it: `self`, a request, a stream.

Capture lies above this module, so it registers its functions in `preparers` and `reply_readers`.
What a run begins with, beside its input, is kept in opening steps, which a replay takes first.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from runreel.producers.context import unrecorded
from runreel.producers.origins.code import Entry
from runreel.producers.patching import libraries
from runreel.producers.sdk import background, process
from runreel.producers.sdk.calls import Call
from runreel.producers.sdk.recording import OpenStep
from runreel.producers.sdk.scope import Listener, Player, Scope, active
from runreel.producers.sdk.wrapping import outcomes, streams
from runreel.producers.sdk.wrapping.outcomes import Function
from runreel.schemas import values
from runreel.schemas.events import Step

_PLAIN_RESULTS = (str, dict, list, type(None))
_OPENING = "opening"
"""The attribute of an opening step."""


class Reply(NamedTuple):
    """What an agent returned, if that is a web framework's response or a client's stream."""

    output: Any
    """Plain data that stands for it. For a stream this is the first item, unless it is None."""
    stream: Any = None
    """The iterator or async iterator that has yet to be read."""
    holding: Callable[[Any], object] = lambda _: None
    """Gives the result, with another iterator in the place of `stream`."""
    item: Callable[[Any], Any] = lambda item: item
    """Gives the plain data that stands for one of the stream's items."""


preparers: list[Callable[["AgentCall"], None]] = []
"""Each is shown every call before its run opens, if the kind `state` is captured."""
reply_readers: list[Callable[[object], Reply | None]] = []
"""Each gives the Reply for the results that it knows, and None for others."""
_taken: WeakKeyDictionary[Player, dict[str, bytes | None]] = WeakKeyDictionary()


@dataclass
class AgentCall:
    """A call that is about to open a run. Preparers may change it."""

    function: Function
    entry: Entry
    input: dict[str, Any]
    left_out: dict[str, Any]
    """The other arguments: `self`, and those that are ignored."""
    ignored: frozenset[str]
    on_open: list[Callable[[Scope], None]] = field(default_factory=list)
    """Called with the run's scope, before the function."""
    on_end: list[Callable[[], None]] = field(default_factory=list)
    """Called just before the run ends."""

    def prepare(self) -> None:
        """Show the call to the preparers. What one raises is a fault, and is not passed on."""
        scope = active()
        skipped = process.settings().skip_capture
        captured = scope.player.captured if scope and scope.player else None
        if "state" in (libraries.captured_kinds(skipped) if captured is None else captured):
            for prepare in preparers:
                with _harmless("what a run began with"):
                    prepare(self)

    def opened(self, listener: Listener) -> Listener:
        """Record or restore what the run begins with, and give what is to hear of its outcome."""
        scope = listener.scope
        if scope is None:
            return listener
        if scope.player:
            opening_steps(scope)
        for hear in self.on_open:
            with _harmless("what a run began with") if scope.recording else unrecorded():
                hear(scope)
        return AgentListener(listener, self.on_end)


def begin_opening_step(scope: Scope, name: str) -> OpenStep:
    """Open a step that holds what a run began with, in a scope that is being recorded."""
    step = background.begin(scope, "state", Call("value", name, None))
    step.attributes[_OPENING] = "true"
    return step


def is_opening(step: Step) -> bool:
    """Whether a step holds what its run began with, and so was no call of the agent's."""
    return _OPENING in step.attributes


def opening_steps(scope: Scope) -> dict[str, bytes | None]:
    """Give what each of a replayed run's opening steps holds, by name. Each is taken only once."""
    player = scope.player
    assert player
    if player not in _taken:
        names = [step.name for step in player.run.steps if is_opening(step.event)]
        _taken[player] = {
            name: player.answer(Call("value", name, None), scope).response for name in names
        }
    return _taken[player]


def reply_in(result: object, scope: Scope) -> Reply | None:
    """Read a result as a Reply. None if it is none, or is of a kind that the run leaves out."""
    owner = scope.recording or scope.player
    if owner is None or type(result) in _PLAIN_RESULTS:
        return None
    with _harmless("a run's reply"):
        for read in reply_readers:
            if reply := read(result):
                kind = "state" if reply.stream is None else "streams"
                return reply if kind in owner.captured else None
    return None


def items_read(player: Player) -> int | None:
    """Count the items of a recorded run whose reader left early. None if it read them all."""
    ended = player.run.ended
    if ended is None or not ended.output or "yielded" not in ended.attributes:
        return None
    has_left = ended.ending == "cut_short" or (ended.ending == "cancelled" and not ended.error)
    return len(values.plain(ended.output)) if has_left else None


class AgentListener(outcomes.ResultListener):
    """Passes an agent's outcome on to the listener of its run, which lasts as long as its stream.

    If the stream or the generator is dropped unread, so is this, and that ends the run.
    """

    def __init__(self, run: Listener, on_end: list[Callable[[], None]]) -> None:
        self.scope, self._run, self._on_end = run.scope, run, on_end
        self._is_over = self._has_items = False
        self._item: Callable[[Any], Any] | None = None
        self._count, self._most = 0, None
        if run.scope and run.scope.player:
            self._most = items_read(run.scope.player)

    def __del__(self) -> None:
        if self._has_items and not self._is_over:
            self.raised(GeneratorExit())

    def passed_on(self, result: object) -> object:
        """End the run with a result, or go on with the stream that it holds."""
        reply = reply_in(result, self.scope) if self.scope else None
        if reply is None or reply.stream is None:
            self.returned(reply.output if reply else result)
            return result
        self.deferred(outcomes.STREAM)
        if reply.output is not None:
            self.yielded(reply.output)
        self._item = reply.item
        return reply.holding(streams.followed(reply.stream, self))

    def deferred(self, shape: str) -> None:
        """Pass on that the outcome comes later."""
        self._has_items = shape != outcomes.COROUTINE
        self._run.deferred(shape)

    def yielded(self, item: object) -> None:
        """Pass on an item, as plain data if it is a stream's."""
        self._count += 1
        if self._item and self._most is not None and self._count > self._most:
            return  # a replay was quicker than the cancellation that it was waiting for
        if self._item:
            with _harmless("an item of a stream"):
                item = self._item(item)
        self._run.yielded(item)

    def received(self) -> None:
        """Pass on that the generator was sent a value."""
        self._run.received()

    def returned(self, value: object) -> None:
        """End the run with this output."""
        if self._take_end():
            self._run.returned(value)

    def raised(self, error: BaseException) -> None:
        """End the run with this error."""
        if self._take_end():
            self._run.raised(error)

    def _take_end(self) -> bool:
        was_over, self._is_over = self._is_over, True
        while self._on_end:
            with _harmless("what a run began with"):
                self._on_end.pop()()
        return not was_over


@contextmanager
def _harmless(what: str) -> Iterator[None]:
    """Run capture's own work outside any run, and make a fault of whatever it raises."""
    try:
        with unrecorded():
            yield
    except Exception as error:
        process.outbox().fault(f"{what} was not recorded: {type(error).__name__} was raised")
