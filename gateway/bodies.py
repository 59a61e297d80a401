"""Reads an export request's bytes, refusing early what would not fit in memory. Pure."""

import json
import zlib
from collections.abc import Iterator

from runreel.producers.otlp import from_json, from_protobuf
from runreel.producers.otlp.span import BadSpan, Span

_PIECE = 1 << 16
_MOST_MEMBERS = 10_000
_MOST_OBJECTS = 4_000_000
_SMALL_LENGTHS = bytes(range(9))


class Refusal(Exception):
    """A whole export request is refused, with the HTTP status that says why."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status

    @property
    def retryable(self) -> bool:
        """Whether the same request may be taken later."""
        return self.status in (429, 503)


def too_large(limit: int) -> Refusal:
    """The refusal of a request of more than `limit` bytes."""
    return Refusal(413, f"the request is larger than max_request_bytes ({limit:,})")


def inflated(body: bytes, limit: int) -> bytes:
    """Decompresses gzip, of one member or several, or deflate. Raises Refusal at the limit."""
    room, parts, members = limit, [], 1
    inflater = zlib.decompressobj(zlib.MAX_WBITS | 32)
    try:
        for start in range(0, len(body), _PIECE):
            rest = body[start : start + _PIECE]
            while rest:
                if inflater.eof:
                    inflater, members = zlib.decompressobj(zlib.MAX_WBITS | 32), members + 1
                if members > _MOST_MEMBERS:
                    raise Refusal(413, f"the body has more than {_MOST_MEMBERS:,} gzip members")
                parts.append(inflater.decompress(rest, room + 1))
                if (room := room - len(parts[-1])) < 0:
                    raise too_large(limit)
                rest = inflater.unused_data
    except zlib.error as error:
        raise Refusal(400, f"the body cannot be decompressed: {error}") from None
    if body and not inflater.eof:
        raise Refusal(400, "the compressed body is cut off")
    return b"".join(parts)


def spans(body: bytes, is_json: bool) -> Iterator[Span | BadSpan]:
    """The spans of a request. Raises Refusal or BadSpan if it cannot be read as a whole."""
    # An empty object takes two bytes to send and a hundred to hold, so they are estimated first.
    marks = b"{[" if is_json else _SMALL_LENGTHS
    if len(body) > _MOST_OBJECTS and len(body) - len(body.translate(None, marks)) > _MOST_OBJECTS:
        raise Refusal(413, f"the request has more than {_MOST_OBJECTS:,} objects; send fewer spans")
    if not is_json:
        return from_protobuf.spans(body)
    try:
        return from_json.spans(json.loads(body or b"{}"))
    except (ValueError, RecursionError) as error:
        raise BadSpan(f"it is not JSON: {error}") from None
