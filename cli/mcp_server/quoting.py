"""Writes recorded text so that it cannot pass for the server's own words. Pure."""

import json
import re
from collections.abc import Iterator

_WORD = re.compile(r"\w[\w.:/@+-]{0,79}", re.ASCII)
_CARETS = re.compile(r"^ +[~^]+\n", re.MULTILINE)
_LIBRARY_FRAMES = re.compile(
    r'^(?:  File "(?=[^"\n]*/(?:site-packages|dist-packages|lib/python3[.\d]*)/).*\n'
    r"(?:    .*\n)*+(?=  File ))+",
    re.MULTILINE,
)


def quoted(text: str, limit: int, tail: int = 0) -> str:
    """One line in quotes: the text's first `limit` and last `tail` characters, and what is cut."""
    left_out = len(text) - limit - tail
    if left_out <= 0:
        return repr(text)  # which, unlike JSON, seldom has to escape the quotes of recorded JSON
    ending = " " + quoted(text[-tail:], tail) if tail else ""
    return f"{quoted(text[:limit], limit)}…(+{left_out:,}){ending}"


def word(text: str | None, limit: int = 200) -> str:
    """An id or a name: bare if it is one plain word, and otherwise quoted."""
    if text is None:
        return "unknown"
    return text if _WORD.fullmatch(text) else quoted(text, limit)


def block(text: str) -> Iterator[str]:
    """All of a text, with `| ` before each of its lines."""
    return (f"| {line}" for line in text.split("\n"))


def own_frames(traceback: str) -> str:
    """A traceback without its carets, and without libraries' frames other than the innermost."""

    def fold(frames: re.Match[str]) -> str:
        return f"  ({frames[0].count('  File ')} in libraries)\n"

    return _LIBRARY_FRAMES.sub(fold, _CARETS.sub("", traceback))


def call(tool: str, **arguments: str | int | None) -> str:
    """A call of one of the tools, as the model should make it. None leaves an argument out."""
    given = {name: value for name, value in arguments.items() if value is not None}
    return f"{tool}({', '.join(f'{k}={json.dumps(v)}' for k, v in given.items())})"


def joined(*parts: object) -> str:
    """Those of the parts that say anything, on one line."""
    return " · ".join(str(part) for part in parts if part)
