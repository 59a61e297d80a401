"""Answers calls from the warehouse. It has no HTTP client, so it can reach no upstream."""

import asyncio
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeVar

from aiohttp import web
from cachetools import LRUCache

from runreel.errors import RunreelError, UnknownRun
from runreel.gateway.proxy import hangups, incoming, refusals, upstreams
from runreel.gateway.proxy.incoming import Caller, ProxiedCall
from runreel.gateway.proxy.refusals import Refusal
from runreel.gateway.proxy.replays import Replay
from runreel.schemas import values
from runreel.schemas.events import REDACTED, RunEnded, Step
from runreel.schemas.trajectory import RecordedStep
from runreel.settings import Settings

if TYPE_CHECKING:
    from runreel.warehouse.reader import Warehouse

T = TypeVar("T")
_MOST_REPLAYS = 256
_GRACE_SECONDS = 2.0
_UNPROCESSABLE = 422  # SDKs retry 408, 409, 429 and 5xx


class Player:
    """The proxy's replaying side. It keeps the latest 256 replays; its methods raise Refusal."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._replays = LRUCache[tuple[str, str], Replay](_MOST_REPLAYS)
        # Reading and matching block, and one thread spares them any lock.
        self._thread = ThreadPoolExecutor(1, "runreel-replay")

    async def start(self, caller: Caller, said: Mapping[str, Any]) -> dict[str, Any]:
        """Begins the replay of a run anew, and gives its recorded input."""
        started = (await self._in_thread(lambda: self._begin(caller))).run.started
        given = values.plain(started.input) if started and started.input else None
        return {"run_id": caller.run_id, "input": given}

    async def end(self, caller: Caller, ended: RunEnded) -> dict[str, Any]:
        """Ends a replay with the outcome that the agent reports, and gives its verdict."""

        def conclude() -> dict[str, Any]:
            replay = self._replays.get(_key(caller)) or self._begin(caller)
            replay.end(ended)
            return replay.report()

        return await self._in_thread(conclude)

    async def verdict(self, caller: Caller) -> dict[str, Any]:
        """The verdict of a replay so far, without ending it."""

        def report() -> dict[str, Any]:
            if (replay := self._replays.get(_key(caller))) is None:
                raise Refusal(404, f"this gateway has no replay of the run {caller.run_id}")
            return replay.report()

        return await self._in_thread(report)

    async def call(self, request: web.Request, asked: ProxiedCall) -> web.StreamResponse:
        """Answers with the recorded step that matches, and breaks off where that one did."""
        replay, step = await self._in_thread(lambda: self._match(asked))
        event, response = step.event, web.StreamResponse()
        answered = bool(event.http and event.http.status)
        if event.error and not answered:
            return refusals.bad_gateway(event.error)
        with suppress(hangups.HungUp):
            async with hangups.watched(request):
                if answered:
                    await _send(event, request, response)
                if event.ending != "finished":
                    await asyncio.sleep(_last_wait(event) + _GRACE_SECONDS)
                    await self._in_thread(lambda: replay.waited_too_long(step))
                    if not answered:
                        raise _refusal(replay)
                if event.error or event.ending != "finished":
                    hangups.hang_up(request)
        return response

    def _match(self, asked: ProxiedCall) -> tuple[Replay, RecordedStep]:
        replay = self._replays.get(_key(asked.caller))
        if replay is None or replay.over:
            replay = self._begin(asked.caller)
        if step := replay.answer(asked.as_call()):
            return replay, step
        raise _refusal(replay)

    def _begin(self, caller: Caller) -> Replay:
        key = _key(caller)
        try:
            self._warehouse.catch_up()
            run = next(self._warehouse.trajectories([caller.run_id]))
        except UnknownRun as error:
            raise Refusal(404, f"{error}; a run is stored once it has closed") from None
        except RunreelError as error:
            raise Refusal(503, str(error)) from None
        replay = self._replays[key] = Replay(run, self._settings)
        return replay

    async def _in_thread(self, work: Callable[[], T]) -> T:
        return await asyncio.get_running_loop().run_in_executor(self._thread, work)

    @cached_property
    def _warehouse(self) -> "Warehouse":
        from runreel.warehouse.reader import Warehouse

        return Warehouse(self._settings)


def _key(caller: Caller) -> tuple[str, str]:
    if not caller.named:
        raise Refusal(400, f"the header {incoming.RUN_ID} must name the run to replay")
    return caller.run_id, caller.replay_id


def _refusal(replay: Replay) -> Refusal:
    run = f"run {replay.run.run_id}"
    if replay.obstacle:
        return Refusal(_UNPROCESSABLE, f"{run} is unreplayable: {replay.obstacle}", "unreplayable")
    again = "To replay it from its start, POST /proxy/-/start"
    return Refusal(_UNPROCESSABLE, f"{run} diverged {replay.divergence}\n{again}", "diverged")


async def _send(step: Step, request: web.Request, response: web.StreamResponse) -> None:
    assert step.http and step.http.status
    response.set_status(step.http.status)
    for name, value in upstreams.end_to_end(step.http.header_pairs):
        # Redaction may have changed the length, and a redirect would lead out of the replay.
        if name.lower() not in ("content-length", "location") and value != REDACTED:
            response.headers.add(name, value)
    await response.prepare(request)
    for piece in step.response_pieces():
        await response.write(piece)


def _last_wait(step: Step) -> float:
    """How long the recorded caller waited for more before it hung up."""
    heard_us = max([int(step.attributes.get("head_us", 0)), *step.piece_us])
    return max((step.ended_us or 0) - (step.started_us or 0) - heard_us, 0) / 1e6
