"""Reads an agent's request: whose run it is, and what it asks for. Bad input raises Refusal."""

import asyncio
import json
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any
from urllib.parse import unquote

from aiohttp import web
from yarl import URL

from runreel.gateway.proxy import upstreams
from runreel.gateway.proxy.refusals import Refusal
from runreel.producers import ids
from runreel.producers.capture.http import exchange
from runreel.producers.delivery import content_encoding
from runreel.producers.sdk import recording
from runreel.producers.sdk.calls import Call
from runreel.schemas import codec
from runreel.schemas.events import Error, Http, RunEnded, RunStarted, Step, clean
from runreel.settings import Limits

RUN_ID = "x-runreel-run-id"
HOW_TO_REPLAY = "the proxy recorded it, so run its agent against `runreel gateway --replay`"
# Every gateway gives a run's start and end the same identities, so none has to know of another.
_SOURCE = "proxy"
STARTED_BY_AGENT, _STARTED_BY_CALL, _ENDED = range(3)


@dataclass(frozen=True)
class Caller:
    """The run that a request belongs to, as its `x-runreel-*` headers describe it."""

    run_id: str
    named: bool
    """False if the request gave no run id, and this one was made up."""
    replay_id: str
    started: RunStarted


@dataclass(frozen=True)
class ProxiedCall:
    """A request as it goes to the upstream, and whose it is."""

    caller: Caller
    method: str
    url: URL
    headers: upstreams.Headers
    body: bytes

    def as_call(self) -> Call:
        """The request in the form that the SDK records and replay matches."""
        return exchange.call(self.method, str(self.url), self.headers, self.body, None)


def caller(request: web.Request, service: str, named: bool = False) -> Caller:
    """Reads the headers. `service` is the default, and with `named` a run id is required."""

    def header(name: str) -> str | None:
        return clean(unquote(request.headers.get(f"x-runreel-{name}", ""))) or None

    given = request.headers.get(RUN_ID)
    if named and given is None:
        raise Refusal(400, f"the header {RUN_ID} must name the run")
    run_id = ids.new_run_id() if given is None else given
    try:
        codec.check_run_id(run_id)
    except codec.Undecodable as error:
        raise Refusal(400, f"the header {RUN_ID} is wrong: {error}") from None
    tags = (each.partition("=") for each in request.headers.get("x-runreel-tags", "").split(","))
    started = RunStarted(
        source=_SOURCE,
        seq=_STARTED_BY_CALL,
        at_us=ids.now_us(),
        service=header("service") or clean(service),
        version=header("version"),
        agent=header("agent"),
        tags={_plain(name): _plain(value) for name, _, value in tags if name.strip()},
        parent_run_id=header("parent-run-id"),
        conversation_id=header("conversation"),
        open_ended=True,
        inexact=HOW_TO_REPLAY,
    )
    return Caller(run_id, given is not None, header("replay-id") or "", started)


async def call(
    request: web.Request, who: Caller, bases: Mapping[str, URL], token: str | None, limits: Limits
) -> ProxiedCall:
    """Reads the whole request, and finds its upstream. The gateway's `token` is not passed on."""
    url = upstreams.target(bases, request.rel_url.raw_path, request.rel_url.raw_query_string)
    if request.headers.get("upgrade", "").lower() == "websocket":
        raise Refusal(400, "the proxy does not carry WebSockets")
    headers = upstreams.forwarded(request.headers.items(), token)
    body, plain = await _body(request, limits.max_request_bytes)
    headers = [each for each in headers if not (plain and each[0].lower() == "content-encoding")]
    return ProxiedCall(who, request.method, url, headers, body)


async def fields(request: web.Request, names: tuple[str, ...], limits: Limits) -> Any:
    """The JSON object of a call to the proxy itself."""
    body, _ = await _body(request, limits.max_request_bytes)
    try:
        said = json.loads(body or b"{}")
    except (ValueError, RecursionError) as error:
        raise Refusal(400, f"the body is not JSON: {error}") from None
    if not isinstance(said, dict) or said.keys() - names:
        raise Refusal(400, f"the body must be empty, or an object with {' or '.join(names)}")
    return said


def outcome(said: Mapping[str, Any], limits: Limits) -> RunEnded:
    """The event that ends a run, from the body of `/proxy/-/end`."""
    output = recording.encode(said["output"], limits) if "output" in said else None
    return RunEnded(
        source=_SOURCE,
        seq=_ENDED,
        at_us=ids.now_us(),
        output=output.data if output else None,
        error=_error(said.get("error")),
        inexact=output.inexact and f"its output: {output.inexact}" if output else None,
    )


def _error(said: object) -> Error | None:
    if said is None:
        return None
    if isinstance(said, str):
        said = {"message": said}
    if not (isinstance(said, dict) and said.keys() <= {"type", "message", "traceback"}):
        raise Refusal(400, "error must be text, or an object with type, message and traceback")
    texts = {name: clean(str(value)) for name, value in said.items() if value is not None}
    bare = Error(type="Error", message="")
    return replace(bare, **texts)  # type: ignore[arg-type]


def _plain(text: str) -> str:
    return clean(unquote(text.strip()))


async def _body(request: web.Request, limit: int) -> tuple[bytes, bool]:
    """The body, and whether it is free of any content encoding."""
    too_large = Refusal(413, f"the request is larger than max_request_bytes ({limit:,})")
    body = bytearray()
    try:
        async for piece in request.content.iter_any():
            body += piece
            if len(body) > limit:
                raise too_large
    except (web.RequestPayloadError, ConnectionError) as error:
        raise Refusal(400, f"the request's body cannot be read: {error}") from None
    encoding = request.headers.get("content-encoding")
    if not encoding or request.content.total_compressed_bytes is not None:  # aiohttp undid it
        return bytes(body), True
    head = Http(method="", url="", headers=["content-encoding", encoding])
    packed = Step(source="", seq=0, kind="http", name="", http=head, response=bytes(body))
    try:
        unpacked = await asyncio.to_thread(content_encoding.decoded, packed, limit)
    except content_encoding.TooLarge:
        raise too_large from None
    return unpacked.response or b"", unpacked is not packed
