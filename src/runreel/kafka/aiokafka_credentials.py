"""Turns librdkafka's TLS, SASL and compression properties into options for Faust's client."""

import asyncio
import logging
import ssl
import tempfile
import threading
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from aiokafka.abc import AbstractTokenProvider
from faust.auth import OAuthCredentials, SASLCredentials, SSLCredentials

from runreel.errors import RunreelError, first_line
from runreel.kafka import msk_iam, oidc, security
from runreel.settings import KafkaSettings

_MECHANISMS = ("PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER", msk_iam.MECHANISM)
_CODECS = {"none": None, **{name: name for name in ("gzip", "snappy", "lz4", "zstd")}}
_TRANSLATED = {
    "security.protocol",
    *security.MECHANISM_NAMES,
    "sasl.username",
    "sasl.password",
    "ssl.ca.location",
    "ssl.ca.pem",
    "ssl.certificate.location",
    "ssl.certificate.pem",
    "ssl.key.location",
    "ssl.key.pem",
    "ssl.key.password",
    "ssl.cipher.suites",
    "ssl.endpoint.identification.algorithm",
    "enable.ssl.certificate.verification",
}
_TRUTHS = {"true": True, "t": True, "1": True, "false": False, "f": False, "0": False}
_NAME_CHECKS = {"https": True, "none": False}
_RENEWED_AFTER = 0.8  # of a token's life, as in librdkafka

log = logging.getLogger("runreel")


def faust_options(settings: KafkaSettings) -> dict[str, Any]:
    """Options for `faust.App`. Raises RunreelError for a property that Faust cannot honour."""
    given = settings.kafka_properties
    layers = security.layers(given)
    known = _TRANSLATED | (msk_iam.PROPERTIES if msk_iam.is_chosen(given) else set())
    if security.mechanisms(given) == {"OAUTHBEARER"}:
        known |= oidc.PROPERTIES
    if unknown := sorted(set(filter(security.is_security, given)) - known):
        raise RunreelError(
            f"the stream job's Kafka client cannot honour {', '.join(unknown)}; "
            "docs/deploying.md lists the security properties that it can"
        )
    context = _context(given) if "ssl" in layers else None
    options: dict[str, Any] = _compression(given)
    if "sasl" in layers:
        options["broker_credentials"] = _login(settings, context)
    elif context:
        options["broker_credentials"] = SSLCredentials(context)
    return options


def _compression(given: Mapping[str, str]) -> dict[str, str | None]:
    """Of the property's two names the last wins, as in librdkafka."""
    options = {}
    for name in (name for name in given if name in ("compression.type", "compression.codec")):
        if (codec := given[name].lower()) not in _CODECS:
            raise RunreelError(f"{name} must be one of {', '.join(_CODECS)}, not {given[name]!r}")
        options["producer_compression_type"] = _CODECS[codec]
    return options


class _Tokens(AbstractTokenProvider):  # type: ignore[misc]
    """Gives each new connection a token, and fetches another when it is near its end.

    aiokafka cannot log in again on an open connection. When the broker ends one, it opens another.
    """

    def __init__(self, fetch: Callable[[], tuple[str, float]], extensions: dict[str, str]) -> None:
        self._fetch, self._extensions = fetch, extensions
        self._token, self._renew_at, self._expires_at = "", 0.0, 0.0
        self._lock = threading.Lock()  # Faust's consumer has an event loop of its own

    async def token(self) -> str:
        return await asyncio.to_thread(self._current)

    def extensions(self) -> dict[str, str]:
        return self._extensions

    def _current(self) -> str:
        with self._lock:
            if (now := time.time()) >= self._renew_at:
                try:
                    self._token, self._expires_at = self._fetch()
                    self._renew_at = now + _RENEWED_AFTER * (self._expires_at - now)
                except RunreelError as error:
                    log.warning("runreel: cannot renew the token for Kafka: %s", error)
                    if time.time() >= self._expires_at:
                        raise ConnectionError(str(error)) from None  # aiokafka tries again
            return self._token


def _login(
    settings: KafkaSettings, context: ssl.SSLContext | None
) -> SASLCredentials | OAuthCredentials:
    given = settings.kafka_properties
    named = security.mechanisms(given)
    if len(named) != 1 or not named <= set(_MECHANISMS):
        raise RunreelError(
            f"the stream job needs sasl.mechanism to be one of {', '.join(_MECHANISMS)}; "
            f"it is {' and '.join(sorted(named)) or 'not set'}"
        )
    if named == {msk_iam.MECHANISM}:
        tokens = _Tokens(msk_iam.token_source(settings), {})
        return OAuthCredentials(oauth_cb=tokens, ssl_context=context)
    if named == {"OAUTHBEARER"}:
        tokens = _Tokens(oidc.token_source(given, _https_context(given)), oidc.extensions(given))
        return OAuthCredentials(oauth_cb=tokens, ssl_context=context)
    if missing := [name for name in ("sasl.username", "sasl.password") if not given.get(name)]:
        raise RunreelError(f"SASL needs {' and '.join(missing)}")
    return SASLCredentials(
        username=given["sasl.username"],
        password=given["sasl.password"],
        mechanism=named.pop(),
        ssl_context=context,
    )


def _context(given: Mapping[str, str]) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # checks the certificate and the host name
    verify = _choice(given, "enable.ssl.certificate.verification", _TRUTHS)
    by_name = _choice(given, "ssl.endpoint.identification.algorithm", _NAME_CHECKS)
    context.check_hostname = verify and by_name
    if not verify:
        context.verify_mode = ssl.CERT_NONE
    for prefix, apply in (
        ("ssl.ca.", _trust),
        (("ssl.certificate.", "ssl.key."), _identify),
        ("ssl.cipher.", _restrict),
    ):
        try:
            apply(context, given)
        except (OSError, ValueError, TypeError) as error:
            names = ", ".join(sorted(name for name in given if name.startswith(prefix)))
            raise RunreelError(f"cannot use {names}: {first_line(error)}") from None
    return context


def _https_context(given: Mapping[str, str]) -> ssl.SSLContext:
    """For the token endpoint, whose authorities librdkafka names apart from the broker's."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    try:
        _trust(context, given, "https")
    except (OSError, ValueError, TypeError) as error:
        raise RunreelError(f"cannot use https.ca.location or .pem: {first_line(error)}") from None
    return context


def _choice(given: Mapping[str, str], name: str, meanings: Mapping[str, bool]) -> bool:
    if name not in given:
        return True
    if given[name].lower() not in meanings:
        raise RunreelError(f"{name} must be one of {', '.join(meanings)}, not {given[name]!r}")
    return meanings[given[name].lower()]


def _trust(context: ssl.SSLContext, given: Mapping[str, str], prefix: str = "ssl") -> None:
    """As in librdkafka, authorities that are named take the place of the system's."""
    location, pem = given.get(f"{prefix}.ca.location", "probe"), given.get(f"{prefix}.ca.pem")
    if pem is not None:
        context.load_verify_locations(cadata=pem)
    if location == "probe":
        if pem is None:
            context.load_default_certs()
    elif Path(location).is_dir():
        context.load_verify_locations(capath=location)
    else:
        context.load_verify_locations(cafile=location)


def _identify(context: ssl.SSLContext, given: Mapping[str, str]) -> None:
    if not any(name.startswith(("ssl.certificate.", "ssl.key.")) for name in given):
        return
    # Python reads a certificate and its key only from files. The folder is this user's alone.
    with tempfile.TemporaryDirectory() as folder:
        paths = []
        for part in ("ssl.certificate", "ssl.key"):
            if (f"{part}.pem" in given) == (f"{part}.location" in given):
                raise ValueError(f"mutual TLS needs either {part}.location or {part}.pem")
            paths.append(Path(given.get(f"{part}.location", Path(folder, part))))
            if f"{part}.pem" in given:
                paths[-1].write_text(given[f"{part}.pem"])
        # With no password at all, OpenSSL would wait for one at the terminal.
        context.load_cert_chain(paths[0], paths[1], given.get("ssl.key.password", ""))


def _restrict(context: ssl.SSLContext, given: Mapping[str, str]) -> None:
    if "ssl.cipher.suites" in given:
        context.set_ciphers(given["ssl.cipher.suites"])
