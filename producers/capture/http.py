"""What every HTTP client's capture shares: a call without its credentials, and its playback."""

import json
import re
from collections.abc import AsyncIterator, Iterable, Iterator
from contextlib import contextmanager, suppress
from http import HTTPStatus
from typing import Any
from urllib.parse import quote, urlsplit

from runreel.producers import credentials, links, process
from runreel.producers.recording import OpenStep
from runreel.producers.scope import Call, Player, Scope
from runreel.producers.tools import outcome, outcome_async
from runreel.schemas.events import REDACTED, Ending, Http, Step, clean


def is_ignored(url: str) -> bool:
    """Fetching credentials happens in some runs only, and its answers must not be stored."""
    try:
        host = urlsplit(url).hostname or ""
    except ValueError:
        return True
    return credentials.issues_credentials(host) or host in process.settings().ignore_hosts


def call(
    method: str, url: str, headers: Iterable[tuple[Any, Any]], body: bytes | None, timeout: object
) -> Call:
    """Request headers are left out altogether: any of them may be a credential."""
    content_type = None
    for name, value in headers:
        name = _text(name).lower()
        if name == "content-type":
            content_type = clean(_text(value))
        elif credentials.is_secret(name):
            credentials.remember(_text(value))
    url = clean(credentials.out_of_url(url))
    address = urlsplit(url)
    return Call(
        "http",
        f"{method} {address.hostname or ''}{address.path}",
        body or None,
        Http(method=method, url=url, content_type=content_type),
        timeout=timeout if isinstance(timeout, int | float) else None,
    )


def with_model(model: str, url: str, body: bytes | None) -> tuple[str, bytes]:
    """A model call's address and JSON body, for another model of the same provider."""
    request = json.loads(body or b"{}")
    if "model" in request:
        return url, json.dumps(request | {"model": model}).encode()
    return re.sub(r"(?<=/models/)[^/:]+", quote(model, safe=""), url, count=1), body or b""


def begin(call: Call, scope: Scope) -> OpenStep:
    assert scope.recording
    step = scope.recording.begin(call, scope, "http")
    if call.timeout is not None:
        step.attributes["timeout"] = str(call.timeout)
    return step


@contextmanager
def tapping(step: OpenStep) -> Iterator[None]:
    """A client whose insides have changed must still give the agent its response."""
    try:
        yield
    except Exception as error:
        step.inexact = f"its response could not be followed: {error!r}"
        step.finish()


def traceparent(step: OpenStep, headers: Any) -> str | None:
    """The header to add, unless the request is already part of a trace."""
    if not step.recording.settings.send_traceparent or "traceparent" in headers:
        return None
    return links.traceparent(step.recording.run_id, step.seq)


def response_headers(pairs: Iterable[tuple[str, str]]) -> list[str]:
    return [
        clean(part)
        for name, value in pairs
        for part in (name, REDACTED if credentials.is_secret(name.lower()) else value)
    ]


class Upload:
    """Collects a request body that is streamed."""

    def __init__(self, limit: int) -> None:
        self._pieces: list[bytes] = []
        self._room = limit
        self._whole = False

    def add(self, piece: bytes) -> None:
        if self._room >= 0:  # one piece past the limit is kept, for the packer to refuse
            self._pieces.append(bytes(piece))
        self._room -= len(piece)

    def fail(self, error: BaseException) -> None:
        pass

    def finish(self, ending: Ending = "finished") -> None:
        self._whole = self._whole or ending == "finished"

    def give_to(self, step: OpenStep) -> None:
        step.request = b"".join(self._pieces) or None
        if not self._whole:
            step.inexact = "its streamed request was not sent to its end"


def reason(step: Step) -> str:
    with suppress(ValueError):
        return (
            step.attributes.get("reason")
            or HTTPStatus(step.http.status or 0 if step.http else 0).phrase
        )
    return ""


def head(step: Step, player: Player) -> Http:
    """The recorded status and headers. Raises what the call raised if it never got them."""
    if step.http is None or step.http.status is None:
        outcome(step, player, None)
    assert step.http
    player.clock.block_until(_head_us(step))
    return step.http


async def head_async(step: Step, player: Player) -> Http:
    if step.http is None or step.http.status is None:
        await outcome_async(step, player, None)
    assert step.http
    await player.clock.until(_head_us(step))
    return step.http


def body(step: Step, player: Player) -> Iterator[bytes]:
    """The recorded pieces, and then whatever broke the stream."""
    for piece, at_us in step.timed_pieces():
        player.clock.block_until(at_us)
        yield piece
    outcome(step, player, None)


async def body_async(step: Step, player: Player) -> AsyncIterator[bytes]:
    for piece, at_us in step.timed_pieces():
        await player.clock.until(at_us)
        yield piece
    await outcome_async(step, player, None)


def _head_us(step: Step) -> int | None:
    return step.started_us and step.started_us + int(step.attributes.get("head_us", 0))


def _text(part: object) -> str:
    return part.decode("latin-1") if isinstance(part, bytes) else str(part)
