"""Forwards a call, passes its answer on piece by piece, and records both behind it."""

import asyncio
import urllib.request
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

import aiohttp
from aiohttp import web
from yarl import URL

from runreel.errors import first_line
from runreel.gateway.proxy import hangups, incoming, refusals, upstreams
from runreel.gateway.proxy.exchange import Exchange
from runreel.gateway.proxy.incoming import Caller, ProxiedCall
from runreel.gateway.proxy.open_runs import OpenRuns
from runreel.producers.sdk import recording
from runreel.schemas.events import RunEnded
from runreel.settings import Settings

_CONNECT_SECONDS = 30.0
_SWEEP_SECONDS = 0.5


class _Redirected(Exception):
    """Whoever followed it, the call would go to a host that no setting names, unrecorded."""


class Recorder:
    """The proxy's recording side. It queues events, so no call waits for them to be stored."""

    def __init__(self, settings: Settings, bases: Mapping[str, URL]) -> None:
        self._settings = settings
        self._proxies = {base.host: _proxy_for(base) for base in bases.values()}

    async def start(self, caller: Caller, said: Mapping[str, Any]) -> dict[str, Any]:
        """Records a run's start with its input, and gives its id."""
        given = recording.encode(said["input"], self._settings) if "input" in said else None
        started = replace(
            caller.started, seq=incoming.STARTED_BY_AGENT, input=given.data if given else None
        )
        self._runs.start(caller.run_id, started)
        return {"run_id": caller.run_id, "input": said.get("input")}

    async def end(self, caller: Caller, ended: RunEnded) -> dict[str, Any]:
        """Records a run's outcome, which closes it."""
        self._runs.end(caller.run_id, caller.started, ended)
        return {"run_id": caller.run_id}

    async def call(self, request: web.Request, asked: ProxiedCall) -> web.StreamResponse:
        """Forwards and records one call. A call that names no run is a run of its own."""
        caller, exchange = asked.caller, Exchange(asked, self._settings)
        response = web.StreamResponse(headers={incoming.RUN_ID: caller.run_id})
        run, seq = self._runs.begin(caller.run_id, caller.started, len(asked.body))
        try:
            async with hangups.watched(request):
                await self._forward(request, asked, exchange, response)
        except hangups.HungUp:
            exchange.client_hung_up()
        except asyncio.CancelledError:
            if hangups.is_gone(request):
                exchange.client_hung_up()
            else:
                exchange.fail("GatewayStopped", "the gateway stopped during the call")
            raise
        except (aiohttp.ClientError, OSError, ValueError, _Redirected) as error:
            exchange.fail(type(error).__name__.lstrip("_"), first_line(error))
        finally:
            self._runs.finish(run, exchange.step(run.source, seq))
            if not caller.named:
                await self.end(caller, incoming.outcome({}, self._settings))
        if exchange.error and exchange.status is None:
            return refusals.bad_gateway(exchange.error)
        if exchange.error:
            hangups.hang_up(request)
        return response

    async def _forward(
        self,
        request: web.Request,
        asked: ProxiedCall,
        exchange: Exchange,
        response: web.StreamResponse,
    ) -> None:
        async with self._client.request(
            asked.method,
            asked.url,
            headers=asked.headers,
            data=asked.body or None,
            allow_redirects=False,
            proxy=self._proxies[asked.url.host],
        ) as answer:
            if 300 <= answer.status < 400 and (place := answer.headers.get("location")):
                raise _Redirected(f"it points to {place}, and the proxy follows no redirect")
            headers = upstreams.end_to_end(answer.headers.items())
            exchange.respond(answer.status, headers)
            response.set_status(answer.status)
            response.headers.extend(headers)
            await response.prepare(request)
            async for piece in answer.content.iter_any():
                exchange.add(piece)
                await response.write(piece)

    @cached_property
    def _client(self) -> aiohttp.ClientSession:
        return aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0),
            cookie_jar=aiohttp.DummyCookieJar(),  # or agents would share their cookies
            auto_decompress=False,
            skip_auto_headers=("Accept", "Content-Type", "User-Agent"),
            # How long a model may take is for the agent to say, by hanging up.
            timeout=aiohttp.ClientTimeout(total=None, connect=_CONNECT_SECONDS),
        )

    @cached_property
    def _runs(self) -> OpenRuns:
        runs = OpenRuns(self._settings)
        self._sweeper = asyncio.create_task(self._sweep_forever(runs))
        return runs

    async def _sweep_forever(self, runs: OpenRuns) -> None:
        """Until the loop's end cancels it."""
        try:
            while True:
                await asyncio.sleep(_SWEEP_SECONDS)
                runs.sweep()
        finally:
            await self._client.close()
            runs.close()


def _proxy_for(base: URL) -> str | None:
    """HTTPS_PROXY and NO_PROXY. aiohttp's own reading would also add logins from ~/.netrc."""
    if urllib.request.proxy_bypass(base.host or ""):
        return None
    return urllib.request.getproxies().get(base.scheme)
