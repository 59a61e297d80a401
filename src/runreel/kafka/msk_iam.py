"""Amazon MSK's IAM login, which on the wire is OAUTHBEARER with a signed request as the token."""

import os
import re
import time
from collections.abc import Callable, Mapping
from functools import lru_cache, partial
from typing import Any

from runreel import aws_sessions
from runreel.errors import RunreelError, first_line, needs_extra
from runreel.kafka import security
from runreel.settings import KafkaSettings

MECHANISM = "AWS_MSK_IAM"
_IDENTITY = {
    "sasl.aws.region": "region",
    "sasl.aws.profile": "profile_name",
    "sasl.aws.role.arn": "role_arn",
    "sasl.aws.role.session.name": "role_session_name",
    "sasl.aws.role.external.id": "role_external_id",
}
PROPERTIES = frozenset(_IDENTITY)
_REGION_IN_HOST = re.compile(r"\.kafka(?:-serverless)?\.([a-z0-9-]+)\.amazonaws\.com")
# MSK allows 900, but a token ends with the keys that signed it, which may have only 300 left.
_TOKEN_SECONDS = 300


def is_chosen(properties: Mapping[str, str]) -> bool:
    """Whether the properties ask for this login. Raises RunreelError if they only half do."""
    chosen = security.mechanisms(properties) == {MECHANISM}
    if not chosen and (idle := sorted(PROPERTIES & properties.keys())):
        raise RunreelError(f"{', '.join(idle)} needs sasl.mechanism to be {MECHANISM}")
    return chosen


def token_source(settings: KafkaSettings) -> Callable[[], tuple[str, float]]:
    """A function that gives a new token and its expiry in epoch seconds.

    It may block while keys are fetched, and raises RunreelError if there are none.
    """
    given = settings.kafka_properties
    if "ssl" not in security.layers(given):
        raise RunreelError(f"{MECHANISM} needs security.protocol to be SASL_SSL")
    others = {name for name in given if name.startswith("sasl.")} - PROPERTIES
    if idle := sorted(others - set(security.MECHANISM_NAMES)):
        raise RunreelError(f"{', '.join(idle)} would have no effect with {MECHANISM}")
    chosen = {field: given[name] for name, field in _IDENTITY.items() if given.get(name)}
    if in_host := _REGION_IN_HOST.search(settings.kafka or ""):
        chosen.setdefault("region", in_host[1])
    return partial(_new_token, signer(), aws_sessions.Identity(**chosen))


def signer() -> Any:
    """AWS's signing library, imported now. Raises RunreelError if it is not installed."""
    with needs_extra(f"sasl.mechanism {MECHANISM}"):
        from aws_msk_iam_sasl_signer import MSKAuthTokenProvider

    return MSKAuthTokenProvider


def _new_token(library: Any, identity: aws_sessions.Identity) -> tuple[str, float]:
    from botocore.exceptions import BotoCoreError, ClientError

    try:
        session = _session(os.getpid(), identity)
        if not (region := session.get_config_variable("region")):
            raise RunreelError(f"{MECHANISM} needs a region; set sasl.aws.region or AWS_REGION")
        keys = aws_sessions.credentials_of(session, "Kafka").get_frozen_credentials()
    except (BotoCoreError, ClientError) as error:
        raise RunreelError(f"cannot get AWS credentials for Kafka: {first_line(error)}") from error
    provider = aws_sessions.provider_of(keys)
    token, _ = library.generate_auth_token_from_credentials_provider(region, provider)
    return token, time.time() + _TOKEN_SECONDS


@lru_cache
def _session(pid: int, identity: aws_sessions.Identity) -> Any:
    """A process's clients share it, so that a role is assumed once and keeps its session name."""
    return aws_sessions.new_session(identity)
