"""Writes recorded text so that it cannot pass for the server's own words. Pure."""

import json
import re
from collections.abc import Iterator

_WORD = re.compile(r"\w[\w.:/@+-]{0,79}", re.ASCII)


def quoted(text: str, limit: int, tail: int = 0) -> str:
    """One line in quotes: the text's first `limit` and last `tail` characters, and what is cut."""
    left_out = len(text) - limit - tail
    if left_out <= 0:
        return json.dumps(text, ensure_ascii=False)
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


def call(tool: str, **arguments: str | int | None) -> str:
    """A call of one of the tools, as the model should make it. None leaves an argument out."""
    given = {name: value for name, value in arguments.items() if value is not None}
    return f"{tool}({', '.join(f'{k}={json.dumps(v)}' for k, v in given.items())})"


def joined(*parts: object) -> str:
    """Those of the parts that say anything, on one line."""
    return " · ".join(str(part) for part in parts if part)
