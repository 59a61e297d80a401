"""Captures urllib3, and with it requests and botocore, one attempt at a time."""

import functools
import http.client
import io
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType, SimpleNamespace
from typing import Any

from runreel.producers.capture.http import exchange as shared
from runreel.producers.context import unrecorded
from runreel.producers.sdk.recording import OpenStep
from runreel.producers.sdk.scope import Player, active
from runreel.schemas.events import Step

UNREPEATABLE = "its request body is a stream that cannot be read twice"


def patch(urllib3: ModuleType) -> None:
    """Record or replay each attempt that a pool makes. Raises ValueError for urllib3 1."""
    original = urllib3.HTTPConnectionPool._make_request
    if urllib3.__version__.startswith("1."):
        raise ValueError("capture needs urllib3 2 or later")

    @functools.wraps(original)
    def make_request(pool: Any, conn: Any, method: str, url: str, **options: Any) -> Any:
        scope = active()
        default_port = pool.port in (None, http.client.HTTPS_PORT, http.client.HTTP_PORT)
        host = f"[{pool.host}]" if ":" in pool.host else pool.host
        origin = f"{pool.scheme}://{host}{'' if default_port else f':{pool.port}'}"
        address = origin + url if url.startswith("/") else url
        if scope is None or shared.is_ignored(address):
            return original(pool, conn, method, url, **options)
        headers, body = options.get("headers") or {}, options.get("body")
        content = content_of(body)
        timeout = getattr(options.get("timeout"), "_read", None)
        call = shared.call(method, address, headers.items(), content, timeout)
        if body is not None and content is None:
            call = call._replace(inexact=UNREPEATABLE)
        scope, call = scope.routed(call)
        if call.model:
            url, options["body"] = shared.with_model(call.model, url, content)
            headers = options["headers"] = urllib3.HTTPHeaderDict(headers)
            headers.discard("content-length")
            address = origin + url if url.startswith("/") else url
            call = shared.call(method, address, headers.items(), options["body"], timeout)
        preload = options.get("preload_content", True)
        options["preload_content"] = False
        if scope.player:
            step = scope.player.answer(call, scope)
            response = _replayed(urllib3, step, scope.player, method, url, options)
            response._pool, response._connection = pool, options.get("response_conn")
        else:
            open_step = shared.begin(call, scope)
            if link := shared.traceparent(open_step, headers):
                options["headers"] = (
                    headers.copy() if hasattr(headers, "copy") else dict(headers.items())
                )
                options["headers"]["traceparent"] = link
            try:
                with unrecorded():
                    response = original(pool, conn, method, url, **options)
            except BaseException as error:
                open_step.fail(error)
                raise
            with shared.tapping(open_step):
                shared.note_version(open_step, *divmod(response.version or 11, 10))
                pairs = shared.response_headers(response.headers.iteritems())
                open_step.respond(response.status, pairs, response.reason)
                tap(response, open_step)
        if preload:
            response._body = response.read(decode_content=options.get("decode_content", True))
        return response

    urllib3.HTTPConnectionPool._make_request = make_request


def content_of(body: Any) -> bytes | None:
    """Copy a request's body. None means no body, or one that could not be read again."""
    if isinstance(body, str):
        return body.encode(errors="replace")
    if isinstance(body, bytes | bytearray | memoryview):
        return bytes(body)
    return body.getvalue()[body.tell() :] if isinstance(body, io.BytesIO) else None


def tap(response: Any, step: OpenStep) -> None:
    """Copy a response's body into the step as the agent reads it.

    This is done below the decoder, at the two places where urllib3 takes bytes from the connection.
    """
    if response.length_remaining == 0:
        step.finish()
        return
    raw_read, handle_chunk = response._raw_read, response._handle_chunk
    chunk_length, catcher, close = (
        response._update_chunk_length,
        response._error_catcher,
        response.close,
    )

    def read(amt: int | None = None, **options: Any) -> Any:
        if piece := raw_read(amt, **options):
            step.add(piece)
        everything = amt is None and not options.get("read1")  # which leaves a file open
        if everything or response._fp is None or response.isclosed():
            step.finish()
        return piece

    def read_chunk(amount: int | None) -> Any:
        step.add(piece := handle_chunk(amount))
        return piece

    def next_chunk() -> None:
        chunk_length()
        if response.chunk_left == 0:
            step.finish()

    @contextmanager
    def catching() -> Iterator[None]:
        try:
            with catcher():
                yield
        except BaseException as error:
            step.fail(error)
            raise

    def closing() -> None:
        # urllib3 closes a broken stream before it raises, and then the error is the ending.
        if sys._getframe(1).f_code.co_name != "_update_chunk_length":
            step.finish(ending="cut_short")
        close()

    response._raw_read, response._handle_chunk = read, read_chunk
    response._update_chunk_length, response._error_catcher, response.close = (
        next_chunk,
        catching,
        closing,
    )


def parsed_response(step: Step, player: Player, method: str, kind: Any) -> Any:
    """Build an `http.client` response of this class, as if the recording came from a connection."""
    head = shared.head(step, player)
    chunked = "chunked" in (head.header("transfer-encoding") or "").lower()

    def wire() -> Iterator[bytes]:
        lines = [
            f"HTTP/1.1 {head.status} {shared.reason(step)}",
            *map(": ".join, head.header_pairs),
        ]
        yield "\r\n".join([*lines, "", ""]).encode("latin-1", "replace")
        for piece in filter(None, shared.body(step, player)):
            yield b"%x\r\n%s\r\n" % (len(piece), piece) if chunked else piece
        yield b"0\r\n\r\n" * chunked

    connection: Any = SimpleNamespace(makefile=lambda mode: io.BufferedReader(PieceReader(wire())))
    parsed = kind(connection, method=method)
    parsed.begin()
    major, minor = shared.version(step)
    parsed.version = 10 * major + minor
    return parsed


def _replayed(
    urllib3: ModuleType, step: Step, player: Player, method: str, url: str, options: dict[str, Any]
) -> Any:
    """Build urllib3's own response around the recording."""
    parsed = parsed_response(step, player, method, http.client.HTTPResponse)
    assert step.http
    return urllib3.HTTPResponse(
        body=parsed,
        headers=urllib3.HTTPHeaderDict(step.http.header_pairs),
        status=parsed.status,
        version=parsed.version,
        reason=parsed.reason,
        preload_content=False,
        decode_content=options.get("decode_content", True),
        original_response=parsed,
        retries=options.get("retries"),
        request_method=method,
        request_url=url,
    )


class PieceReader(io.RawIOBase):
    """A file of these pieces, none of which may be empty. A read takes from one piece only."""

    def __init__(self, pieces: Iterator[bytes]) -> None:
        self._pieces, self._rest = pieces, memoryview(b"")

    def readable(self) -> bool:
        """Say yes, as `io.BufferedReader` requires."""
        return True

    def readinto(self, buffer: Any) -> int:
        """Fill the buffer from the current piece, and give the count. It is 0 at the end."""
        rest = self._rest or memoryview(next(self._pieces, b""))
        size = min(len(buffer), len(rest))
        buffer[:size], self._rest = rest[:size], rest[size:]
        return size
