"""Writes the characters that could hide or reorder recorded text as escapes. Pure."""

import re

# viewer/static/parts/dom.js shows the same ones, in the same way.
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069]")


def safe(text: str) -> str:
    """The text with control characters written as escapes. Line breaks and tabs stay."""
    return _CONTROL.sub(lambda found: found[0].encode("unicode_escape").decode(), text)
