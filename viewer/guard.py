"""Decides whether a request may be answered. Pure."""

import base64
import hmac
from collections.abc import Mapping
from typing import NamedTuple
from urllib.parse import urlsplit

from runreel.addresses import is_loopback


class Refusal(NamedTuple):
    """The HTTP status and the words with which a request is turned away."""

    status: int
    reason: str


def refusal(headers: Mapping[str, str], is_data: bool, token: str | None) -> Refusal | None:
    """Why the request is refused, or None. `headers` must ignore case.

    Another site may link to a page, but not ask for data or write.
    """
    host = headers.get("Host", "")
    if token:
        if not hmac.compare_digest(_offered(headers.get("Authorization", "")), token.encode()):
            return Refusal(401, "give the `token` setting as the password, with any user name")
    elif not is_loopback(_name(host)):
        # Or a stranger's name that points at this machine would make his pages ours.
        return Refusal(403, "without the `token` setting, the address must be localhost")
    origin = headers.get("Origin")
    if origin is not None and origin not in (f"http://{host}", f"https://{host}"):
        return Refusal(403, "a request from another site is refused")
    if is_data and headers.get("Sec-Fetch-Site", "none") not in ("none", "same-origin"):
        return Refusal(403, "a request from another site is refused")
    return None


def _name(host: str) -> str | None:
    try:
        return None if "@" in host else urlsplit(f"//{host}").hostname
    except ValueError:
        return None


def _offered(authorization: str) -> bytes:
    scheme, _, value = authorization.partition(" ")
    try:
        if scheme.lower() == "basic":
            return base64.b64decode(value).partition(b":")[2]
        return value.encode() if scheme.lower() == "bearer" else b""
    except ValueError:
        return b""
