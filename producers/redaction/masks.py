"""What is stored in place of a credential, in a form that its reader can still parse. Pure."""

import base64
import re

from runreel.schemas.events import REDACTED


def _encoded(text: str) -> str:
    return base64.b64encode(text.encode()).decode()


BASE64 = _encoded(REDACTED)
LOGIN = _encoded(f"{REDACTED}:{REDACTED}")
"""A container registry's token is a user and a password, which the caller splits."""
JWT = ".".join([_encoded('{"alg":"none"} '), _encoded('{"exp":4102444800}'), REDACTED])
"""Clients read a token's expiry without checking its signature. This one lasts until 2100."""
_SHAPED = (JWT, LOGIN, BASE64)


def for_text(value: str) -> str:
    """Choose the mask for a credential in free text: a JWT for a JWT, or else the marker."""
    is_jwt = value.startswith("eyJ") and re.fullmatch(r"[\w=-]+\.[\w=-]+\.[\w=-]*", value)
    return JWT if is_jwt else REDACTED


def for_field(value: str, binary: bool = False) -> str:
    """Choose the mask for a field's value, keeping the form of a login, base64 or a JWT.

    `binary` says that the field is known to hold base64, even if nothing in it shows that.
    """
    content = decoded(value)
    if content and re.fullmatch(rb"[\w.@-]+:[!-~]{8,}", content):
        return LOGIN
    return BASE64 if content and (binary or value.endswith("=")) else for_text(value)


def decoded(value: str | bytes) -> bytes:
    """Decode base64. Anything else gives empty bytes."""
    try:
        return base64.b64decode(value, validate=True)
    except ValueError:
        return b""


def as_markers(text: str) -> str:
    """Replace every shaped mask in a text with the plain marker."""
    for shaped in _SHAPED:
        text = text.replace(shaped, REDACTED)
    return text
