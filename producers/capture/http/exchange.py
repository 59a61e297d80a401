"""What every HTTP client's capture shares: a call without its credentials, and its playback."""

import json
import re
from collections.abc import AsyncIterator, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from http import HTTPStatus
from typing import Any
from urllib.parse import quote, urlsplit

from runreel.producers.redaction import credentials
from runreel.producers.sdk import links, process
from runreel.producers.sdk.calls import Call
from runreel.producers.sdk.recording import OpenStep
from runreel.producers.sdk.scope import Player, Scope
from runreel.producers.sdk.tools import outcome, outcome_async
from runreel.schemas.events import REDACTED, Ending, Http, Step, clean

Pieces = Iterator[tuple[bytes, int | None]]
_PHRASES: dict[int | None, str] = {status.value: status.phrase for status in HTTPStatus}
_MOST_NAMES = 1000
VERSION = "http_version"
"""A step's attribute, such as "HTTP/2". Clients act on it, so replay must give the same."""
_plain_header_names: set[str | bytes] = set()
"""Names of request headers, as clients spell them, that need no second look."""


def is_ignored(url: str) -> bool:
    """Whether a URL goes unrecorded: it is malformed, in `ignore_hosts`, or issues credentials.

    Fetching credentials happens in some runs only, and its answers must not be stored.
    """
    host = _recordable_host(url)
    return host is None or host in process.settings().ignore_hosts


@lru_cache(256)
def _recordable_host(url: str) -> str | None:
    try:
        host = urlsplit(url).hostname or ""
    except ValueError:
        return None
    return None if credentials.is_unrecorded(host) else host


def call(
    method: str, url: str, headers: Iterable[Sequence[Any]], body: bytes | None, timeout: object
) -> Call:
    """Describe a request as a Call, without its headers: any of them may be a credential.

    Each of `headers` starts with its name and ends with its value. Credentials are noted here and
    now, since an earlier step that holds one may be written while this call is under way.
    """
    content_type = None
    for header in headers:
        if header[0] in _plain_header_names:
            continue
        kind = _kind_of(header[0])
        if kind == "type":
            content_type = header[-1]
        elif kind == "secret":
            credentials.remember(_text(header[-1]))
        elif len(_plain_header_names) < _MOST_NAMES:
            _plain_header_names.add(header[0])
    name, http = _addressed(method, url, content_type)
    seconds = timeout if isinstance(timeout, (int, float)) else None
    return Call("http", name, body or None, http, None, seconds)


@lru_cache(_MOST_NAMES)
def _kind_of(name: str | bytes) -> str:
    name = _text(name).lower()
    return "type" if name == "content-type" else "secret" if credentials.is_secret(name) else ""


@lru_cache(256)
def _addressed(method: str, url: str, content_type: str | bytes | None) -> tuple[str, Http]:
    url = clean(credentials.redact_url(url))
    address = urlsplit(url)
    kind = None if content_type is None else clean(_text(content_type))
    http = Http(method=method, url=url, content_type=kind)
    return f"{method} {address.hostname or ''}{address.path}", http


def with_model(model: str, url: str, body: bytes | None) -> tuple[str, bytes]:
    """Rewrite a model call's address and JSON body for another model of the same provider."""
    request = json.loads(body or b"{}")
    if "model" in request:
        return url, json.dumps(request | {"model": model}).encode()
    return re.sub(r"(?<=/models/)[^/:]+", quote(model, safe=""), url, count=1), body or b""


def begin(call: Call, scope: Scope) -> OpenStep:
    """Open the step of an HTTP call. The scope must be one that records."""
    assert scope.recording
    return scope.recording.begin(call, scope, "http")


@contextmanager
def tapping(step: OpenStep) -> Iterator[None]:
    """Mark the step inexact, and raise nothing, if the block fails to follow the response.

    A client whose insides have changed must still give the agent its response.
    """
    try:
        yield
    except Exception as error:
        step.inexact = f"its response could not be followed: {error!r}"
        step.finish()


def traceparent(step: OpenStep, headers: Any) -> str | None:
    """Make the `traceparent` header for a step. None if it is off, or the request has one."""
    if not step.recording.settings.send_traceparent or "traceparent" in headers:
        return None
    return links.traceparent(step.recording.run_id, step.seq)


def response_headers(pairs: Iterable[tuple[str, str]]) -> list[str]:
    """Flatten a response's headers into names and values in turn, with secret ones masked."""
    parts: list[str] = []
    for name, value in pairs:
        parts += name, REDACTED if _kind_of(name) == "secret" else value
    return parts if "".join(parts).isascii() else list(map(clean, parts))


class Upload:
    """Collects a request body that is streamed."""

    def __init__(self, limit: int) -> None:
        self._pieces: list[bytes] = []
        self._room = limit
        self._whole = False

    def add(self, piece: bytes) -> None:
        """Copy a piece that has gone out, until the limit is passed."""
        if self._room >= 0:  # one piece past the limit is kept, for the packer to refuse
            self._pieces.append(bytes(piece))
        self._room -= len(piece)

    def fail(self, error: BaseException) -> None:
        """Ignore the error, which the step itself records."""

    def finish(self, ending: Ending = "finished") -> None:
        """Note whether the body was sent to its end."""
        self._whole = self._whole or ending == "finished"

    def give_to(self, step: OpenStep) -> None:
        """Make what was collected the step's request, and mark it inexact if that is not all."""
        step.request = b"".join(self._pieces) or None
        if not self._whole:
            step.inexact = "its streamed request was not sent to its end"


def reason(step: Step) -> str:
    """Give a step's recorded reason phrase, or else the usual one for its status."""
    return step.attributes.get("reason") or _PHRASES.get(
        step.http.status if step.http else None, ""
    )


def note_version(step: OpenStep, major: int, minor: int) -> None:
    """Record the response's HTTP version, unless it is 1.1."""
    if (major, minor) != (1, 1):
        step.attributes[VERSION] = f"HTTP/{major}.{minor}"


def version(step: Step) -> tuple[int, int]:
    """Give a step's HTTP version as major and minor. With none recorded it is 1.1."""
    found = re.fullmatch(r"HTTP/(\d)(?:\.(\d))?", step.attributes.get(VERSION, ""))
    return (int(found[1]), int(found[2] or 0)) if found else (1, 1)


def head(step: Step, player: Player) -> Http:
    """Wait on the replay's clock for the recorded status and headers, and give them.

    Raises what the call raised if it never got them.
    """
    if step.http is None or step.http.status is None:
        outcome(step, player, None)
    assert step.http
    player.clock.block_until(_head_us(step))
    return step.http


async def head_async(step: Step, player: Player) -> Http:
    """Await the recorded status and headers, or raise what the call raised without them."""
    if step.http is None or step.http.status is None:
        await outcome_async(step, player, None)
    assert step.http
    await player.clock.until(_head_us(step))
    return step.http


def body(step: Step, player: Player, left: Pieces | None = None) -> Iterator[bytes]:
    """Yield the recorded pieces, or those `left`, on time. Then raise whatever broke the stream."""
    for piece, at_us in left or step.timed_pieces():
        player.clock.block_until(at_us)
        yield piece
    outcome(step, player, None)


async def body_async(
    step: Step, player: Player, left: Pieces | None = None
) -> AsyncIterator[bytes]:
    """Yield the recorded pieces as `body` does, without blocking the event loop."""
    for piece, at_us in left or step.timed_pieces():
        await player.clock.until(at_us)
        yield piece
    await outcome_async(step, player, None)


def _head_us(step: Step) -> int | None:
    return step.started_us and step.started_us + int(step.attributes.get("head_us", 0))


def _text(part: object) -> str:
    return part.decode("latin-1") if isinstance(part, bytes) else str(part)
