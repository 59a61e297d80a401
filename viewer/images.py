"""Finds the raster images in recorded bytes. An address is never followed, and SVG is text."""

import base64
import binascii
import re
from collections.abc import Iterator
from contextlib import suppress

import xxhash

_MAGIC = re.compile(
    rb"(?P<png>\x89PNG\r\n\x1a\n)|(?P<jpeg>\xff\xd8\xff)|(?P<gif>GIF8[79]a)|(?P<webp>RIFF....WEBP)",
    re.DOTALL,
)
# How those begin in base64: plain, with JSON's optional escape of "/", and URL-safe.
_OPENINGS = ("iVBORw0KGgo", "/9j/", "\\/9j\\/", "_9j_", "R0lGOD", "UklGR")
_OPENING_BYTES = [opening.encode() for opening in _OPENINGS]
_REST = r"(?:[A-Za-z0-9+/_-]++|\\/)++={0,2}"
_BASE64 = re.compile(_REST.encode())
_IN_TEXT = re.compile(
    rf"(?:data:image/\w+;base64,|(?<![\w+/-]))(?:{'|'.join(map(re.escape, _OPENINGS))}){_REST}"
)
_SHORTEST = 40


def find(body: bytes | None) -> dict[str, str]:
    """Each image as a data address of our own making, by a hash of its content."""
    found: dict[str, str] = {}
    if not (body and (_MAGIC.match(body) or any(map(body.__contains__, _OPENING_BYTES)))):
        return found
    for data in _candidates(body):
        if magic := _MAGIC.match(data):
            address = f"data:image/{magic.lastgroup};base64,{base64.b64encode(data).decode()}"
            found[xxhash.xxh3_64_hexdigest(data)] = address
    return found


def named(text: str) -> str:
    """The text with a word in place of each image's base64."""
    if len(text) < _SHORTEST or not any(map(text.__contains__, _OPENINGS)):
        return text
    return _IN_TEXT.sub(lambda match: "[image]" if len(match[0]) >= _SHORTEST else match[0], text)


def _candidates(body: bytes) -> Iterator[bytes]:
    yield body
    for opening in _OPENING_BYTES if len(body) >= _SHORTEST else ():
        at = body.find(opening)
        while at >= 0:
            match = _BASE64.match(body, at)
            assert match
            if body[at - 1 : at] in (b"", b'"', b",", b"'") and len(match[0]) >= _SHORTEST:
                with suppress(binascii.Error):
                    yield base64.b64decode(match[0].replace(b"\\", b"") + b"==", altchars=b"-_")
            at = body.find(opening, match.end())
