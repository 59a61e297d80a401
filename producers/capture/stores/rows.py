"""Records the rows that are read from a cursor as further pieces of its query's step.

Replay hands them out again in whatever portions the code asks for. Asking for more than the
recorded run read is a divergence.
"""

import functools
import inspect
import weakref
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from typing import Any, Literal

from runreel.producers.capture.stores import methods, offline, portable
from runreel.producers.capture.stores.methods import Method
from runreel.producers.patching.stand_ins import Function, wrap_method
from runreel.producers.sdk import background, start_up
from runreel.producers.sdk.calls import Call
from runreel.producers.sdk.recording import OpenStep
from runreel.producers.sdk.scope import Player, Scope, current
from runreel.schemas.events import Step

Portion = Literal["one", "many", "all", "next"]
_ROWS_A_PIECE = 500
_STOPS = (StopIteration, StopAsyncIteration)


class _OpenSteps:
    """The step that each cursor's reads go to. A cursor that we kept alive could hold a lock."""

    def __init__(self) -> None:
        self._steps: dict[int, tuple[object, OpenStep]] = {}

    def get(self, cursor: Any) -> OpenStep | None:
        found = self._steps.get(id(cursor))
        return found[1] if found else None

    def set(self, cursor: Any, step: OpenStep | None) -> None:
        key = id(cursor)
        if step is None:
            self._steps.pop(key, None)
            return
        try:
            held: object = weakref.ref(cursor, lambda _: self._steps.pop(key, None))
        except TypeError:  # then it is kept to the end of its run
            held = cursor
            step.recording.at_end.append(lambda: self._steps.pop(key, None))
        self._steps[key] = held, step


_open = _OpenSteps()


@dataclass(frozen=True, kw_only=True)
class Rows:
    """How one kind of cursor is read. Each function takes the cursor first."""

    reading: Method
    """The step for a read that follows no recorded query, with how state and errors are kept."""
    request: Callable[[Any], object] = lambda _: None
    """What tells that step from others."""
    has_rows: Callable[[Any], bool] = lambda cursor: cursor.description is not None
    columns: Callable[[Any], Sequence[str] | None] = lambda cursor: None
    """Rows are kept by these names, which lets redaction find a column."""
    keep: Callable[[Any, Any], Any] = lambda _, row: row
    """What to keep of a row that has no columns."""
    rebuild: Callable[[Any, Any], Any] = lambda _, row: row
    raw: Callable[[Any], AbstractContextManager[Any]] = lambda _: nullcontext()
    """While it lasts the cursor gives plain tuples."""
    made: Callable[[Any, list[Any]], list[Any]] = lambda _, rows: rows
    """Puts plain rows through the cursor's row factory."""
    position: Callable[[Any], object] = lambda _: None
    """What a read changes of the state that `reading.show` takes."""
    size: Callable[..., int | None] = lambda cursor, size=None: size or cursor.arraysize
    """How many rows `fetchmany` wants. None is all."""

    def follow(self, cursor: Any, step: OpenStep | Step, scope: Scope) -> bool:
        """Take a query's step, which has returned. True if rows may yet be read from it."""
        if isinstance(step, OpenStep):
            if before := _open.get(cursor):
                before.finish()
            _open.set(cursor, step if (has_rows := self.has_rows(cursor)) else None)
            return has_rows
        assert scope.player
        left = _RowsLeft(step, scope.player, self, 1) if self.has_rows(cursor) else None
        offline.state_of(cursor, scope)["rows"] = left
        return left is not None

    def call_for(self, cursor: Any) -> Call:
        """The call for a read that follows no recorded query."""
        return background.call_of(str(self.reading.name), portable.saved(self.request(cursor)))

    def capture(self, owner: type, **portions: Portion) -> None:
        """Capture the named methods of a cursor's class."""
        for name, portion in portions.items():
            wrap_method(owner, name, functools.partial(self._captured, portion=portion))

    def _captured(self, original: Function, portion: Portion) -> Function:
        in_a_scope = current.get

        def read(cursor: Any, /, *args: Any, **kwargs: Any) -> Any:
            if (in_a_scope() is None and not start_up.is_open) or not (
                made := _begun(self, portion, cursor, args, kwargs)
            ):
                return original(cursor, *args, **kwargs)
            if made.left:
                for at_us in made.left.gather(cursor, made.wanted, made.scope):
                    made.left.player.clock.block_until(at_us)
                return made.given(made.left.take(cursor, made.wanted, made.scope), StopIteration)
            with made, self.raw(cursor), methods.inside(made.scope, made.step):
                made.result = original(cursor, *args, **kwargs)
            return made.given(made.recorded(), StopIteration)

        async def read_async(cursor: Any, /, *args: Any, **kwargs: Any) -> Any:
            if not (made := _begun(self, portion, cursor, args, kwargs)):
                return await original(cursor, *args, **kwargs)
            if made.left:
                for at_us in made.left.gather(cursor, made.wanted, made.scope):
                    await made.left.player.clock.until(at_us)
                await made.left.wait_if_cancelled(made.wanted)
                rows = made.left.take(cursor, made.wanted, made.scope)
                return made.given(rows, StopAsyncIteration)
            with made, self.raw(cursor), methods.inside(made.scope, made.step):
                made.result = await original(cursor, *args, **kwargs)
            return made.given(made.recorded(), StopAsyncIteration)

        is_async = inspect.iscoroutinefunction(inspect.unwrap(original))
        wrapper: Any = functools.wraps(original)(read_async if is_async else read)
        wrapper.is_captured = offline.is_captured
        return wrapper  # type: ignore[no-any-return]


def _begun(rows: Rows, portion: Portion, cursor: Any, args: Any, kwargs: Any) -> "_Read | None":
    """The read as it is recorded or answered. None if the real method is to take it."""
    if (scope := offline.scope_now()) is None:
        return None
    try:
        wanted = rows.size(cursor, *args, **kwargs) if portion == "many" else None
    except TypeError:  # which the call itself will say
        return None
    read = _Read(rows, portion, cursor, scope, 1 if portion in ("one", "next") else wanted)
    if player := scope.player:
        state = offline.state_of(cursor, scope)
        if state.get("rows") is None:
            call = rows.call_for(cursor)
            step = player.answer(call, scope) if scope.run.id else player.offer(call, scope)
            if step is None:
                return None
            state["rows"] = _RowsLeft(step, player, rows, 0)
        read.left = state["rows"]
    elif (opened := _open.get(cursor)) and opened.recording is scope.recording:
        read.step = opened
    else:
        call = rows.call_for(cursor)
        read.step = background.begin(scope, "stores", call, "values")
        _open.set(cursor, read.step)
    return read


@dataclass
class _Read:
    """One read. In a recording it is a context manager around the real method."""

    rows: Rows
    portion: Portion
    cursor: Any
    scope: Scope
    wanted: int | None
    left: "_RowsLeft | None" = None
    step: OpenStep = field(init=False)
    result: Any = None

    def __enter__(self) -> None:
        pass

    def __exit__(self, _: object, error: BaseException | None, __: object) -> bool:
        if error is None or (self.portion == "next" and isinstance(error, _STOPS)):
            return True
        _open.set(self.cursor, None)
        methods.fail(self.step, error, self.rows.reading, self._state)
        return False

    def recorded(self) -> list[Any]:
        """Add what the real method gave to the step, and give it as a list."""
        is_single = self.portion in ("one", "next")
        found = ([] if self.result is None else [self.result]) if is_single else self.result
        ends = self.wanted is None or len(found) < self.wanted
        for start in range(0, len(found) or 1, _ROWS_A_PIECE):
            is_last = start + _ROWS_A_PIECE >= len(found)
            part = found[start : start + _ROWS_A_PIECE]
            methods.add_piece(self.step, functools.partial(self._piece, part, ends and is_last))
        self.step.answered = self.step.ends_with_run = True
        if ends:
            _open.set(self.cursor, None)
            self.step.finish()
        return found

    def given(self, found: list[Any], stop: type[BaseException]) -> Any:
        """What the caller gets of these plain rows."""
        found = self.rows.made(self.cursor, found) if found else found
        if self.portion in ("many", "all"):
            return found
        if not found and self.portion == "next":
            raise stop
        return found[0] if found else None

    def _state(self) -> object:
        """A step that began with this read has not said what the cursor's columns are."""
        is_first = not self.step.answered
        return (self.rows.reading.state if is_first else self.rows.position)(self.cursor)

    def _piece(self, part: list[Any], ends: bool) -> dict[str, Any]:
        names = _unique(self.rows.columns(self.cursor))
        if names is None:
            kept = [self.rows.keep(self.cursor, row) for row in part]
        else:
            kept = [dict(zip(names, row, strict=True)) for row in part]
        return {"rows": kept, "ends": ends, "state": self._state()}


def _unique(names: Sequence[str] | None) -> Sequence[str] | None:
    if names is None or len(set(names)) == len(names):
        return names
    return [f"{name} ({at})" if name in names[:at] else name for at, name in enumerate(names)]


class _RowsLeft:
    """The recorded rows of one step that the code has not read yet."""

    def __init__(self, step: Step, player: Player, rows: Rows, skipped: int) -> None:
        self._step, self.player, self._rows = step, player, rows
        self._pieces = deque(step.timed_pieces()[skipped:])
        self._ready: deque[Any] = deque()
        self._last: dict[str, Any] = {"rows": [], "ends": False}

    def gather(self, cursor: Any, wanted: int | None, scope: Scope) -> Iterator[int | None]:
        """Decode pieces until they hold enough rows, yielding the moment at which each came."""
        while self._pieces and self._lacks(wanted):
            data, at_us = self._pieces.popleft()
            yield at_us
            self._last = methods.read_piece(data, self.player)
            self._ready += self._last.get("rows", ())
            if self._last.get("state") is not None:
                self._rows.reading.show(cursor, self._last["state"], scope)

    async def wait_if_cancelled(self, wanted: int | None) -> None:
        """Let a task be cancelled in the read in which it was when recorded."""
        if self._lacks(wanted) and self._step.ending == "cancelled":
            await self.player.stop_past_recording_async(self._step)

    def take(self, cursor: Any, wanted: int | None, scope: Scope) -> list[Any]:
        """The next rows, or the recorded error. Stops the replay if they were never read."""
        if self._lacks(wanted):
            offline.state_of(cursor, scope)["rows"] = None
            if "rows" not in self._last:
                raise methods.error_of(self._step, self._last, self._rows.reading, self.player)
            if not self._last["ends"]:
                self.player.stop_past_recording(self._step)
        count = len(self._ready) if wanted is None else min(wanted, len(self._ready))
        found = [self._ready.popleft() for _ in range(count)]
        if self._rows.columns(cursor) is None:
            return [self._rows.rebuild(cursor, row) for row in found]
        return [tuple(row.values()) for row in found]

    def _lacks(self, wanted: int | None) -> bool:
        return wanted is None or len(self._ready) < wanted
