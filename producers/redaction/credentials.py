"""Knows the services that issue credentials, and the credentials that this process holds."""

import os
import re
from functools import lru_cache

from runreel.producers.redaction import credential_text
from runreel.producers.redaction.credential_fields import is_secret as is_secret
from runreel.producers.redaction.credential_fields import is_secret_parameter
from runreel.schemas.events import REDACTED

_SECRET_VARIABLE = r"(API_?KEY|SECRET_(ACCESS_)?KEY|_TOKEN|_SECRET|PASSWORD)$"
_ANY_SECRET_VARIABLE = (
    r"API_?KEY|SECRET|PASSW|PASSPHRASE|CREDENTIAL|PRIVATE_?KEY|TOKEN$|_PWD$"
    r"|(^|_)(KEYS?|PASS|PAT|AUTH|AUTHORIZATION|JWT|COOKIE|SALT)(_?\d+)?$|(^|_)TOKEN_\d+$"
)
_UNRECORDED = (
    r"169\.254\.(169\.254|170\.2|170\.23)|fd00:ec2::.*|metadata\.google\.internal"
    r"|(oauth2|sts|iamcredentials)\.googleapis\.com|login\.microsoftonline\.com"
    r"|(sts|oidc|portal\.sso)(\.[\w-]+)?\.amazonaws\.com"
)
_ISSUERS = (
    r"([\w-]+\.)?(sts|oidc|portal\.sso|eks-auth|cognito-identity|rolesanywhere|signin)(-fips)?"
    r"(\.[\w-]+)?(\.vpce)?\.(amazonaws\.(com|com\.cn|eu)|api\.aws"
    r"|api\.amazonwebservices\.(com\.cn|eu)|(c2s|csp\.hci)\.ic\.gov|sc2s\.sgov\.gov"
    r"|cloud\.adc-e\.uk)"
    r"|(oauth2|sts|iamcredentials)(-\w+\.p|\.mtls|\.[\w-]+\.rep)\.googleapis\.com"
    r"|login\.(microsoftonline\.us|chinacloudapi\.cn|partner\.microsoftonline\.cn|windows\.net)"
    r"|([\w-]+\.)?login\.microsoft\.com"
)
_FORM = r"[\w.%+\[\]-]++=[^&\s]*+(&[\w.%+\[\]-]++=[^&\s]*+)*+"
_SHORTEST = 12  # anything shorter is a placeholder, and would match ordinary text
_MOST = 64
_seen: dict[str, None] = {}


def is_unrecorded(host: str) -> bool:
    """Whether a host is one of the usual addresses of a cloud's credential service."""
    return bool(re.fullmatch(_UNRECORDED, host))


def issues_credentials(host: str) -> bool:
    """Whether a host is a cloud's credential service, at any of its addresses.

    That includes private, FIPS and dual-stack endpoints, and other partitions.
    """
    return is_unrecorded(host) or bool(re.fullmatch(_ISSUERS, host))


def remember(value: str) -> None:
    """Keep a secret header's value for masking, since a server or an exception may quote it."""
    *scheme, secret = value.split(" ")
    if secret not in _seen and len(secret) >= _SHORTEST and len(scheme) < 2:
        _seen[secret] = None
        for oldest in list(_seen)[:-_MOST]:
            _seen.pop(oldest, None)


def known() -> tuple[str, ...]:
    """List the secrets that recent requests have sent in their headers."""
    return tuple(_seen)


def in_environment() -> list[str]:
    """List the values of the environment variables that are named like secrets."""
    values = (os.environ.get(name, "") for name in os.environ if _is_secret_variable(name))
    return [value for value in values if len(value) >= _SHORTEST and not value.startswith("/")]


@lru_cache(1024)
def _is_secret_variable(name: str) -> bool:
    return bool(re.search(_SECRET_VARIABLE, name))


@lru_cache(1024)
def is_secret_variable(name: str) -> bool:
    """Whether a variable's name says that its value must never be stored."""
    return bool(re.search(_ANY_SECRET_VARIABLE, name.upper()))


def is_form(text: str) -> bool:
    """Whether it is a query string or a form's body."""
    return bool(re.fullmatch(_FORM, text))


def redact_url(url: str) -> str:
    """Mask a URL's secret parameters, and remove its user and password.

    Those two are not masked, since clients differ in whether they keep them.
    """
    if "@" in url:
        url = re.sub(r"(?<=://)[^/?#]*@", "", url, count=1)
    return re.sub(r"([?&]([^=&#?]+)=)([^&#]+)", _hide, url) if "?" in url else url


def redact_text(text: str) -> str:
    """Mask the credentials in a text that their shapes or their names give away."""
    suspect = credential_text.may_be_in(text.encode(errors="surrogatepass"))
    return credential_text.mask_credentials(text) if suspect else text


def _hide(parameter: re.Match[str]) -> str:
    return parameter[1] + REDACTED if is_secret_parameter(parameter[2]) else parameter[0]
