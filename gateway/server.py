"""The gateway's listeners: their start, who may call them, and their stop."""

import asyncio
import logging
import signal
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass

from aiohttp import web
from aiohttp.typedefs import Handler, Middleware

from runreel import monitoring
from runreel.addresses import is_loopback
from runreel.errors import RunreelError
from runreel.gateway import guard, otlp_grpc, otlp_http, proxy
from runreel.gateway.bodies import Refusal
from runreel.gateway.durable import DurableWriter
from runreel.gateway.intake import Intake
from runreel.kafka import clients
from runreel.settings import Settings

log = logging.getLogger("runreel.gateway")
_DRAIN_SECONDS = 10.0


@dataclass(frozen=True)
class Address:
    """Where the gateway listens. A port of 0 is any free one."""

    host: str = "127.0.0.1"
    port: int = 4318
    grpc_port: int = 4317

    def url(self, port: int) -> str:
        """The address of one of its ports, with an IPv6 host in brackets."""
        return f"http://[{self.host}]:{port}" if ":" in self.host else f"http://{self.host}:{port}"


def run(settings: Settings, address: Address, replay: bool = False) -> None:
    """Serves until SIGTERM or SIGINT. With `replay` the proxy answers from recorded runs."""
    health = monitoring.Health()

    async def serve() -> None:
        stop = asyncio.Event()
        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, stop.set)
        async with serving(settings, address, replay) as bound:
            health.joined = True
            log.info("%s", _startup_message(settings, bound, replay))
            while not stop.is_set():
                health.turned()
                with suppress(TimeoutError):
                    await asyncio.wait_for(stop.wait(), 10)
            log.info("stopping, once the requests that have begun are answered")

    with monitoring.serving(settings.metrics_address, health):
        asyncio.run(serve())


def _startup_message(settings: Settings, bound: Address, replay: bool) -> str:
    place = f"Kafka at {settings.kafka}" if settings.kafka else f"the spool in {settings.home}"
    names = ", ".join(f"/proxy/{name}" for name in settings.upstreams)
    doing = f"{'replays' if replay else 'records'} {names}" if names else "has no upstreams"
    return (
        f"HTTP on {bound.url(bound.port)}, gRPC on {bound.url(bound.grpc_port)}; "
        f"events go to {place}; the proxy {doing}"
    )


@asynccontextmanager
async def serving(
    settings: Settings, address: Address, replay: bool = False
) -> AsyncIterator[Address]:
    """Gives the address as bound. On leaving, requests that have begun are finished."""
    if not (settings.token or is_loopback(address.host)):
        raise RunreelError(
            f"other machines can reach {address.host or 'every address'}, so the gateway needs a "
            "token: set RUNREEL_TOKEN"
        )
    if settings.kafka:
        await asyncio.to_thread(clients.ensure_topics, settings)
    async with AsyncExitStack() as stack:
        durable = DurableWriter(settings)
        stack.push_async_callback(durable.close)
        intake = Intake(settings, durable)
        stack.callback(intake.close)

        requests = _OpenRequests()
        middlewares = [_guarded(settings.token), requests.count]
        app = web.Application(client_max_size=settings.max_request_bytes, middlewares=middlewares)
        app.add_routes([web.get("/healthz", _healthy), *otlp_http.routes(intake)])
        app.add_routes(proxy.routes(settings, replay))
        app.add_routes([web.route("*", "/{_:.*}", otlp_http.no_such_route)])
        # Bodies are left as they came, so that each route bounds its own decompression.
        runner = web.AppRunner(app, access_log=None, auto_decompress=False, shutdown_timeout=1)
        await runner.setup()
        stack.push_async_callback(runner.cleanup)
        site = web.TCPSite(runner, address.host, address.port)
        try:
            await site.start()
        except OSError as error:
            raise RunreelError(
                f"cannot listen on {address.url(address.port)}: {error.strerror}; "
                "choose another --host or --port"
            ) from None

        wanted = address.url(address.grpc_port).removeprefix("http://")
        server, grpc_port = otlp_grpc.server(
            intake, wanted, settings.token, settings.max_request_bytes
        )
        await server.start()
        try:
            yield Address(address.host, runner.addresses[0][1], grpc_port)
        finally:
            await site.stop()
            await asyncio.gather(server.stop(_DRAIN_SECONDS), requests.drained())


class _OpenRequests:
    """Counts the requests that have begun, so that a stop can wait for them.

    aiohttp's own shutdown stops reading, so a request whose body is on its way would hang.
    """

    def __init__(self) -> None:
        self._open = 0
        self._idle = asyncio.Event()
        self._draining = False

    @web.middleware
    async def count(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        self._open += 1
        try:
            response = await handler(request)
            if self._draining:
                response.force_close()
            return response
        finally:
            self._open -= 1
            if self._draining and not self._open:
                self._idle.set()

    async def drained(self) -> None:
        self._draining = True
        if self._open:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._idle.wait(), _DRAIN_SECONDS)


def _guarded(token: str | None) -> Middleware:
    @web.middleware
    async def check(request: web.Request, handler: Handler) -> web.StreamResponse:
        refusal = _refusal(request, token)
        return otlp_http.refused(request, refusal) if refusal else await handler(request)

    return check


def _refusal(request: web.Request, token: str | None) -> Refusal | None:
    said = request.headers.get
    if not token:
        if guard.is_local_caller(said("host"), said("origin")):
            return None
        return Refusal(403, "without a token, the Host and any Origin must be this machine")
    proxied = request.path.startswith("/proxy/")  # where Authorization is the provider's
    bearer = None if proxied else said("authorization")
    if request.path == "/healthz" or guard.has_token(token, said(guard.TOKEN_HEADER), bearer):
        return None
    how = f"{guard.TOKEN_HEADER}: TOKEN" if proxied else "authorization: Bearer TOKEN"
    return Refusal(401, f"send the gateway's token as `{how}`")


async def _healthy(_: web.Request) -> web.Response:
    return web.Response(text="ok\n")
