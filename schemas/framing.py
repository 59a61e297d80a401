"""Splits a streamed body into its JSON events, and puts changed ones back in their frames."""

import re
import struct
import zlib
from collections.abc import Iterator
from typing import NamedTuple

from runreel.schemas.events import Http

_SSE_EVENT = re.compile(rb".*?(?:\r\n\r\n|\n\n|\r\r|\Z)", re.DOTALL)
_PRELUDE = struct.Struct(">III")  # AWS: total size, size of the headers, CRC of those two


class Frame(NamedTuple):
    """One event of a stream: its bytes as they came, and the JSON in them."""

    raw: bytes
    payload: bytes
    header: bytes = b""
    binary: bool = False

    def holding(self, payload: bytes) -> bytes:
        """The bytes of this frame with another payload."""
        if not self.binary:
            return self.header + b"data: " + payload + b"\n\n"
        sizes = struct.pack(
            ">II", _PRELUDE.size + len(self.header) + len(payload) + 4, len(self.header)
        )
        message = sizes + zlib.crc32(sizes).to_bytes(4, "big") + self.header + payload
        return message + zlib.crc32(message).to_bytes(4, "big")


def frames(body: bytes, http: Http | None) -> list[Frame] | None:
    """None unless the body is server-sent events or AWS's binary event stream."""
    content_type = (http and http.header("content-type")) or ""
    if "amazon.eventstream" in content_type:
        return list(_aws(body))
    if "event-stream" in content_type or body.startswith((b"data:", b"event:")):
        return list(_server_sent(body))
    return None


def _server_sent(body: bytes) -> Iterator[Frame]:
    for raw in filter(None, _SSE_EVENT.findall(body)):
        lines = raw.splitlines()
        data = [line[5:].removeprefix(b" ") for line in lines if line.startswith(b"data:")]
        others = [line + b"\n" for line in lines if line and not line.startswith(b"data:")]
        yield Frame(raw, b"\n".join(data), b"".join(others))


def _aws(body: bytes) -> Iterator[Frame]:
    start = 0
    while start + _PRELUDE.size <= len(body):
        size, header_size, _ = _PRELUDE.unpack_from(body, start)
        if not _PRELUDE.size + header_size + 4 <= size <= len(body) - start:
            break
        raw, payload_at = body[start : start + size], _PRELUDE.size + header_size
        yield Frame(raw, raw[payload_at:-4], raw[_PRELUDE.size : payload_at], binary=True)
        start += size
    if start < len(body):
        yield Frame(body[start:], b"", binary=True)
