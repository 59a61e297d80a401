"""Serves the site over HTTP."""

import asyncio
import logging
import socket
import threading
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from typing import Any

import orjson
from aiohttp import web

from runreel.addresses import is_loopback
from runreel.errors import RunreelError, UnknownRun
from runreel.schemas.events import clean
from runreel.viewer import document, guard
from runreel.viewer.site import Site

log = logging.getLogger("runreel")
Handler = Callable[[web.Request], Awaitable[web.StreamResponse]]
_PAGES = ("", "runs", "run", "compare", "replays")
_TYPES = {".js": "text/javascript", ".css": "text/css", ".html": "text/html"}
_HEADERS = {
    "Content-Security-Policy": f"{document.POLICY}; script-src 'self'; style-src 'self'; "
    "connect-src 'self'; frame-ancestors 'none'",
    "Cache-Control": "no-store",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}
_LONGEST_ADDRESS = 64 * 1024


@contextmanager
def serving(site: Site, host: str, port: int) -> Iterator[str]:
    """Yields the address. A thread of its own answers for the length of the block."""
    if not (site.settings.token or is_loopback(host)):
        raise RunreelError(
            f"other machines can reach {host!r}, so set `token` (RUNREEL_TOKEN) to a long secret"
        )
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family)
    except (OSError, OverflowError) as error:
        raise RunreelError(f"cannot listen on {host} port {port}: {error}") from error
    loop = asyncio.new_event_loop()
    runner = web.AppRunner(
        _application(site), access_log=None, shutdown_timeout=1, max_line_size=_LONGEST_ADDRESS
    )
    thread = threading.Thread(target=loop.run_forever, name="runreel-ui", daemon=True)
    thread.start()

    async def start() -> None:
        await runner.setup()
        await web.SockSite(runner, listener).start()

    try:
        asyncio.run_coroutine_threadsafe(start(), loop).result()
        yield f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}/"
    finally:
        asyncio.run_coroutine_threadsafe(runner.cleanup(), loop).result()
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()
        listener.close()


def _application(site: Site) -> web.Application:
    served = [path for path in document.STATIC.rglob("*") if path.suffix in _TYPES]
    files = {path.relative_to(document.STATIC).as_posix(): path for path in served}
    moved = {path.name: name for name, path in files.items()}  # released without their folders

    @web.middleware
    async def guarded(request: web.Request, handler: Handler) -> web.StreamResponse:
        is_data = request.path.startswith("/api/")
        if refusal := guard.refusal(request.headers, is_data, site.settings.token):
            response = _json({"error": refusal.reason}, refusal.status)
            if refusal.status == 401:
                response.headers["WWW-Authenticate"] = 'Basic realm="runreel", charset="UTF-8"'
            return response
        try:
            return await handler(request)
        except web.HTTPException:
            raise
        except RunreelError as error:
            return _json({"error": clean(str(error))}, 404 if type(error) is UnknownRun else 400)
        except Exception:
            log.exception("runreel: the viewer failed; this is a bug in runreel")
            return _json({"error": "this is a bug in runreel; the server's log has it"}, 500)

    async def secured(_: web.Request, response: web.StreamResponse) -> None:
        response.headers.update(_HEADERS)

    async def file(request: web.Request) -> web.Response:
        name = request.match_info.get("name", "index.html")
        if name not in files:
            raise web.HTTPFound(moved[name]) if name in moved else web.HTTPNotFound()
        path = files[name]
        kind = _TYPES[path.suffix]
        return web.Response(body=path.read_bytes(), content_type=kind, charset="utf-8")

    async def answer(request: web.Request) -> web.Response:
        if (question := request.match_info["question"]) not in site.questions:
            raise web.HTTPNotFound
        query = {name: clean(value) for name, value in request.query.items()}
        return await asyncio.to_thread(lambda: _json(site.answer(question, query)))

    async def write(request: web.Request) -> web.Response:
        try:
            # No form can send this type, whatever headers the browser leaves out.
            is_json = request.content_type == "application/json"
            given = orjson.loads(await request.read()) if is_json else None
        except ValueError:
            given = None
        await asyncio.to_thread(site.write, request.path.removeprefix("/api/"), given)
        return _json({})

    application = web.Application(middlewares=[guarded])
    application.on_response_prepare.append(secured)
    application.add_routes(
        [
            *(web.get(f"/{page}", file) for page in _PAGES),
            web.get("/static/{name:.+}", file),
            web.get("/api/{question}", answer),
            *(web.post(f"/api/{name}", write) for name in site.writes),
        ]
    )
    return application


def _json(data: Any, status: int = 200) -> web.Response:
    return web.Response(body=orjson.dumps(data), status=status, content_type="application/json")
