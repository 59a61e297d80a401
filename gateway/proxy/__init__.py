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
    """Raises RunreelError if an upstream's name or address is unusable."""
    bases = upstreams.checked(settings.upstreams)
    side = Player(settings) if replay else Recorder(settings, bases)

    async def call(request: web.Request) -> web.StreamResponse:
        return await side.call(request, await incoming.call(request, bases, settings))

    async def start(request: web.Request) -> web.StreamResponse:
        said = await incoming.fields(request, ("input",), settings)
        return web.json_response(await side.start(incoming.caller(request, settings), said))

    async def end(request: web.Request) -> web.StreamResponse:
        said = await incoming.fields(request, ("output", "error"), settings)
        caller = incoming.caller(request, settings, named=True)
        return web.json_response(await side.end(caller, incoming.outcome(said, settings)))

    async def verdict(request: web.Request) -> web.StreamResponse:
        if not isinstance(side, Player):
            raise Refusal(400, "this gateway records; `runreel gateway --replay` gives verdicts")
        return web.json_response(await side.verdict(incoming.caller(request, settings)))

    return [
        web.post("/proxy/-/start", _refusing(start)),
        web.post("/proxy/-/end", _refusing(end)),
        web.get("/proxy/-/verdict", _refusing(verdict)),
        web.route("*", "/proxy/{tail:.*}", _refusing(call)),
    ]


def _refusing(handler: _Handler) -> _Handler:
    async def handle(request: web.Request) -> web.StreamResponse:
        try:
            return await handler(request)
        except Refusal as refusal:
            return refusal.response()

    return handle
