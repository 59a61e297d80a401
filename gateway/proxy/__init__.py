"""The proxy for model APIs: it records the calls of an agent in any language, or replays them."""

from collections.abc import Awaitable, Callable

from aiohttp import web

from runreel.gateway.proxy import incoming, upstreams
from runreel.gateway.proxy.player import Player
from runreel.gateway.proxy.recorder import Recorder
from runreel.gateway.proxy.refusals import Refusal
from runreel.settings import Settings

_Handler = Callable[[web.Request], Awaitable[web.StreamResponse]]


def routes(settings: Settings, replay: bool) -> list[web.RouteDef]:
    """The routes under /proxy. Raises RunreelError for an unusable upstream."""
    bases = upstreams.checked(settings.upstreams)
    side = Player(settings) if replay else Recorder(settings, bases)

    async def call(request: web.Request) -> web.StreamResponse:
        caller = incoming.caller(request, settings.service)
        asked = await incoming.call(request, caller, bases, settings.token, settings)
        return await side.call(request, asked)

    async def start(request: web.Request) -> web.StreamResponse:
        said = await incoming.fields(request, ("input",), settings)
        return web.json_response(await side.start(incoming.caller(request, settings.service), said))

    async def end(request: web.Request) -> web.StreamResponse:
        said = await incoming.fields(request, ("output", "error"), settings)
        caller = incoming.caller(request, settings.service, named=True)
        return web.json_response(await side.end(caller, incoming.outcome(said, settings)))

    async def verdict(request: web.Request) -> web.StreamResponse:
        if not isinstance(side, Player):
            raise Refusal(400, "this gateway records; `runreel gateway --replay` gives verdicts")
        return web.json_response(await side.verdict(incoming.caller(request, settings.service)))

    return [
        web.post("/proxy/-/start", _answering_refusals(start)),
        web.post("/proxy/-/end", _answering_refusals(end)),
        web.get("/proxy/-/verdict", _answering_refusals(verdict)),
        web.route("*", "/proxy/{tail:.*}", _answering_refusals(call)),
    ]


def _answering_refusals(handler: _Handler) -> _Handler:
    async def handle(request: web.Request) -> web.StreamResponse:
        try:
            return await handler(request)
        except Refusal as refusal:
            return refusal.response()

    return handle
