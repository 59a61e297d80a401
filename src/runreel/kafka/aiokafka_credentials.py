"""Turns librdkafka's TLS and SASL properties into credentials for Faust's own Kafka client."""

import ssl
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from faust.auth import SASLCredentials, SSLCredentials

from runreel.errors import RunreelError, first_line
from runreel.kafka import security
from runreel.settings import KafkaSettings

_MECHANISMS = ("PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512")
_TRANSLATED = {
    "security.protocol",
    "sasl.mechanism",
    "sasl.mechanisms",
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


def faust_options(settings: KafkaSettings) -> dict[str, Any]:
    """Options for `faust.App`. Raises RunreelError for a property that Faust cannot honour."""
    given = settings.kafka_properties
    layers = security.layers(given)
    if unknown := sorted(set(filter(security.is_security, given)) - _TRANSLATED):
        raise RunreelError(
            f"the stream job's Kafka client cannot honour {', '.join(unknown)}; "
            "docs/deploying.md lists the security properties that it can"
        )
    context = _context(given) if "ssl" in layers else None
    if "sasl" in layers:
        return {"broker_credentials": _login(given, context)}
    return {"broker_credentials": SSLCredentials(context)} if context else {}


def _login(given: Mapping[str, str], context: ssl.SSLContext | None) -> SASLCredentials:
    named = {given[name] for name in ("sasl.mechanism", "sasl.mechanisms") if name in given}
    if len(named) != 1 or not named <= set(_MECHANISMS):
        raise RunreelError(
            f"the stream job needs sasl.mechanism to be one of {', '.join(_MECHANISMS)}; "
            f"it is {' and '.join(sorted(named)) or 'not set'}"
        )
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


def _choice(given: Mapping[str, str], name: str, meanings: Mapping[str, bool]) -> bool:
    if name not in given:
        return True
    if given[name].lower() not in meanings:
        raise RunreelError(f"{name} must be one of {', '.join(meanings)}, not {given[name]!r}")
    return meanings[given[name].lower()]


def _trust(context: ssl.SSLContext, given: Mapping[str, str]) -> None:
    """As in librdkafka, authorities that are named take the place of the system's."""
    location, pem = given.get("ssl.ca.location", "probe"), given.get("ssl.ca.pem")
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
