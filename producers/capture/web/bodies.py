"""A request's body: copied while the view reads it, and played back as far as it was read."""

import io
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NoReturn
from urllib.parse import urlencode

from runreel.producers.redaction import credential_fields, credentials
from runreel.producers.sdk import agent_calls, process
from runreel.producers.sdk.recording import encode
from runreel.producers.sdk.scope import Scope
from runreel.schemas.events import REDACTED

STEP = "request body"
FORM = "application/x-www-form-urlencoded"
_PART = r'(?is)(; name="([^"\r\n]*)"\r\n(?:[^\r\n]+\r\n)*\r\n)(.+?)(?=\r\n--|\Z)'


class Body:
    """Collects a body as it is read, up to `max_payload_bytes`."""

    def __init__(self, scope: Scope, content_type: str, length: str) -> None:
        self._step = agent_calls.begin_opening_step(scope, STEP)
        self._content_type = content_type
        self._length = int(length) if length.isdecimal() else None
        self._pieces: list[bytes] = []
        self._size = 0
        self.is_whole = self._length == 0
        self.more: dict[str, Any] = {}
        """What else is to be stored with it."""

    def add(self, piece: bytes) -> None:
        """Keep the next piece."""
        self._size += len(piece)
        self.is_whole = self.is_whole or self._size == self._length
        if self._size <= process.settings().max_payload_bytes:
            self._pieces.append(bytes(piece))

    def finish(self, cached: bytes | None, form: Iterable[tuple[str, str]] | None = None) -> None:
        """Send the step, with the framework's own copy of the body if it has one.

        `form` stands for a body that was parsed before the view began, and is gone.
        """
        if cached is None and form is not None and not self._size:
            cached, self._content_type = urlencode(list(form)).encode(), FORM
            self.more["content_type"] = FORM
        data = b"".join(self._pieces) if cached is None else cached
        if max(self._size, len(data)) > (most := process.settings().max_payload_bytes):
            self._step.inexact, data = f"it is larger than max_payload_bytes ({most:,})", b""
        content = {
            "body": as_data(self._masked(data)),
            "whole": self.is_whole or cached is not None,
        }
        encoded = encode(content | self.more, process.settings())
        self._step.inexact = self._step.inexact or encoded.inexact
        self._step.finish(encoded.data)

    def _masked(self, data: bytes) -> bytes:
        """Mask a form's secret fields, which redaction does not know inside a text."""
        if self._content_type.startswith(FORM):
            return credentials.redact_url("?" + data.decode("latin-1"))[1:].encode("latin-1")
        if self._content_type.startswith("multipart/"):
            return re.sub(_PART, _masked_part, data.decode("latin-1")).encode("latin-1")
        return data


def _masked_part(part: re.Match[str]) -> str:
    is_secret = credential_fields.is_secret(part[2].lower())
    return part[1] + REDACTED if is_secret else part[0]


def as_data(content: Any) -> Any:
    """Give bytes as text if they are UTF-8, so that people and redaction can read them."""
    if not isinstance(content, bytes | bytearray | memoryview):
        return content
    try:
        return bytes(content).decode()
    except UnicodeDecodeError:
        return bytes(content)


class TappedInput:
    """A WSGI input stream that copies what is read from it."""

    def __init__(self, inner: Any, body: Body) -> None:
        self._inner, self._body = inner, body

    def read(self, *size: Any) -> bytes:
        """Read as the inner stream does."""
        data: bytes = self._inner.read(*size)
        self._body.add(data)
        self._body.is_whole |= size in ((), (-1,), (None,)) or not (data or size == (0,))
        return data

    def readline(self, *size: Any) -> bytes:
        """Read a line as the inner stream does."""
        line: bytes = self._inner.readline(*size)
        self._body.add(line)
        self._body.is_whole |= not (line or size == (0,))
        return line

    def readlines(self, *_: Any) -> list[bytes]:
        """Read all the remaining lines."""
        return list(self)

    def __iter__(self) -> Iterator[bytes]:
        return iter(self.readline, b"")

    def __getattr__(self, name: str) -> Any:
        if name in ("read1", "readinto", "readinto1"):  # readers then fall back on `read`
            raise AttributeError(name)
        return getattr(self._inner, name)


class PartialInput(io.RawIOBase):
    """A WSGI input stream that gives the start of a body, and then calls `at_end`."""

    def __init__(self, data: bytes, at_end: Callable[[], NoReturn]) -> None:
        self._data, self._at_end = io.BytesIO(data), at_end

    def readinto(self, buffer: Any) -> int:
        """Fill a buffer from what was recorded."""
        return self._data.readinto(buffer) or self._at_end()
