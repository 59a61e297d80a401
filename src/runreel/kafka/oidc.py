"""Gets OAuth tokens for Faust's Kafka client, from the properties with which librdkafka does."""

import base64
import json
import ssl
import time
import urllib.request
from collections.abc import Callable, Mapping
from functools import partial
from http.client import HTTPException
from urllib.parse import urlencode

from runreel.errors import RunreelError, first_line

_METHOD, _URL, _ID, _SECRET, _SCOPE, _EXTENSIONS = _NAMES = tuple(
    f"sasl.oauthbearer.{name}"
    for name in (
        "method",
        "token.endpoint.url",
        "client.id",
        "client.secret",
        "scope",
        "extensions",
    )
)
PROPERTIES = frozenset(_NAMES)
_TIMEOUT_SECONDS = 10


def token_source(given: Mapping[str, str], tls: ssl.SSLContext) -> Callable[[], tuple[str, float]]:
    """A function that asks for a new token, and gives it with its expiry in epoch seconds.

    It uses the client credentials grant, blocks, and raises RunreelError if it gets no token.
    """
    if given.get(_METHOD, "").lower() != "oidc":
        raise RunreelError(f"the stream job needs {_METHOD} to be oidc")
    if missing := [name for name in (_URL, _ID, _SECRET) if not given.get(name)]:
        raise RunreelError(f"OAUTHBEARER needs {' and '.join(missing)}")
    if not given[_URL].lower().startswith(("http://", "https://")):
        raise RunreelError(f"{_URL} must be an http or https URL")
    return partial(_new_token, given, tls)


def extensions(given: Mapping[str, str]) -> dict[str, str]:
    """The pairs that go to the broker with the token, such as Confluent Cloud's logicalCluster."""
    pairs = [pair.strip().partition("=") for pair in given.get(_EXTENSIONS, "").split(",") if pair]
    if not all(name and equals for name, equals, _ in pairs):
        raise RunreelError(f"{_EXTENSIONS} must be like name=value,other=value")
    return {name: value for name, _, value in pairs}


def _new_token(given: Mapping[str, str], tls: ssl.SSLContext) -> tuple[str, float]:
    form = {"grant_type": "client_credentials"}
    if given.get(_SCOPE):
        form["scope"] = given[_SCOPE]
    login = base64.b64encode(f"{given[_ID]}:{given[_SECRET]}".encode()).decode()
    request = urllib.request.Request(given[_URL], urlencode(form).encode())
    request.add_header("Accept", "application/json")
    request.add_unredirected_header("Authorization", f"Basic {login}")
    asked_at = time.time()
    try:
        with urllib.request.urlopen(request, timeout=_TIMEOUT_SECONDS, context=tls) as response:
            answer = json.load(response)
        # Without a lifetime, which is optional, the token serves one connection.
        return str(answer["access_token"]), asked_at + float(answer.get("expires_in") or 0)
    except (OSError, HTTPException) as error:
        raise RunreelError(f"{_URL} gave no token: {first_line(error)}") from None
    except (ValueError, KeyError, TypeError):
        raise RunreelError(f"{_URL} answered with something other than a token") from None
