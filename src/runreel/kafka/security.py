"""What the TLS and SASL properties ask for, and what a broker meant by refusing them."""

import re
from collections.abc import Mapping, Sequence

from runreel.errors import RunreelError

MECHANISM_NAMES = ("sasl.mechanism", "sasl.mechanisms")
_LAYERS = {
    "plaintext": set(),
    "ssl": {"ssl"},
    "sasl_plaintext": {"sasl"},
    "sasl_ssl": {"sasl", "ssl"},
}
# librdkafka's words -> the cause. Its error codes lump most of these together with an outage.
_CAUSES = {
    r"Unsupported SASL mechanism": "does not offer this sasl.mechanism",
    r"Request not valid in current SASL state": "takes no SASL here; check security.protocol",
    r"Failed to acquire SASL OAUTHBEARER token": "cannot be asked without a token; check {login}",
    r"SASL authentication error(?!.*Local: )": "refused the login; check {login}",
    r"certificate verify failed": (
        "has a certificate that is not trusted; check ssl.ca.location, and that the certificate "
        "is in date and names this host"
    ),
    r"alert (certificate|bad certificate|unknown ca)": (
        "refused this client's certificate; check ssl.certificate.location and ssl.key.location"
    ),
}
_LOGINS = {
    "OAUTHBEARER": "the sasl.oauthbearer properties and their token endpoint",
    "AWS_MSK_IAM": "the AWS credentials, their region and their kafka-cluster permissions",
}


def mechanisms(properties: Mapping[str, str]) -> set[str]:
    """The SASL mechanisms that are named. There are two if the property's two names disagree."""
    return {properties[name] for name in MECHANISM_NAMES if name in properties}


def is_security(name: str) -> bool:
    """Whether this librdkafka property concerns TLS or SASL."""
    return name == "security.protocol" or _layer_of(name) is not None


def layers(properties: Mapping[str, str]) -> set[str]:
    """Which of `ssl` and `sasl` are on.

    Refuses a property of one that is off: librdkafka would ignore it, and send in the clear.
    """
    protocol = properties.get("security.protocol", "plaintext").lower()
    if protocol not in _LAYERS:
        raise RunreelError(
            f"security.protocol must be one of {', '.join(_LAYERS)}, not {protocol!r}"
        )
    on = _LAYERS[protocol]
    if idle := sorted(name for name in properties if _layer_of(name) not in (None, *on)):
        raise RunreelError(
            f"{', '.join(idle)} would have no effect while security.protocol is {protocol}"
        )
    return on


def refusal(said: str, properties: Mapping[str, str]) -> str | None:
    """The cause, if librdkafka's error is one that waiting will not cure."""
    cause = next((cause for words, cause in _CAUSES.items() if re.search(words, said)), None)
    login = _LOGINS.get(min(mechanisms(properties), default=""), "sasl.username and sasl.password")
    return cause and cause.format(login=login)


def hung_up(said: Sequence[str]) -> bool:
    """Whether something took the connection and then dropped it, as the wrong listener does.

    librdkafka gives a reason when it cannot connect, and often none when it is dropped.
    """
    dropped = r"brokers are down|Disconnected|SSL handshake failed|Invalid response size"
    return bool(said) and all(re.search(dropped, each) for each in said)


def _layer_of(name: str) -> str | None:
    first = name.removeprefix("enable.").partition(".")[0]
    return first if first in ("ssl", "sasl") else None
