"""Where the calling code is: in which run and lane, being recorded or replayed.

Everything that captures a call looks here. Replay plugs in by being the scope's Player.
"""

import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, NoReturn, Protocol

from runreel.producers import context
from runreel.producers.context import within
from runreel.producers.crossings.acts import Act
from runreel.producers.origins import callers
from runreel.producers.origins.code import Entry
from runreel.producers.origins.stack import Origin, origin
from runreel.producers.sdk import links
from runreel.producers.sdk.calls import Call, Opening
from runreel.producers.sdk.lanes import Lane
from runreel.producers.sdk.recording import Recording
from runreel.schemas.capture_kinds import CaptureKind
from runreel.schemas.events import Error, Step

if TYPE_CHECKING:
    from runreel.schemas.trajectory import RecordedStep, Trajectory


@dataclass
class Run:
    """The run in progress, as `runreel.run` and `runreel.current_run` give it.

    Attributes:
        id: Its id. In replay, that of the recorded run.
        output: Set it to give a `with runreel.run(...)` block an output.
        replaying: Whether this is a replay.
    """

    id: str
    output: Any = None
    replaying: bool = False

    @property
    def traceparent(self) -> str:
        """Hand this to another service, to make its run a child of this one."""
        return links.traceparent(self.id)


class Listener:
    """Hears how one call goes. This base class ignores all of it."""

    scope: "Scope | None" = None
    """What the called code runs in; None leaves it in the caller's."""

    def deferred(self, shape: str) -> None:
        """The call gave a coroutine or a generator, whose outcome comes later."""

    def yielded(self, item: object) -> None:
        """The generator gave its next item."""

    def received(self) -> None:
        """A generator was sent a value, which is not recorded."""

    def returned(self, value: object) -> None:
        """The call ended with this value."""

    def raised(self, error: BaseException) -> None:
        """The call ended with this error, or was closed or cancelled."""


class ReplayStopped(BaseException):
    """Ends a replay that cannot go on.

    It is no Exception, so that retry loops let it through. Catching it changes no verdict.
    """


class Clock(Protocol):
    """A replay's time, which jumps whenever the code has nothing to do but wait."""

    @property
    def now_us(self) -> int:
        """The present reading, in microseconds since the epoch."""

    @property
    def live(self) -> bool:
        """A fork has gone live, and time passes as it really does."""

    async def until(self, at_us: int | None, woken: Any = None) -> None:
        """Wait in a task until this moment, or until the future `woken` is set."""

    def block_until(self, at_us: int | None) -> None:
        """Wait in a thread until this moment. It seldom takes real time."""

    def loop_time(self, loop: Any, at_us: int) -> float | None:
        """That moment on a loop's own clock. None for a loop that runs on real time."""

    def driving(self, loop: Any) -> AbstractContextManager[None]:
        """Put an event loop on this clock for the length of a block."""

    def working(self, change: int) -> None:
        """Count threads that have work to do, since time stands still for them."""

    def follow(self, future: Any, pool: Any) -> None:
        """Count a pool's thread as working until this future is done."""


class Guard(Protocol):
    """Keeps replayed code from the world."""

    def crossing(self, act: Act, scope: "Scope | None") -> None:
        """Raises unless the act may happen. Without a scope its thread belongs to no run."""

    def lets_change(self, path: str) -> bool:
        """Whether a captured change to this absolute path is to be made as well as answered."""

    def preparing(self) -> AbstractContextManager[None]:
        """For a block, refuse what the user's code tries before or after the run itself."""

    def check_wait(self, has_waited: bool) -> None:
        """Raises if the code waits for a thread that has been stopped."""


class Player(Protocol):
    """Answers calls from a recording. Its methods raise ReplayStopped to stop the replay."""

    @property
    def clock(self) -> Clock:
        """The replay's time."""

    @property
    def guard(self) -> Guard:
        """What keeps the replayed code from the world."""

    @property
    def run(self) -> "Trajectory":
        """The recorded run."""

    @property
    def objects(self) -> dict[int, tuple[object, dict[str, Any]]]:
        """What capture keeps about the code's objects for the length of the replay, by id."""

    @property
    def captured(self) -> frozenset[str]:
        """The kinds of capture that were on when it was recorded."""

    @property
    def ended_us(self) -> int:
        """When the recorded run ended."""

    @property
    def package(self) -> str:
        """The agent's package."""

    @property
    def recording(self) -> Recording | None:
        """Where a fork's steps are recorded. None in a plain replay."""

    def route(self, call: Call, scope: "Scope") -> Call | None:
        """The call as a fork is to make it live. None leaves it to `answer`."""

    def answer(self, call: Call, scope: "Scope") -> Step:
        """The step that answers a call, at once. The caller then waits on the clock."""

    async def answer_async(self, call: Call, scope: "Scope") -> Step:
        """As `answer`, for a task, which may be cancelled before it would diverge."""

    @property
    def entry(self) -> Entry:
        """The function that stands for the recorded one."""

    def reading(
        self, call: Call, scope: "Scope", act: Act | None, look: Callable[[], dict[str, Any]]
    ) -> "RecordedStep | None":
        """The step that answers a read of a file or variable. None if it is to be made today."""

    def offer(self, call: Call, scope: "Scope", or_failed: bool = False) -> Step | None:
        """A reusable step that answers the call, or None. It never diverges.

        With `or_failed` the run's own failed attempt comes first.
        """

    def holds(self, call: Call) -> bool:
        """Whether any recorded step has this call's name and very request."""

    def stop_unreplayable(self, reason: str) -> NoReturn:
        """Stop, because the recording cannot show what would happen."""

    def value(self, data: bytes | None, near: object) -> Any:
        """Rebuild a typed value. The annotations of `near` help to find its classes."""

    def exception(self, error: Error, near: object) -> BaseException:
        """Rebuild a recorded error, for the caller to raise."""

    def stop_past_recording(self, step: Step) -> NoReturn:
        """Stop, because the code wants more of a step than was recorded of it."""

    async def stop_past_recording_async(self, step: Step) -> NoReturn:
        """Stop past the recording, unless the task is cancelled as it was when recorded."""

    def recall(self, scope: "Scope", what: str, caller: str, near: float | None = None) -> Any:
        """What Recording.note kept, or None. `near` prefers a note that starts with that number."""

    def timeout_changed(self, old: float | None, new: float | None, matters: bool) -> None:
        """Report a changed timeout, and stop if it `matters` to what the recording shows."""

    def mark_unreplayable(self, reason: str) -> None:
        """Make the verdict `unreplayable`, unless the replay has stopped. Does not raise."""

    def stop_at_stray_tool(self, name: str) -> NoReturn:
        """Stop, because a tool was called from a thread that belongs to no run."""

    def open_run(self, opening: Opening, scope: "Scope") -> Listener:
        """Enter the run itself or a nested agent's, and give what hears of its outcome."""


@dataclass(frozen=True)
class Scope:
    """Where the calling code is: its run, its lane, and either a recording or a player."""

    run: Run
    recording: Recording | None = None
    player: Player | None = None
    lane: Lane = field(default_factory=Lane)
    parent_seq: int | None = None
    framework_tool: str | None = None
    """The tool that a framework has already made a step of, which needs no second one."""
    spawned_from: Origin | None = None
    """The user's line that led to this lane, for a lane that runs only a library's code."""

    @property
    def package(self) -> str:
        """The agent's package, whose code is the user's even where it is installed."""
        owner = self.recording or self.player
        return owner.package if owner else ""

    def origin(self) -> Origin:
        """The user's line behind the current call."""
        came, before = origin(self.package), self.spawned_from
        return (
            came._replace(site=before.site, function=before.function)
            if before and not came.site
            else came
        )

    def spawn(self, library: str | None = None) -> "Scope":
        """The scope of a task or thread that is being started here, by default by the caller."""
        lane = self.lane.spawn(callers.responsible()[0] if library is None else library)
        came = self.origin() if self.parent_seq is None else None
        child = Scope(
            self.run, self.recording, self.player, lane, self.parent_seq, self.framework_tool, came
        )
        if self.recording and self.parent_seq is None:
            self.recording.unfinished.add(lane.name)
        return child

    def routed(self, call: Call) -> tuple["Scope", Call]:
        """Where to make a call, and how. Only in a fork is either another."""
        live = self.player.route(call, self) if self.player else None
        return (self.live(), live) if live else (self, call)

    def live(self) -> "Scope":
        """In a fork that has gone live, the same place in its recording."""
        if self.player is None or not self.player.clock.live:
            return self
        return replace(self, recording=self.player.recording, player=None)

    def finished(self) -> None:
        """The lane's work ran to its end."""
        if self.recording:
            self.recording.unfinished.discard(self.lane.name)


class State:
    """What each thread keeps for itself, and each greenlet.

    These are no context variables: work brings copies of those along, and on Python 3.11 a
    finalizer that sets one while the garbage collector has interrupted a copy corrupts that copy.
    """

    scopes: tuple[Scope, Scope] | None = None
    """The scope of whoever spawned its work, and the lane that it stands for here."""
    clock: Clock | None = None
    reading = False
    """One read of the clock or of randomness may be built on another, which is then not noted."""
    looking = False
    """The watch is looking at a call, and the calls that this takes are our own."""
    copying: tuple[object, int] | None = None
    """The last line that went through the whole environment, mostly to hand it to a child."""
    traced = False
    """Whether this thread's new greenlets are noticed."""


class _Thread(threading.local):
    def __init__(self) -> None:
        self.state = State()


current: ContextVar[Scope | None] = context.scope
_thread = _Thread()
_greenlet: Callable[[], Any] | None = None
_trace: Callable[[], None] | None = None
replays: list[Player] = []
"""The replays under way in this process."""
NEEDS_A_REAL_CONNECTION = "it was recorded without its stores, and this process has none"
"""Why a run cannot be replayed where an offline connection has been made."""
REPLAYING = "RUNREEL_REPLAYING"
"""A variable that is set while a replay lasts, so that child processes execute no tool either."""


def here() -> State:
    """The state of the calling thread or greenlet, whether or not gevent has patched threads."""
    if _greenlet is None:
        return _thread.state
    try:
        return state_of(_greenlet())
    except RuntimeError:  # the interpreter is shutting down
        return State()


def state_of(greenlet: Any) -> State:
    """The state of a greenlet of this thread."""
    state: State | None = greenlet.__dict__.get("_runreel")
    if state is None:
        state = greenlet.__dict__["_runreel"] = (
            _thread.state if greenlet.parent is None else State()
        )
    return state


def use_greenlets(getcurrent: Callable[[], Any], trace: Callable[[], None]) -> None:
    """Keep state for each greenlet from now on. `trace` makes a thread notice new ones."""
    global _greenlet, _trace
    _greenlet, _trace = getcurrent, trace
    follow_greenlets()


def follow_greenlets() -> None:
    """Have the greenlets that this thread starts from now on join the run that starts them."""
    if _greenlet and _trace:
        main = _greenlet()
        while main.parent is not None:
            main = main.parent
        if not (state := state_of(main)).traced:
            state.traced = True
            _trace()


def active() -> Scope | None:
    """The current scope, unless its recording is over: a task can outlive its run."""
    scope = current.get()
    if scope is None or (scope.recording and scope.recording.over):
        return None
    job = (_thread.state if _greenlet is None else here()).scopes
    return job[1] if job and job[0] is scope else scope


def observed() -> Scope | None:
    """The active scope, unless it is inside a tool, where nothing needs to be repeatable."""
    scope = active()
    return scope if scope and scope.parent_seq is None else None


def capturing(kind: CaptureKind) -> Scope | None:
    """The observed scope, if its run records calls of this kind or was recorded with them."""
    scope = observed()
    owner = scope and (scope.recording or scope.player)
    return scope if owner and kind in owner.captured else None


@contextmanager
def in_thread(lane: Scope, spawner: Scope | None, counted: bool = True) -> Iterator[None]:
    """Run a thread's work in its own lane, though it brings a copy of its spawner's context.

    If `counted`, a replay's clock stands still while the thread works.
    """
    follow_greenlets()
    state = here()
    outer, state.scopes = state.scopes, (spawner, lane) if spawner else None
    state.clock = lane.player.clock if lane.player and counted else None
    try:
        with within(lane):
            yield
    finally:
        state.scopes, state.clock = outer, None
        lane.finished()


def waiting_clock() -> Clock | None:
    """The clock that counts this thread as working, and stands still for it."""
    return here().clock
