"""OTLP over HTTP: protobuf or JSON, compressed or not."""

import asyncio
from collections.abc import Callable

from aiohttp import web
from google.protobuf.json_format import MessageToJson
from google.protobuf.message import Message
from google.rpc.status_pb2 import Status

from runreel.gateway.bodies import Refusal, too_large
from runreel.gateway.intake import READ_SECONDS, REFUSALS, RETRY_SECONDS, Intake
from runreel.schemas.events import clean

_JSON, _PROTOBUF = "application/json", "application/x-protobuf"
_COMPRESSED = ("gzip", "deflate")


def routes(intake: Intake) -> list[web.RouteDef]:
    """The route that takes traces, and those that turn logs and metrics away."""

    async def traces(request: web.Request) -> web.Response:
        kind = request.content_type
        encoding = request.headers.get("content-encoding", "identity").lower()
        try:
            if kind not in (_JSON, _PROTOBUF):
                raise Refusal(415, f"the content type must be {_PROTOBUF} or {_JSON}")
            if encoding not in ("identity", *_COMPRESSED):
                raise Refusal(415, "the content encoding must be gzip, deflate or none")
            with intake.reservation() as hold:
                body = await _body(request, hold)
                return _answer(
                    request, await intake.take(body, hold, kind == _JSON, encoding in _COMPRESSED)
                )
        except Refusal as refusal:
            return refused(request, refusal)

    async def other_signal(request: web.Request) -> web.Response:
        return _answer(request, Status(message="the gateway takes traces only"), 404)

    return [web.post("/v1/traces", traces), web.post("/v1/{_:logs|metrics}", other_signal)]


async def no_such_route(request: web.Request) -> web.Response:
    """Lists the routes, for someone whose exporter's endpoint or SDK's base URL is wrong."""
    asked = clean(f"{request.method} {request.path:.200}")
    known = "traces go to POST /v1/traces, and model calls to /proxy/UPSTREAM/PATH"
    return _answer(request, Status(message=f"the gateway has no {asked}; {known}"), 404)


def refused(request: web.Request, refusal: Refusal) -> web.Response:
    """A refusal as OTLP's status message, in the request's encoding. It is counted."""
    REFUSALS.labels(refusal.status).inc()
    response = _answer(request, Status(message=clean(str(refusal))), refusal.status)
    if refusal.retryable:
        response.headers["retry-after"] = str(RETRY_SECONDS)
    if refusal.status == 401:
        response.headers["www-authenticate"] = "Bearer"
    return response


async def _body(request: web.Request, hold: Callable[[int], None]) -> bytes:
    if (request.content_length or 0) > request.client_max_size:
        raise too_large(request.client_max_size)
    parts, size = [], 0
    try:
        async with asyncio.timeout(READ_SECONDS):
            async for part in request.content.iter_any():
                if (size := size + len(part)) > request.client_max_size:
                    raise too_large(request.client_max_size)
                hold(size)
                parts.append(part)
    except TimeoutError:
        raise Refusal(503, f"the body did not come within {READ_SECONDS:.0f} s") from None
    except (ConnectionError, web.RequestPayloadError):
        raise Refusal(400, "the body is cut off") from None
    return b"".join(parts)


def _answer(request: web.Request, message: Message, status: int = 200) -> web.Response:
    if request.content_type == _PROTOBUF:
        return web.Response(body=message.SerializeToString(), status=status, content_type=_PROTOBUF)
    body = MessageToJson(message, indent=None).encode()
    return web.Response(body=body, status=status, content_type=_JSON)
