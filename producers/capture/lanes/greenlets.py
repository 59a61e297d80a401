"""A greenlet that the user's code starts inside a run is a lane of that run.

A new greenlet has an empty context. gevent says when it starts one of its own. A bare greenlet has
no such hook, so it is caught at the first switch to it, by a tracer in each thread that has a run.
"""

import contextvars
import functools
import sys
from contextlib import suppress
from types import FrameType, ModuleType
from typing import Any

from runreel.producers.capture.lanes.pools import in_one_lane
from runreel.producers.origins import callers
from runreel.producers.patching.rebinding import rebind
from runreel.producers.sdk import process, scope
from runreel.producers.sdk.scope import Scope, active, current, here, in_thread


def patch(module: ModuleType) -> None:
    """Follow runs into bare greenlets, gevent's greenlets or gevent's thread pool."""
    if module.__name__ == "greenlet":
        scope.use_greenlets(module.getcurrent, functools.partial(_trace_this_thread, module))
    elif module.__name__ == "gevent.threadpool":
        module.ThreadPool.spawn = in_one_lane(module.ThreadPool.spawn)
    else:
        module.Greenlet.add_spawn_callback(_started)
        _follow_raw(module)


def patch_monkey(monkey: ModuleType) -> None:
    """Make gevent wait for the writing thread before it gives every thread a new id.

    That thread imports lazily, and an import's lock cannot be released under another id.
    """
    original = monkey.patch_thread

    @functools.wraps(original)
    def patch_thread(*args: Any, **kwargs: Any) -> Any:
        with process.writing_paused():
            return original(*args, **kwargs)

    rebind(monkey, {"patch_thread": patch_thread})


def _started(greenlet: Any) -> None:
    spawner = active()
    if spawner is None or not _is_the_users(sys._getframe(1)):
        return
    lane = spawner.spawn(callers.USER)
    if greenlet.gr_context is None:
        greenlet.gr_context = contextvars.Context()
    if greenlet.gr_context is not sys.modules["greenlet"].getcurrent().gr_context:
        with suppress(RuntimeError):  # it shares the context of other code that is running
            greenlet.gr_context.run(current.set, lane)
    # It may also bring a copy of its spawner's context.
    scope.state_of(greenlet).scopes = current.get() or spawner, lane
    greenlet.rawlink(lambda done: lane.finished() if _ran_to_its_end(done) else None)


def _ran_to_its_end(greenlet: Any) -> bool:
    return not isinstance(greenlet.value, sys.modules["greenlet"].GreenletExit)


def _is_the_users(frame: FrameType | None) -> bool:
    """Whether the user's code is starting this greenlet.

    After `patch_all` a thread is a greenlet, and has its lane as a thread, or none.
    """
    while frame and callers.module_of(frame).partition(".")[0] == "gevent":
        frame = frame.f_back
    is_a_thread = frame is not None and callers.module_of(frame) == "threading"
    return not is_a_thread and callers.responsible()[0] == callers.USER


def _follow_raw(gevent: ModuleType) -> None:
    original = gevent.spawn_raw

    @functools.wraps(original)
    def spawn_raw(function: Any, *args: Any, **kwargs: Any) -> Any:
        spawner = active()
        if spawner is None or not (callable(function) and _is_the_users(sys._getframe(1))):
            return original(function, *args, **kwargs)
        lane, outer = spawner.spawn(callers.USER), current.get()

        def in_lane() -> Any:
            with in_thread(lane, outer, counted=False):
                return function(*args, **kwargs)

        return original(in_lane)

    rebind(gevent, {"spawn_raw": spawn_raw})


def _trace_this_thread(greenlet: ModuleType) -> None:
    """Watch this thread for new greenlets. A tracer already in place still hears each switch."""
    before = greenlet.gettrace()

    def trace(event: str, pair: tuple[Any, Any]) -> None:
        if sys._getframe().f_back is None:  # it has not run before
            _entered(*pair)
        if before:
            before(event, pair)

    greenlet.settrace(trace)


def _entered(origin: Any, target: Any) -> None:
    """Give a new greenlet its lane, from inside it.

    One that was given a context, as SQLAlchemy's are, keeps it.
    """
    context = origin.gr_context
    outer: Scope | None = context.get(current) if context else None
    if outer is None or current.get() is not None or (outer.recording and outer.recording.over):
        return
    if any(kind.__module__.startswith(("gevent.", "eventlet.")) for kind in type(target).__mro__):
        return  # such as a hub, which serves all runs
    job = scope.state_of(origin).scopes
    spawner = job[1] if job and job[0] is outer else outer
    lane = spawner.spawn(callers.USER)
    lane.finished()  # nothing says when it ends, and it runs only while its spawner waits
    current.set(lane)
    here().scopes = outer, lane
