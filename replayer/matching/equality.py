"""Whether replayed data equals recorded data, allowing for what redaction hid. Pure."""

import json
import re
from collections.abc import Callable
from typing import Any

from runreel.producers.redaction import credentials, masks
from runreel.schemas.events import REDACTED

_LONGEST_LINE = 300


def fits(recorded: Any, replayed: Any, both_ways: bool = True) -> bool:
    """Whether a replayed JSON value equals a recorded one, apart from what was redacted.

    A redacted stretch fits any short text or any one token, so replay needs no rules or keys.

    With `both_ways`, a marker in what was replayed fits a recorded word too. The agent passes on
    the marker that it was given, also to places where the value was not known for a secret.
    """
    if isinstance(recorded, dict) and isinstance(replayed, dict):
        return recorded.keys() == replayed.keys() and all(
            fits(value, replayed[key], both_ways) for key, value in recorded.items()
        )
    if isinstance(recorded, list) and isinstance(replayed, list):
        return len(recorded) == len(replayed) and all(
            fits(old, new, both_ways) for old, new in zip(recorded, replayed, strict=True)
        )
    if isinstance(recorded, str) and isinstance(replayed, str) and recorded != replayed:
        return _strings_fit(recorded, replayed, both_ways)
    return type(recorded) is type(replayed) and bool(recorded == replayed)


def fits_either(recorded: Any, as_made: Any, redacted: Any) -> bool:
    """Whether a value fits a recorded one, as the code made it or as a recording would keep it."""
    return fits(recorded, as_made) or fits(recorded, redacted, False)


def _strings_fit(recorded: str, replayed: str, both_ways: bool) -> bool:
    if REDACTED not in masks.as_markers(recorded + replayed):
        return False
    # A credential that shows where it ends must not take the text after it into its place.
    old, new = (masks.as_markers(credentials.redact_text(t)) for t in (recorded, replayed))
    return (
        _text_fits(old, new, _may_have_been_hidden)
        or (both_ways and _text_fits(new, old, _is_token))
        or _json_fits(recorded, replayed, both_ways)
    )


def _text_fits(marked: str, other: str, may_fill: Callable[[str], bool]) -> bool:
    first, *literals = marked.split(REDACTED)
    if not other.startswith(first):
        return False
    position = len(first)
    for number, literal in enumerate(literals, 1):
        # Where the code passed the marker on, nothing was hidden from it, and nothing may differ.
        if other.startswith(REDACTED, position):
            end = position + len(REDACTED)
        else:
            last = number == len(literals)
            end = len(other) - len(literal) if last else other.find(literal, position + 1)
            if end <= position or not may_fill(other[position:end]):
                return False
        if not other.startswith(literal, end):
            return False
        position = end + len(literal)
    return position == len(other)


def _may_have_been_hidden(text: str) -> bool:
    return (len(text) <= _LONGEST_LINE and "\n" not in text) or _is_token(text)


def _is_token(text: str) -> bool:
    return bool(re.fullmatch(r"""(Bearer |Basic )?[^\s"]+""", text))


def _json_fits(recorded: str, replayed: str, both_ways: bool) -> bool:
    """Compare two strings as JSON, which redaction writes again with its own spacing."""
    try:
        return recorded.lstrip().startswith(("{", "[")) and fits(
            json.loads(recorded), json.loads(replayed), both_ways
        )
    except ValueError:
        return False
