"""Where the calling code is: in which run and lane, being recorded or replayed.

Everything that captures a call looks here. Replay plugs in by being the scope's Player.
"""

import itertools
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn, Protocol

from runreel.producers.origins import callers
from runreel.producers.origins.code import UNKNOWN, Entry
from runreel.producers.origins.stack import Origin, origin
from runreel.producers.sdk import links
from runreel.schemas.events import ROOT_LANE, Error, Http, Kind, Step

if TYPE_CHECKING:
    from runreel.producers.sdk.recording import Recording
    from runreel.schemas.trajectory import Trajectory

_MAX_LANE = 200  # characters; tasks that start their own successors would grow it without end


class Call(NamedTuple):
    """What the agent asks of the world."""

    kind: Kind
    name: str
    request: bytes | None
    http: Http | None = None
    inexact: str | None = None
    timeout: float | None = None
    """How long an HTTP client would wait for the next bytes."""
    model: str | None = None
    """From a fork: ask this model in place of the one that the request names."""


class Act(NamedTuple):
    """What the agent is about to do to the world, or read from it, without being captured."""

    kind: str
    """That of a Crossing, or `lookup` for asking whether a file exists."""
    target: str
    """A path is absolute, with its links followed."""


class Lane:
    """A task or thread, named by the order of spawning, which is the same in every execution.

    Each library counts its own spawns, because some spawn only on their first use in a process.
    """

    def __init__(self, name: str = ROOT_LANE, prefix: str | None = None) -> None:
        self.name, self._prefix = name, prefix or name
        self.calls = 0
        self.latest: Lane | None = None
        """The lane that it spawned last."""
        self.unseen: dict[str, Any] = {}
        """By lane, the futures that it spawned and whose results have not reached it yet."""
        self._spawned: dict[str, Iterator[int]] = {}

    def spawn(self, library: str) -> "Lane":
        if len(self._prefix) > _MAX_LANE:
            return self
        index = next(self._spawned.setdefault(library, itertools.count(1)))
        self.latest = Lane(f"{self._prefix}.{library}{index}")
        return self.latest

    def inside(self, seq: int) -> "Lane":
        """For a tool's body, whose spawns must not count: in replay they do not happen."""
        return Lane(self.name, f"{self._prefix}.step{seq}")


@dataclass
class Run:
    """The run in progress."""

    id: str
    output: Any = None
    """Set it to give a `with runreel.run(...)` block an output."""
    replaying: bool = False

    @property
    def traceparent(self) -> str:
        """Hand this to another service, to make its run a child of this one."""
        return links.traceparent(self.id)


class Watch:
    """Hears how one call goes. This one listens to nothing."""

    scope: "Scope | None" = None
    """What the called code runs in; None leaves it in the caller's."""

    def deferred(self, shape: str) -> None:
        """The call gave a coroutine or a generator, whose outcome comes later."""

    def yielded(self, item: object) -> None:
        pass

    def received(self) -> None:
        """A generator was sent a value, which is not recorded."""

    def returned(self, value: object) -> None:
        pass

    def raised(self, error: BaseException) -> None:
        pass


class Opening(NamedTuple):
    """A run that is about to start."""

    call: Call
    tags: Mapping[str, object]
    conversation: str | None
    block: bool
    """It is a `with` block, so its input is not the arguments of a function."""
    entry: Entry = UNKNOWN


class ReplayStopped(BaseException):
    """Not an Exception, so that retry loops let it through. Catching it changes no verdict."""


class Clock(Protocol):
    """A replay's time, which jumps whenever the code has nothing to do but wait."""

    @property
    def now_us(self) -> int: ...

    @property
    def live(self) -> bool:
        """A fork has gone live, and time passes as it really does."""

    async def until(self, at_us: int | None, woken: Any = None) -> None: ...

    def block_until(self, at_us: int | None) -> None: ...

    def loop_time(self, loop: Any, at_us: int) -> float | None:
        """None for a loop that runs on real time."""

    def driving(self, loop: Any) -> AbstractContextManager[None]: ...

    def working(self, change: int) -> None:
        """Time stands still while a thread has work to do."""

    def follow(self, future: Any, pool: Any) -> None:
        """The same, until this future is done."""


class Guard(Protocol):
    """Keeps replayed code from the world."""

    def crossing(self, act: Act, scope: "Scope | None") -> None:
        """Raises unless the act may happen. Without a scope its thread belongs to no run."""

    def check_wait(self, in_vain: bool) -> None:
        """Raises if the code waits for a thread that has been stopped."""


class Player(Protocol):
    """Answers calls from a recording. Its methods raise ReplayStopped to stop the replay."""

    @property
    def clock(self) -> Clock: ...

    @property
    def guard(self) -> Guard: ...

    @property
    def run(self) -> "Trajectory": ...

    @property
    def ended_us(self) -> int: ...

    @property
    def package(self) -> str:
        """That of the agent."""

    @property
    def recording(self) -> "Recording | None":
        """That of a fork."""

    def route(self, call: Call, scope: "Scope") -> Call | None:
        """The call as a fork is to make it live. None leaves it to `answer`."""

    def answer(self, call: Call, scope: "Scope") -> Step:
        """The step, at once. The caller waits on the clock for the part that it needs."""

    async def answer_async(self, call: Call, scope: "Scope") -> Step: ...

    def value(self, data: bytes | None, near: object) -> Any: ...

    def exception(self, error: Error, near: object) -> BaseException: ...

    def overran(self, step: Step) -> NoReturn:
        """The code wants more of a step than was recorded of it."""

    async def overran_async(self, step: Step) -> NoReturn:
        """The same, unless the code is cancelled by the time that it was in the recording."""

    def recall(self, scope: "Scope", what: str, caller: str, near: float | None = None) -> Any:
        """What Recording.note kept, or None. `near` prefers a note that starts with that number."""

    def timeout_changed(self, old: float | None, new: float | None, matters: bool) -> None: ...

    def stray(self, name: str) -> NoReturn:
        """A tool was called from a thread that belongs to no run."""

    def open_run(self, opening: Opening, scope: "Scope") -> Watch: ...


@dataclass(frozen=True)
class Scope:
    """Has a recording or a player, never both."""

    run: Run
    recording: "Recording | None" = None
    player: Player | None = None
    lane: Lane = field(default_factory=Lane)
    parent_seq: int | None = None
    framework_tool: str | None = None
    """The tool that a framework has already made a step of, which needs no second one."""
    spawned_from: Origin | None = None
    """The user's line that led to this lane, for a lane that runs only a library's code."""

    @property
    def package(self) -> str:
        """That of the agent, whose code is the user's even where it is installed."""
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

    Not context variables: work brings copies of those along, and on Python 3.11 a finalizer that
    sets one while the garbage collector has interrupted a copy of the context corrupts that copy.
    """

    scopes: tuple[Scope, Scope] | None = None
    """That of whoever spawned its work, and the lane that it stands for here."""
    clock: Clock | None = None
    reading = False
    """One read of the clock or of randomness may be built on another, which is then not noted."""
    looking = False
    """The watch is looking at a call, and the calls that this takes are our own."""
    copying: tuple[object, int] | None = None
    """The last line that went through the whole environment, mostly to hand it to a child."""
    traced = False
    """Of a thread: its new greenlets are noticed."""


class _Thread(threading.local):
    def __init__(self) -> None:
        self.state = State()


current: ContextVar[Scope | None] = ContextVar("runreel.scope", default=None)
_thread = _Thread()
_greenlet: Callable[[], Any] | None = None
_trace: Callable[[], None] | None = None
replays: list[Player] = []
"""Those under way in this process."""
REPLAYING = "RUNREEL_REPLAYING"
"""In the environment while a replay lasts, so that child processes execute no tool either."""


def here() -> State:
    """That of the calling thread or greenlet, whether or not gevent has patched `threading`."""
    if _greenlet is None:
        return _thread.state
    try:
        return state_of(_greenlet())
    except RuntimeError:  # the interpreter is shutting down
        return State()


def state_of(greenlet: Any) -> State:
    """Of a greenlet of this thread."""
    state: State | None = greenlet.__dict__.get("_runreel")
    if state is None:
        state = greenlet.__dict__["_runreel"] = (
            _thread.state if greenlet.parent is None else State()
        )
    return state


def use_greenlets(getcurrent: Callable[[], Any], trace: Callable[[], None]) -> None:
    """The program has imported them. `trace` makes the calling thread notice new ones."""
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


class within:
    """A class, because a generator would cost several times more on every call."""

    __slots__ = ("_scope", "_token")

    def __init__(self, scope: Scope | None) -> None:
        self._scope = scope

    def __enter__(self) -> None:
        self._token = current.set(self._scope)

    def __exit__(self, *_: object) -> None:
        if current.get() is self._scope:  # or the garbage collector is closing us, in another run
            try:  # noqa: SIM105
                current.reset(self._token)
            except ValueError:
                pass


@contextmanager
def in_thread(lane: Scope, spawner: Scope | None, counted: bool = True) -> Iterator[None]:
    """Work often brings a copy of its spawner's context, and must still be in its own lane."""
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


def unrecorded() -> AbstractContextManager[None]:
    """For runreel's own work, which is no part of the agent's run."""
    return within(None)
