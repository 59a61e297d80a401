"""The proxy for model APIs: it records the calls of an agent in any language, or replays them."""

from aiohttp import web

from runreel.settings import Settings


def routes(settings: Settings, replay: bool) -> list[web.RouteDef]:
    return []
