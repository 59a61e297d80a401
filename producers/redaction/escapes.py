"""Undoes the escapes of JSON, URLs and XML a layer at a time, remembering where each was. Pure."""

import re
from bisect import bisect_right
from collections.abc import Iterator
from functools import cache

_ESCAPE = (
    rb"""\\u[dD][89abAB][0-9a-fA-F]{2}\\u[dD][c-fC-F][0-9a-fA-F]{2}|\\u[0-9a-fA-F]{4}"""
    rb"""|\\["'\\/bfnrt]|%[0-9a-fA-F]{2}"""
    rb"""|&(?:amp|quot|apos|lt|gt|#[0-9]{1,5}|#[xX][0-9a-fA-F]{1,4});"""
)
_NAMED = {
    b"\\b": b"\b",
    b"\\f": b"\f",
    b"\\n": b"\n",
    b"\\r": b"\r",
    b"\\t": b"\t",
    b"&amp;": b"&",
    b"&quot;": b'"',
    b"&apos;": b"'",
    b"&lt;": b"<",
    b"&gt;": b">",
}


@cache
def compiled(pattern: bytes) -> re.Pattern[bytes]:
    """Compile a pattern on first use, since compiling all would slow every agent's start."""
    return re.compile(pattern)


class Layer:
    """A text, or the text of another layer with its escapes undone."""

    def __init__(self, data: bytes, outer: "Layer | None" = None) -> None:
        self.data, self._outer = data, outer
        self._ends: list[int] | None = None
        self._shifts = [0]

    def origin(self, position: int) -> int:
        """Map a position in this layer to the same place in the outermost text."""
        if self._outer is None:
            return position
        if self._ends is None:
            self._ends = []
            for found in compiled(_ESCAPE).finditer(self._outer.data):
                self._shifts.append(self._shifts[-1] + len(found[0]) - len(_plain(found)))
                self._ends.append(found.end() - self._shifts[-1])
        return self._outer.origin(position + self._shifts[bisect_right(self._ends, position)])


def layers(data: bytes, most: int) -> Iterator[Layer]:
    """Yield the text itself, and then with one more layer of escapes undone, up to `most`."""
    layer = Layer(data)
    yield layer
    for _ in range(most):
        plainer, count = compiled(_ESCAPE).subn(_plain, layer.data)
        if not count:
            return
        yield (layer := Layer(plainer, layer))


def may_disguise(data: bytes) -> bool:
    """Whether an escape may stand for printable ASCII other than a quote or a backslash."""
    return bool(
        (ord("\\") in data and compiled(rb"\\(?:/|u00[2-7])").search(data))
        or (ord("%") in data and compiled(rb"%[0-9a-fA-F]{2}").search(data))
        or (ord("&") in data and compiled(rb"&[#a-z]\w{1,5};").search(data))
    )


def _plain(found: re.Match[bytes]) -> bytes:
    escape = found[0]
    if named := _NAMED.get(escape):
        return named
    if len(escape) == 2:
        return escape[1:]
    if escape.startswith(b"%"):
        return bytes([int(escape[1:], 16)])
    if escape.startswith(b"&"):
        number = int(escape[3:-1], 16) if escape[2] in b"xX" else int(escape[2:-1])
        return chr(number).encode(errors="surrogatepass")
    units = bytes.fromhex(escape.replace(b"\\u", b"").decode())
    return units.decode("utf-16-be", "surrogatepass").encode(errors="surrogatepass")
