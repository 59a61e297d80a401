"""Replays one trajectory through the user's agent."""

import asyncio
import contextvars
import copy
import inspect
import os
import time
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, aclosing, closing, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from typing import Any

from runreel.errors import RunreelError
from runreel.producers.capture.state import methods
from runreel.producers.capture.web import views
from runreel.producers.origins import code
from runreel.producers.patching import libraries
from runreel.producers.sdk.agent_calls import AgentListener, Reply, items_read, reply_in
from runreel.producers.sdk.scope import REPLAYING, ReplayStopped, current, follow_greenlets, replays
from runreel.producers.sdk.wrapping import outcomes
from runreel.replayer import agents, evidence, virtual_clock
from runreel.replayer.agents import Function
from runreel.replayer.player import Load, Replay, outcome_listener
from runreel.replayer.results import Result
from runreel.replayer.sealing import kernel
from runreel.replayer.verdicts import Judgement
from runreel.schemas import values
from runreel.schemas.trajectory import Trajectory
from runreel.settings import Limits, Settings
from runreel.stream.trajectories.signatures import masked

_END = object()


def replay_run(
    run: Trajectory,
    agent: Function,
    settings: Settings,
    load: Load,
    check: Function | None = None,
    on_stop: Callable[[Result], None] | None = None,
) -> Result:
    """Replay one run in the calling thread, so that a debugger works.

    The verdict has yet to pass `cohorts.control`.

    `load` fetches nested agents' runs. `on_stop` gets the result as soon as the seal has stopped
    an attempt, since the code may never return from that.
    """
    if run.unreplayable:
        return unreplayable(run, run.unreplayable)
    replay = Replay(run, settings, load, code.entry_of(agent))
    if on_stop:
        replay.on_stop = lambda: on_stop(conclude(replay, Played(None, None, 0.0), check))
    return conclude(replay, play(replay, agent, settings), check)


@dataclass(frozen=True)
class Played:
    """What the agent returned or raised in a replay, and how long it took."""

    output: Any
    exception: BaseException | None
    duration_ms: float


def play(replay: Replay, agent: Function, settings: Limits) -> Played:
    """Call the agent with the recorded input, under the guard and on the replay's clock.

    Raises RunreelError if a framework's tools could not be kept from executing.
    """
    libraries.install()
    follow_greenlets()
    if reason := libraries.unguarded_tools(replay.captured):
        raise RunreelError(f"{reason}, so a replay would execute its tools")
    virtual_clock.install()
    began = time.perf_counter()
    output = exception = None
    with methods.borrowing() as borrowed, _replaying(replay):
        try:
            output = contextvars.copy_context().run(_execute, replay, agent, settings)
            if borrowed:  # the output may be part of an object that is about to be put back
                with suppress(Exception):
                    output = copy.deepcopy(output)
        except agents.Mismatch as error:
            replay.mark_unreplayable(str(error))
        except ReplayStopped:
            pass
        except BaseException as error:
            if isinstance(error, KeyboardInterrupt) and error not in replay.raised:
                raise
            exception = error
    return Played(output, exception, (time.perf_counter() - began) * 1000)


def conclude(
    replay: Replay,
    played: Played,
    check: Function | None,
    judge: Callable[[bool | None], Judgement] | None = None,
) -> Result:
    """Run the user's check, judge the replay, and build its result.

    `judge` is given the answer of the check, and is the replay's own by default.
    """
    run, playback = replay.run, replay.playback()
    ended = playback.ended
    finished = ended is not None and ended.error is None and playback.divergence is None
    accepted = None
    if check and finished:
        with kernel.in_force.opened() if kernel.in_force else nullcontext():
            accepted = _run_check(check, played.output, run)
    judged = (judge or replay.judge)(accepted)
    result = Result(
        run_id=run.run_id,
        verdict=judged.verdict,
        failed=judged.failed,
        reason=judged.reason,
        output=played.output,
        exception=None if playback.divergence else played.exception,
        error=str(ended.error) if ended and ended.error else None,
        divergence=playback.divergence,
        unused=tuple(step.number for step in playback.unused),
        output_text=values.text(ended.output) if ended else None,
        duration_ms=played.duration_ms,
        was_failed=run.failed,
        cause=judged.cause,
        checked=finished if check else None,
    )
    return evidence.add_evidence(result, replay)


def unreplayable(run: Trajectory, reason: str) -> Result:
    """Build the result of a run that cannot be replayed."""
    return Result(
        run.run_id, "unreplayable", run.failed, reason, was_failed=run.failed, cause=masked(reason)
    )


@contextmanager
def _replaying(replay: Replay) -> Iterator[None]:
    with ExitStack() as undo:
        replays.append(replay)
        os.environ[REPLAYING] = str(os.getpid())
        undo.callback(_forget, replay)
        undo.enter_context(replay.guard.in_force())
        undo.callback(replay.clock.settle, replay.awaits_calls)
        yield


def _forget(replay: Replay) -> None:
    replays.remove(replay)
    if not replays:
        os.environ.pop(REPLAYING, None)


def _execute(replay: Replay, agent: Function, settings: Limits) -> Any:
    assert replay.run.started
    current.set(None)
    with replay.guard.preparing():
        agent = agents.bound(agent, methods.recorded(replay.scope).get("arguments", {}))
    if (thing := agents.object_of(agent)) is not None:
        methods.restore(thing, replay.scope)
    recorded = replay.value(replay.run.started.input, inspect.unwrap(agent))
    with views.Serving(agent, replay.scope) as serving:
        call = _Call(replay, agent, recorded, serving, settings)
        if outcomes.shape_of(agent) in (outcomes.COROUTINE, outcomes.ASYNC_GENERATOR):
            return call.awaited(call.in_a_loop())
        return call.here()


class _Call:
    """Calls the agent, and reads what it gives as far as the recorded run's caller did."""

    def __init__(
        self,
        replay: Replay,
        agent: Function,
        recorded: Any,
        serving: views.Serving,
        settings: Limits,
    ) -> None:
        self._replay, self._agent, self._recorded = replay, agent, recorded
        self._serving = serving
        self._listener = AgentListener(outcome_listener(replay, settings), [])
        self._most = items_read(replay)

    def here(self) -> Any:
        """Call a plain function or a generator function, and give its output."""
        with self._serving.arguments() as more:
            result = self._begin(more)
            if inspect.iscoroutine(result):
                return self.awaited(self._finish(result))
            reply = self._reply(result)
            self._serving.leave_view()
            if isinstance(reply.stream, AsyncIterator):
                return self.awaited(self._read_async(reply))
            return self._read(reply)

    async def in_a_loop(self) -> Any:
        """Call an async function of either kind, and give its output."""
        async with self._serving.arguments_async() as more:
            return await self._finish(self._begin(more))

    def awaited(self, coroutine: Coroutine[Any, Any, Any]) -> Any:
        """Run a coroutine in an event loop on the replay's clock, and give its result."""
        return _await(_with_recorded_cancellation(coroutine, self._replay), self._replay)

    def _begin(self, more: dict[str, Any]) -> Any:
        assert self._replay.run.started
        is_block = self._replay.run.started.attributes.get("entry") == "block"
        given = self._recorded | more if more else self._recorded
        args, kwargs = agents.arguments(self._agent, given, is_block)
        return outcomes.followed(self._listener, self._agent, args, kwargs)

    async def _finish(self, result: Any) -> Any:
        if inspect.iscoroutine(result):
            result = await result
            reply = reply_in(result, self._replay.scope) or Reply(result)
        else:
            reply = self._reply(result)
        is_async = isinstance(reply.stream, AsyncIterator)
        return await self._read_async(reply) if is_async else self._read(reply)

    def _reply(self, result: Any) -> Reply:
        if inspect.isgenerator(result) or inspect.isasyncgen(result):
            return Reply(None, result)
        return reply_in(result, self._replay.scope) or Reply(result)

    def _read(self, reply: Reply) -> Any:
        if reply.stream is None:
            return reply.output
        items = [] if reply.output is None else [reply.output]
        with closing(reply.stream):
            while len(items) != self._most and (item := next(reply.stream, _END)) is not _END:
                items.append(reply.item(item))
        self._listener.raised(GeneratorExit())  # a generator that never began has not said so
        return items

    async def _read_async(self, reply: Reply) -> list[Any]:
        items = [] if reply.output is None else [reply.output]
        async with aclosing(reply.stream) as stream:
            while len(items) != self._most and (item := await anext(stream, _END)) is not _END:
                items.append(reply.item(item))
            if len(items) == self._most:
                await self._hang_up(stream)
        self._listener.raised(GeneratorExit())
        return items

    async def _hang_up(self, stream: AsyncIterator[Any]) -> None:
        """Be cancelled while waiting for the next item, if the recorded run's reader was."""
        task, ended = asyncio.current_task(), self._replay.run.ended
        if task and ended and ended.ending == "cancelled":
            if not self._replay.playback().unused:  # otherwise at the recorded moment
                task.cancel()
            with suppress(asyncio.CancelledError):
                await anext(stream, None)


async def _with_recorded_cancellation(coroutine: Coroutine[Any, Any, Any], replay: Replay) -> Any:
    """Await the agent. A run that was cancelled from outside is cancelled at the same moment."""
    task, loop = asyncio.current_task(), asyncio.get_running_loop()
    if task and replay.run.ended and replay.run.ended.ending == "cancelled":
        cut = [s.event.ended_us or 0 for s in replay.run.steps if s.event.ending == "cancelled"]
        moment = replay.clock.loop_time(loop, max(cut, default=replay.ended_us))
        loop.call_at(moment or loop.time(), task.cancel)
    return await coroutine


def _await(coroutine: Coroutine[Any, Any, Any], replay: Replay | None = None) -> Any:
    def run() -> Any:
        runner = asyncio.Runner(loop_factory=asyncio.SelectorEventLoop)
        with ExitStack() as driven, runner:
            if replay:
                runner.get_loop().set_exception_handler(_unless_stopped)
                driven.enter_context(replay.clock.driving(runner.get_loop()))
            return runner.run(coroutine)

    if asyncio._get_running_loop() is None:
        return run()
    with ThreadPoolExecutor(1) as pool:  # a notebook's or an async test's loop is busy with us
        return pool.submit(run).result()


def _unless_stopped(loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
    """Log a loop's errors, except a divergence: it ends every task, and the verdict tells it."""
    error = context.get("exception")
    if isinstance(error, BaseExceptionGroup):
        if error.split(ReplayStopped)[1] is None:
            return
    elif isinstance(error, ReplayStopped):
        return
    loop.default_exception_handler(context)


def _run_check(check: Function, output: Any, run: Trajectory) -> bool:
    """Call the user's check with the output, and with the recorded trajectory if it takes one."""
    try:
        inspect.signature(check).bind(output, run)
        arguments: tuple[Any, ...] = (output, run)
    except (TypeError, ValueError):
        arguments = (output,)
    try:
        answer = check(*arguments)
        answer = _await(answer) if inspect.iscoroutine(answer) else answer
    except AssertionError:
        return False
    except Exception as error:
        raise RunreelError(f"the check raised {error!r} on run {run.run_id}") from error
    return bool(answer)
