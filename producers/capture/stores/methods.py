"""The one mechanism: makes a step of each call of a method, and answers it in replay."""

import functools
import inspect
import itertools
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, replace
from typing import Any

from runreel.producers.capture.stores import offline, portable
from runreel.producers.context import within
from runreel.producers.patching.stand_ins import Function, wrap_method
from runreel.producers.sdk import background, reuse, start_up
from runreel.producers.sdk.calls import Call
from runreel.producers.sdk.recording import OpenStep, describe, encode, ending_of
from runreel.producers.sdk.scope import Player, Scope, capturing, current
from runreel.schemas.events import Step

_MOST_PARAMETERS = 100_000  # sets of them, from an iterator
_TAKEN = "taken"  # the note of how many a call took before it failed


def _nothing(*_: Any, **__: Any) -> Any:
    return None


@dataclass(frozen=True, kw_only=True)
class Method:
    """How one method's calls are recorded. Each function takes the method's object first."""

    name: str | Callable[..., str]
    """The step's name, or what makes it of the call's arguments."""
    request: Callable[..., object] = _nothing
    """Given the call's arguments, those by which replay finds it. It holds no password."""
    result: Callable[[Any, Any], object] = lambda _, result: result
    """What to keep of the result."""
    rebuild: Callable[..., Any] = lambda _, kept, *__, **___: kept
    """Makes the result again from what was kept and the call's arguments."""
    state: Callable[[Any], object] = _nothing
    """What the call has left on its object, whether it returned or raised."""
    show: Callable[[Any, Any, Scope], None] = _nothing
    """Puts that state on the object, in replay."""
    connection: Callable[[Any], object] = lambda thing: thing
    error: Callable[[BaseException], object] = _nothing
    """What to keep of an error that typed values cannot hold. None leaves it to them."""
    rebuild_error: Callable[[Any], BaseException] = _nothing
    rows: "Callable[[Any, OpenStep | Step, Scope], bool] | None" = None
    """Takes a step that has returned, and says whether rows are still to be read from it."""
    gives_a_cursor: bool = False
    """The rows are read from its result, and not from its object."""
    iterates: str | None = None
    """The name of its second argument, if that may be an iterator which the call uses up."""
    sets_up: bool = False
    """It makes or prepares a connection, so replay may need it more often or less."""


def capture(owner: type, **methods: Method) -> None:
    """Capture the named methods of a class, skipping any that this version of it lacks."""
    for name, method in methods.items():
        if hasattr(owner, name):
            wrap_method(owner, name, functools.partial(captured, method=method))


def captured(original: Function, method: Method, is_async: bool = False) -> Function:
    """Wrap a function whose first argument is the object. Outside a run it passes through."""
    scope_now, in_a_scope, offline_ones = offline.scope_now, current.get, offline.connections

    def call(thing: Any, /, *args: Any, **kwargs: Any) -> Any:
        if in_a_scope() is None and not (start_up.is_open or offline_ones):
            return original(thing, *args, **kwargs)
        if (made := _begun(method, scope_now, thing, args, kwargs)) is None:
            return original(thing, *args, **kwargs)
        if made.player:
            step = made.found or made.player.answer(made.call, made.scope)
            if step.ending == "cancelled":
                made.player.stop_past_recording(step)
            made.player.clock.block_until(_answered_us(step))
            return made.answer(step)
        with made:
            return made.returned(original(thing, *made.args, **made.kwargs))

    async def call_async(thing: Any, /, *args: Any, **kwargs: Any) -> Any:
        if (made := _begun(method, scope_now, thing, args, kwargs)) is None:
            return await original(thing, *args, **kwargs)
        if made.player:
            step = made.found or await made.player.answer_async(made.call, made.scope)
            if step.ending == "cancelled":
                await made.player.stop_past_recording_async(step)
            await made.player.clock.until(_answered_us(step))
            return made.answer(step)
        with made:
            return made.returned(await original(thing, *made.args, **made.kwargs))

    is_async = is_async or inspect.iscoroutinefunction(inspect.unwrap(original))
    wrapper: Any = functools.wraps(original)(call_async if is_async else call)
    wrapper.is_captured = offline.is_captured
    return wrapper  # type: ignore[no-any-return]


def captured_function(original: Function, method: Method) -> Function:
    """Wrap a function that has no object, such as `connect`. The method's functions get None."""
    inner = captured(
        lambda _, *args, **kwargs: original(*args, **kwargs),
        method,
        inspect.iscoroutinefunction(original),
    )

    def call(*args: Any, **kwargs: Any) -> Any:
        return inner(None, *args, **kwargs)

    async def call_async(*args: Any, **kwargs: Any) -> Any:
        return await inner(None, *args, **kwargs)

    wrapper: Any = call_async if inspect.iscoroutinefunction(original) else call
    functools.update_wrapper(wrapper, original).is_captured = offline.is_captured  # type: ignore[attr-defined]
    return wrapper  # type: ignore[no-any-return]


@contextmanager
def setting_up() -> Iterator[None]:
    """The calls in this block make or prepare a connection."""
    token = reuse.setting_up.set(True)
    try:
        yield
    finally:
        reuse.setting_up.reset(token)


def as_set_up(original: Function) -> Function:
    """Wrap a function whose calls make or prepare a connection."""
    return _run_in(setting_up, original)


def unobserved(original: Function) -> Function:
    """Wrap a function whose calls need no step, and are no concern of the watch."""

    def unseen() -> AbstractContextManager[None]:
        scope = capturing("stores")
        return within(replace(scope, parent_seq=0)) if scope else nullcontext()

    return _run_in(unseen, original)


def _run_in(block: Callable[[], AbstractContextManager[None]], original: Function) -> Function:
    def call(*args: Any, **kwargs: Any) -> Any:
        with block():
            return original(*args, **kwargs)

    async def call_async(*args: Any, **kwargs: Any) -> Any:
        with block():
            return await original(*args, **kwargs)

    return functools.wraps(original)(call_async if inspect.iscoroutinefunction(original) else call)


def add_piece(step: OpenStep, piece: Callable[[], object]) -> None:
    """Add to a step's response. Never raises: a fault makes the step inexact."""
    if step.inexact:
        return
    try:
        encoded = encode(portable.saved(piece()), step.recording.settings)
    except Exception as error:  # a version of the driver that we do not know
        step.inexact = f"its result could not be read: {error!r}"
    else:
        step.inexact = encoded.inexact
        step.add(encoded.data + b"\n")


def read_piece(data: bytes, player: Player) -> Any:
    """What `add_piece` added."""
    try:
        return portable.restored(player.value(data, None))
    except (LookupError, TypeError, ValueError) as error:
        player.stop_unreplayable(f"a store's answer cannot be rebuilt: {error!r}")


def fail(step: OpenStep, error: BaseException, method: Method, state: Function) -> None:
    """Finish a step with the error that its call raised."""
    if (ending := ending_of(error)) != "finished":
        step.finish(ending=ending)
        return
    add_piece(step, lambda: {"error": method.error(error), "state": state()})
    step.finish(error=describe(error, step.recording.settings))


def error_of(step: Step, piece: Any, method: Method, player: Player) -> BaseException:
    """The error that `fail` kept."""
    assert step.error
    if piece.get("error") is None:
        return player.exception(step.error, None)
    return method.rebuild_error(piece["error"])


def inside(scope: Scope, step: OpenStep) -> within:
    """Run a block within a step, where nothing more is captured or watched."""
    lane = scope.lane.inside(step.seq)
    return within(Scope(scope.run, scope.recording, lane=lane, parent_seq=step.seq))


def _answered_us(step: Step) -> int | None:
    return (step.started_us or 0) + step.piece_us[0] if step.piece_us else step.ended_us


def _begun(
    method: Method, scope_now: Callable[[], Scope | None], thing: Any, args: Any, kwargs: Any
) -> "_Made | None":
    """The call as it is recorded or answered. None if the real method is to take it."""
    if method.sets_up:
        with setting_up():
            made = _Made(method, scope, thing, args, kwargs) if (scope := scope_now()) else None
    else:
        made = _Made(method, scope, thing, args, kwargs) if (scope := scope_now()) else None
    if made and not made.is_unanswered:
        return made
    if offline.connections and offline.is_offline(method.connection(thing)):
        if made is None or start_up.is_importing(sys._getframe()):
            offline.refuse(f"{made.call.name} {made.request}" if made else f"{method.name}")
        made.found = _NO_ANSWER  # a pool's own thread is tidying up
        return made
    return None


_NO_ANSWER = Step(source="", seq=0, kind="value", name="")


class _Made:
    """One call. In a recording it is a context manager around the real method."""

    def __init__(self, method: Method, scope: Scope, thing: Any, args: Any, kwargs: Any) -> None:
        self._method, self._thing, self.scope, self.player = method, thing, scope, scope.player
        self.args, self.kwargs = args, kwargs
        self.found: Step | None = None
        self.is_unanswered = False
        self._taken: list[Any] | None = None
        self.call = self._call(*self._without_iterator())
        if self.player is None:
            self._step = background.begin(scope, "stores", self.call, "values")
        elif not scope.run.id:  # at import
            self.found = self.player.offer(self.call, scope)
            self.is_unanswered = self.found is None
        elif method.sets_up:
            self.found = self.player.offer(self.call, scope, or_failed=True) or _NO_ANSWER

    def __enter__(self) -> None:
        self._inside = inside(self.scope, self._step)
        self._inside.__enter__()

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        self._inside.__exit__()
        if error is not None:
            self._complete_request()
            fail(self._step, error, self._method, lambda: self._method.state(self._thing))

    def returned(self, result: Any) -> Any:
        """Record the result, and pass it on."""
        method, thing, step = self._method, self._thing, self._step
        self._complete_request()
        add_piece(
            step, lambda: {"result": method.result(thing, result), "state": method.state(thing)}
        )
        step.answered = step.ends_with_run = True
        if not (method.rows and method.rows(self._source(result), step, self.scope)):
            step.finish()
        return result

    def answer(self, step: Step) -> Any:
        """Return or raise as the recorded call did."""
        method, thing = self._method, self._thing
        assert self.player
        pieces = step.response_pieces()
        piece = read_piece(pieces[0], self.player) if pieces else {"result": None}
        if piece.get("state") is not None:
            method.show(thing, piece["state"], self.scope)
        if "result" not in piece:
            raise error_of(step, piece, method, self.player)
        result = method.rebuild(thing, piece["result"], *self.args, **self.kwargs)
        if method.rows:
            method.rows(self._source(result), step, self.scope)
        return result

    def _source(self, result: Any) -> Any:
        """What the rows are read from."""
        return result if self._method.gives_a_cursor else self._thing

    def _call(self, args: Any, kwargs: Any) -> Call:
        name = self._method.name
        try:
            name = name if isinstance(name, str) else name(self._thing, *args, **kwargs)
            self.request = portable.saved(self._method.request(self._thing, *args, **kwargs))
        except Exception:  # arguments that make no sense, which the call itself will say
            self.request = "<arguments that do not fit>"
        return background.call_of(name if isinstance(name, str) else "store", self.request)

    def _without_iterator(self) -> tuple[Any, Any]:
        """A recording keeps the items as the driver takes them, and a replay takes as many."""
        name = self._method.iterates
        given = self.kwargs.get(name, self.args[1] if self.args[1:] else ()) if name else ()
        if isinstance(given, list | tuple) or not isinstance(given, Iterable):
            return self.args, self.kwargs
        if self.player:
            (count,) = self.player.recall(self.scope, _TAKEN, "") or [None]
            self.args, self.kwargs = self._with(list(itertools.islice(given, count)))
            return self.args, self.kwargs
        assert self.scope.recording
        self._count: list[int | None] = [0]
        self.scope.recording.note(self.scope.lane, _TAKEN, "", self._count)
        self._taken = []
        self.args, self.kwargs = self._with(self._noting(iter(given), self._taken))
        return self._with([])

    def _with(self, items: Iterable[Any]) -> tuple[Any, Any]:
        if self._method.iterates in self.kwargs:
            return self.args, {**self.kwargs, self._method.iterates: items}
        return (self.args[0], items, *self.args[2:]), self.kwargs

    def _noting(self, items: Iterator[Any], taken: list[Any]) -> Iterator[Any]:
        while True:
            with within(self.scope if self.scope.run.id else None):  # it is the user's code
                item = next(items, _NO_ANSWER)
            if item is _NO_ANSWER:
                self._count[0] = None
                return
            self._count[0] = (self._count[0] or 0) + 1
            if len(taken) < _MOST_PARAMETERS:
                taken.append(item)
            else:
                self._step.inexact = f"it has more than {_MOST_PARAMETERS:,} sets of parameters"
            yield item

    def _complete_request(self) -> None:
        if self._taken is not None:
            call = self._call(*self._with(self._taken))
            self._step.request, self._step.inexact = (
                call.request,
                self._step.inexact or call.inexact,
            )
