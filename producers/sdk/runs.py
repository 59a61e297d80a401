"""`agent` and `run`: where a run starts and ends."""

import functools
import sys
from collections.abc import Callable, Collection, Mapping
from typing import Any, TypeVar, overload

from runreel.producers.context import unrecorded
from runreel.producers.origins import code
from runreel.producers.patching import libraries
from runreel.producers.sdk import links, process, start_up
from runreel.producers.sdk.agent_calls import AgentCall
from runreel.producers.sdk.calls import Call, Opening
from runreel.producers.sdk.recording import Recording, describe, encode, ending_of, is_clean_exit
from runreel.producers.sdk.scope import Listener, Run, Scope, active, current, follow_greenlets
from runreel.producers.sdk.wrapping import outcomes
from runreel.producers.sdk.wrapping.decorators import decorated
from runreel.producers.sdk.wrapping.outcomes import Function
from runreel.schemas import values
from runreel.schemas.events import Ending, Error, as_text
from runreel.settings import Limits

F = TypeVar("F", bound=Function)
NO_OUTPUT = object()
"""What a `with` block returns unless it sets `run.output`."""


@overload
def agent(function: F, /) -> F: ...
@overload
def agent(
    *,
    name: str | None = None,
    tags: Mapping[str, object] | None = None,
    ignore: Collection[str] = (),
) -> Callable[[F], F]: ...
def agent(
    function: Function | None = None,
    /,
    *,
    name: str | None = None,
    tags: Mapping[str, object] | None = None,
    ignore: Collection[str] = (),
) -> Any:
    """Make each call of a function one run. Use it as `@agent` or `@agent(...)`.

    The function may be plain, async, a generator or a method. It returns and raises as before.

    Args:
        function: The agent. Its arguments are the run's input, and its result is the output.
        name: The run's agent name. By default the function's.
        tags: Stored with each run, as text.
        ignore: Names of arguments to leave out of the input, such as a connection. "self" or
            "self.name" leaves a method's object, or one attribute, out of the recorded state.
    """
    if function is None:
        return lambda function: agent(function, name=name, tags=tags, ignore=ignore)  # type: ignore[call-overload]
    return decorated(function, functools.partial(_as_agent, name=name, tags=tags, ignore=ignore))


def _as_agent(function: Function, **options: Any) -> Function:
    return outcomes.wrap(function, _Agent(function, **options).begin)


class _Agent:
    """Opens a run for each call of one function."""

    def __init__(
        self,
        function: Function,
        name: str | None,
        tags: Mapping[str, object] | None,
        ignore: Collection[str],
    ) -> None:
        self._function, self._tags, self._ignore = function, tags, ignore
        self._name = name or outcomes.name_of(function)
        self._arguments = outcomes.Arguments(function, ignore, defaults=False)
        self._entry = code.entry_of(function)
        with unrecorded():
            code.hash_loaded_modules(self._entry)

    def begin(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Function, Listener]:
        named, left_out = self._arguments.of(args, kwargs)
        call = AgentCall(self._function, self._entry, named, left_out, self._arguments.ignored)
        call.prepare()
        linked = links.links_for(None, None, self._tags)
        listener = _open(self._name, call.input, linked, self._entry, block=False)
        return self._function, call.opened(listener)

    def __reduce__(self) -> tuple[Any, ...]:
        """A function that is pickled by value must not take all of its module's globals along."""
        return _Agent, (self._function, self._name, self._tags, self._ignore)


class run:
    """Make a `with` or `async with` block one run. Entering it gives the `Run`.

    Args:
        name: The run's agent name.
        input: What a replay passes to the agent.
        tags: Stored with the run, as text.
        conversation: An id that the turns of one chat share.
        traceparent: The header of another service's run, which becomes this one's parent.
    """

    def __init__(
        self,
        name: str,
        *,
        input: object = None,
        tags: Mapping[str, object] | None = None,
        conversation: str | None = None,
        traceparent: str | None = None,
    ) -> None:
        self._name, self._input = name, input
        self._links = traceparent, conversation, tags

    def __enter__(self) -> Run:
        linked, entry = links.links_for(*self._links), code.entry_at(sys._getframe(1))
        self._listener = _open(str(self._name), self._input, linked, entry, block=True)
        self._outer = current.get()
        current.set(self._listener.scope)
        self._run = self._listener.scope.run if self._listener.scope else Run("")
        return self._run

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        if current.get() is self._listener.scope:  # or the garbage collector is in another run
            current.set(self._outer)
        if error is None:
            self._listener.returned(NO_OUTPUT if self._run.output is None else self._run.output)
        else:
            self._listener.raised(error)

    async def __aenter__(self) -> Run:
        return self.__enter__()

    async def __aexit__(self, _: object, error: BaseException | None, __: object) -> None:
        self.__exit__(_, error, __)


def current_run() -> Run | None:
    """The run that the calling code is part of, or None. In replay it has the recorded id."""
    scope = active()
    return scope.run if scope else None


def _open(
    name: str, input: object, linked: links.Links, entry: code.Entry, block: bool
) -> Listener:
    request = encode(input, process.settings())
    call = Call("tool", name, request.data, None, request.inexact)
    outer, scope, conversation = current.get(), active(), linked.conversation
    if conversation is None and outer and outer.recording:
        conversation = outer.recording.conversation
    opening = Opening(
        call, linked.tags, None if conversation is None else as_text(conversation), block, entry
    )
    if scope and scope.player:
        return scope.player.open_run(opening, scope)
    parent = scope.run.id if scope else linked.parent_run_id or (outer.run.id if outer else None)
    outbox = process.outbox()
    try:
        libraries.follow_lanes()
        follow_greenlets()
        process.prepare_for_end()
        recording = Recording(outbox, opening, parent)
        start_up.hand_over(recording)
        return _RecordedRun(recording, call, scope)
    except Exception as error:
        outbox.fault(f"a run of {name} was not recorded: {error!r}", events=1)
        return Listener()


class RunListener(Listener):
    """Works out a run's outcome, the same way in recording and in replay."""

    def __init__(self, settings: Limits) -> None:
        self._settings = settings
        self._items: list[bytes] | None = None
        self._size = 0
        self._inexact: str | None = None
        self._is_stream = False

    def ended(self, output: values.Encoded | None, error: Error | None, ending: Ending) -> None:
        """Take the outcome. Subclasses record it or judge it."""
        raise NotImplementedError

    def deferred(self, shape: str) -> None:
        """Begin to collect the items of a generator or a stream."""
        self._is_stream = shape == outcomes.STREAM
        if shape != outcomes.COROUTINE:
            self._items = []

    def yielded(self, item: object) -> None:
        """Keep an item, until the output would pass its limit."""
        assert self._items is not None
        encoded = encode(item, self._settings)
        self._size += len(encoded.data)
        if self._size > self._settings.max_payload_bytes:
            self._inexact = (
                f"it is larger than max_payload_bytes ({self._settings.max_payload_bytes:,})"
            )
        else:
            self._items.append(encoded.data)
            self._inexact = self._inexact or encoded.inexact

    def returned(self, value: object) -> None:
        """End with this output."""
        self.ended(self._output(value), None, "finished")

    def raised(self, error: BaseException) -> None:
        """End with this error, unless it is a clean exit or a reader that left."""
        ending = ending_of(error)
        # A server cancels the reading of a stream when its client hangs up.
        has_left = ending == "cut_short" or (ending == "cancelled" and self._is_stream)
        harmless = has_left or is_clean_exit(error)
        self.ended(
            self._output(NO_OUTPUT), None if harmless else describe(error, self._settings), ending
        )

    def _output(self, value: object) -> values.Encoded | None:
        """A generator's output is the list of what it yielded."""
        if self._items is not None:
            return values.Encoded(b"[" + b",".join(self._items) + b"]", self._inexact)
        return None if value is NO_OUTPUT else encode(value, self._settings)


class _RecordedRun(RunListener):
    """A run inside another is a run of its own, and one tool step of the outer run."""

    def __init__(self, recording: Recording, call: Call, outer: Scope | None) -> None:
        super().__init__(recording.settings)
        self._recording = recording
        self.scope = Scope(Run(recording.run_id), recording)
        self._step = None
        if outer and outer.recording:
            # In replay the outer code passes the input itself, so a description of it will do.
            self._step = outer.recording.begin(call._replace(inexact=None), outer)
            self._step.attributes["child_run_id"] = recording.run_id

    def received(self) -> None:
        self._recording.mark_unreplayable("values were sent into its generator")

    def ended(self, output: values.Encoded | None, error: Error | None, ending: Ending) -> None:
        if self._items is not None:
            self._recording.attributes["yielded"] = "true"
        self._recording.end(output, error, ending)
        process.before_returning()
        if self._step:
            self._step.finish(output.data if output else None, error, ending)
