"""Connects to an Iceberg catalog that other machines may be opening at the same moment."""

import re
from collections.abc import Mapping
from typing import Any

from pyiceberg.catalog import BOTOCORE_SESSION, Catalog, load_catalog
from sqlalchemy.exc import IntegrityError, ProgrammingError

from runreel import aws_sessions
from runreel.errors import RunreelError, first_line, needs_extra
from runreel.kafka.mask_secrets import without_secrets
from runreel.sinks.s3 import properties as aws

_NAME = "runreel"
_ATTEMPTS = 4  # a rival can be first to each of the catalog's two tables
# libpq would wait for ever for a server that is gone.
_POSTGRES_TIMEOUTS = {
    "connect_timeout": 10,
    "keepalives_idle": 10,
    "keepalives_interval": 5,
    "keepalives_count": 4,
    "tcp_user_timeout": 30_000,
}


def is_rest(properties: Mapping[str, str]) -> bool:
    """Whether these are the properties of a REST catalog, by their `type` or their `uri`."""
    inferred = "rest" if properties.get("uri", "").startswith("http") else ""
    return (properties.get("type") or inferred).lower() == "rest"


def connect(given: Mapping[str, Any]) -> Catalog:
    """Open the catalog with these PyIceberg properties. Raises RunreelError for wrong ones."""
    properties = given
    if given.get("uri", "").startswith("postgres"):
        properties = _for_postgres(given)
    elif given.get("type", "").lower() == "glue":
        properties = _for_glue(given)
    elif aws.truth(given, "rest.sigv4-enabled"):
        properties = _signed(given, "rest")
    for attempt in range(1, _ATTEMPTS + 1):
        try:
            if is_rest(given):
                from runreel.sinks.iceberg.catalogs import rest  # it imports requests

                return rest.connect(_NAME, properties)
            return load_catalog(_NAME, **properties)
        except (IntegrityError, ProgrammingError):
            # Whoever finds a SQL catalog empty makes its tables, and all but one of them fail.
            if attempt == _ATTEMPTS:
                raise
        except ValueError as error:
            said = without_secrets(first_line(error), {k: str(v) for k, v in given.items()})
            raise RunreelError(f"the catalog settings are wrong: {said}") from None
    raise AssertionError


def _signed(given: Mapping[str, str], service: str) -> dict[str, Any]:
    """The properties with a session of ours, in place of those from which PyIceberg makes its own.

    Its own would know no role, no AWS_REGION and no timeout.
    """
    session = aws_sessions.new_session(aws.identity(given, service))
    aws_sessions.credentials_of(session, "the catalog")
    if not session.get_config_variable("region"):
        if not (region := given.get("rest.signing-region") or given.get(aws.REGION)):
            raise RunreelError("the catalog needs a region; set AWS_REGION or client.region")
        session.set_config_variable("region", region)
    used = {f"{prefix}.{name}" for prefix in ("client", service) for name in aws.IDENTITY}
    return {name: given[name] for name in given.keys() - used} | {BOTOCORE_SESSION: session}


def _for_glue(given: Mapping[str, str]) -> dict[str, Any]:
    name = "glue.max-retries"  # PyIceberg hands it to botocore as it is, which wants a number
    retries = aws.count(given, name) if name in given else aws_sessions.RETRIES
    return _signed(given, "glue") | {name: retries}


def _for_postgres(given: Mapping[str, str]) -> dict[str, str]:
    if re.search(r"://[^:/]*:.*@.*@", given["uri"]):  # part of it would be looked up as a host
        raise RunreelError("the catalog's uri has an @ in its password; write it as %40")
    # SQLAlchemy's own choice of driver is not the one that the extra installs.
    uri = re.sub(r"^postgres(ql)?://", "postgresql+psycopg2://", given["uri"])
    if uri.startswith("postgresql+psycopg2://"):
        with needs_extra("a Postgres catalog"):
            import psycopg2  # noqa: F401
        for name, value in _POSTGRES_TIMEOUTS.items():
            if f"{name}=" not in uri:
                uri += ("&" if "?" in uri.rpartition("@")[2] else "?") + f"{name}={value}"
    return {"pool_pre_ping": "true", **given, "uri": uri}
