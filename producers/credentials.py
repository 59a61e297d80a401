"""Knows credentials by where they stand, and then by their value wherever else they turn up."""

import os
import re
from functools import lru_cache
from urllib.parse import unquote_plus

from runreel.schemas.events import REDACTED

_SECRET_NAME = re.compile(
    r"(^|[-_.])(key|sig|auth|pwd|jwt)$|api[-_]?key|token$|secret|passw|signature|credential"
    r"|authorization|cookie"
)
_NOT_SECRET = re.compile(r"page|next|continuation|sync|idempotency")
_SECRET_VARIABLE = re.compile(r"(API_?KEY|SECRET_(ACCESS_)?KEY|_TOKEN|_SECRET|PASSWORD)$")
_PARAMETER = re.compile(r"""([?&]([\w.%-]{2,40})=)([^&\s"'\\<>#),]+)""")
_USERINFO = re.compile(r"""://[^/?#\s"'@:]*:[^/?#\s"']*@""")
_ISSUERS = re.compile(
    r"169\.254\.(169\.254|170\.2|170\.23)|fd00:ec2::.*|metadata\.google\.internal"
    r"|(oauth2|sts|iamcredentials)\.googleapis\.com|login\.microsoftonline\.com"
    r"|(sts|oidc|portal\.sso)(\.[\w-]+)?\.amazonaws\.com"
)
_FORM = re.compile(r"[\w.%+\[\]-]+=[^&\s]*(&[\w.%+\[\]-]+=[^&\s]*)*")
OAUTH_FIELDS = ("access_token", "refresh_token", "id_token", "client_secret")
_OAUTH = [field.encode() for field in OAUTH_FIELDS]
# Two, since a pattern that starts with one plain character is searched for many times faster.
_NAMES = [re.compile(rf"[{mark}]([\w.%-]{{2,40}})=") for mark in "?&"]
_SHORTEST = 12  # anything shorter is a placeholder, and would match ordinary text
_MOST = 64
_seen: dict[str, None] = {}


@lru_cache(1024)
def is_secret(name: str) -> bool:
    """For the lower-case name of a header or a query parameter."""
    return bool(_SECRET_NAME.search(name)) and not _NOT_SECRET.search(name)


def issues_credentials(host: str) -> bool:
    return bool(_ISSUERS.fullmatch(host))


def remember(value: str) -> None:
    """A header's value, which a server may echo or an exception may quote."""
    *scheme, secret = value.split(" ")
    if secret not in _seen and len(secret) >= _SHORTEST and len(scheme) < 2:
        _seen[secret] = None
        for oldest in list(_seen)[:-_MOST]:
            _seen.pop(oldest, None)


def known() -> tuple[str, ...]:
    return tuple(_seen)


def in_environment() -> list[str]:
    values = (os.environ.get(name, "") for name in os.environ if _is_secret_variable(name))
    return [value for value in values if len(value) >= _SHORTEST and not value.startswith("/")]


@lru_cache(1024)
def _is_secret_variable(name: str) -> bool:
    return bool(_SECRET_VARIABLE.search(name))


def is_form(text: str) -> bool:
    """Whether it is a query string or a form's body."""
    return bool(_FORM.fullmatch(text))


def out_of_url(url: str) -> str:
    """Without the user and password at all, since clients differ in whether they keep them."""
    if "@" in url:
        url = re.sub(r"(?<=://)[^/?#]*@", "", url, count=1)
    return re.sub(r"([?&]([^=&#]+)=)([^&#]+)", _hide, url) if "?" in url else url


def out_of_text(text: str) -> str:
    """With the credentials of any URL in it hidden."""
    if "@" in text and "://" in text:
        text = _USERINFO.sub(f"://{REDACTED}@", text)
    return _PARAMETER.sub(_hide, text) if "=" in text else text


def may_be_in(data: bytes) -> bool:
    """False only if there is no OAuth field, and `out_of_text` would change nothing.

    Whatever makes it true holds no double quote, and makes it true wherever it stands.
    """
    if b"client_secret" in data or (b"_token" in data and any(map(data.__contains__, _OAUTH))):
        return True
    if b"@" in data and b"://" in data and _USERINFO.search(data.decode("latin-1")):
        return True
    if b"=" not in data:
        return False
    text = data.decode("latin-1")
    names = (name for pattern in _NAMES for name in pattern.findall(text))
    return any(is_secret(unquote_plus(name).lower()) for name in names)


def _hide(parameter: re.Match[str]) -> str:
    return (
        parameter[1] + REDACTED if is_secret(unquote_plus(parameter[2]).lower()) else parameter[0]
    )
