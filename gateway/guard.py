"""Who may send to the gateway. Pure."""

import hmac
from urllib.parse import urlsplit

from runreel.addresses import is_loopback

TOKEN_HEADER = "x-runreel-token"


def is_local_caller(host: str | None, origin: str | None) -> bool:
    """Whether the Host and any Origin header name this machine.

    A web page can reach loopback too, by its own name once that resolves there.
    """
    try:
        names = [urlsplit(url).hostname for url in (f"//{host or 'localhost'}", origin) if url]
    except ValueError:
        return False
    return all(map(is_loopback, names))


def has_token(token: str, own_header: str | None, authorization: str | None) -> bool:
    """Whether `x-runreel-token`, or else a bearer, is the token. Compares in constant time."""
    scheme, _, bearer = (authorization or "").partition(" ")
    given = own_header or (bearer.strip() if scheme.lower() == "bearer" else "")
    return hmac.compare_digest(*(text.encode(errors="surrogateescape") for text in (given, token)))
