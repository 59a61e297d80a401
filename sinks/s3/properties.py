"""Checks the AWS properties of `[catalog]`, and gives each one name.

The names are PyIceberg's, or Iceberg's own where PyIceberg has none. A property that boto3, PyArrow
and DuckDB could not all honour is refused, because ignoring it would send data elsewhere, or store
it less protected, than the user asked.
"""

import math
import re
from collections.abc import Mapping
from dataclasses import fields
from urllib.parse import urlsplit

from runreel.aws_sessions import CONNECT_SECONDS, RETRIES, SILENT_SECONDS, Identity
from runreel.errors import RunreelError

KEY_ID, SECRET, TOKEN = KEYS = ("s3.access-key-id", "s3.secret-access-key", "s3.session-token")
REGION, ENDPOINT, VIRTUAL = "s3.region", "s3.endpoint", "s3.force-virtual-addressing"
PROXY, CA_BUNDLE = "s3.proxy-uri", "s3.ca-bundle"
CONNECT_TIMEOUT, REQUEST_TIMEOUT = "s3.connect-timeout", "s3.request-timeout"
NUM_RETRIES, RETRY_STRATEGY = "s3.retry.num-retries", "s3.retry-strategy-impl"
ENCRYPTION, KMS_KEY = "s3.server-side-encryption", "s3.sse-kms-key-id"

DEFAULTS = {
    CONNECT_TIMEOUT: str(CONNECT_SECONDS),
    REQUEST_TIMEOUT: str(SILENT_SECONDS),
    NUM_RETRIES: str(RETRIES),
}
IDENTITY = tuple(each.name.replace("_", "-") for each in fields(Identity))
"""What may follow `client.`, or a service's own prefix, which wins."""

_OF_CLIENTS = {*DEFAULTS, ENDPOINT, VIRTUAL, PROXY, CA_BUNDLE, RETRY_STRATEGY, ENCRYPTION, KMS_KEY}
_PATH_STYLE = "s3.path-style-access"
_OFF_ONLY = ("s3.anonymous", "s3.resolve-region")
_KNOWN = {
    *(prefix + name for prefix in ("s3.", "client.") for name in IDENTITY),
    *(*_OF_CLIENTS, *_OFF_ONLY, _PATH_STYLE),
}
_INSTEAD = {
    "s3.anonymous": "credentials",
    "s3.resolve-region": REGION,
    "s3.sse.type": ENCRYPTION,
    "s3.sse.key": KMS_KEY,
    "client.assume-role.arn": "client.role-arn",
    "client.assume-role.external-id": "client.role-external-id",
}
_ENCRYPTIONS = ("AES256", "aws:kms", "aws:kms:dsse")
_TRUTHS = {
    **dict.fromkeys(("true", "t", "yes", "y", "on", "1"), True),
    **dict.fromkeys(("false", "f", "no", "n", "off", "0"), False),
}
_PUBLIC_HOST = re.compile(r"s3[.-]([a-z0-9.-]+\.)?amazonaws\.com(\.cn)?")


def for_clients(catalog: Mapping[str, str]) -> dict[str, str]:
    """The properties that say how to reach S3, apart from who does, with their defaults.

    Raises RunreelError, naming the property, for one that is wrong or cannot be honoured.
    """
    given = {k: v for k, v in catalog.items() if v and k.startswith(("s3.", "client."))}
    for name in sorted(given):
        if name not in _KNOWN or (name in _OFF_ONLY and truth(given, name)):
            advice = f"use {_INSTEAD[name]}" if name in _INSTEAD else "see docs/aws.md"
            raise RunreelError(f"runreel cannot honour the catalog property {name}; {advice}")
    found = DEFAULTS | {name: given[name] for name in given.keys() & _OF_CLIENTS}
    seconds(found, CONNECT_TIMEOUT)
    seconds(found, REQUEST_TIMEOUT)
    count(found, NUM_RETRIES)
    if VIRTUAL in given:
        found[VIRTUAL] = str(truth(given, VIRTUAL)).lower()
    elif _PATH_STYLE in given:
        found[VIRTUAL] = str(not truth(given, _PATH_STYLE)).lower()
    if ENDPOINT in found and "://" not in found[ENDPOINT]:
        found[ENDPOINT] = f"https://{found[ENDPOINT]}"
    for name in found.keys() & {ENDPOINT, PROXY}:
        _check_url(found, name)
    _check_encryption(found)
    return found


def identity(catalog: Mapping[str, str], service: str) -> Identity:
    """Who to be for a service such as `s3`. Raises RunreelError for properties that lack a part."""
    found = {n: catalog.get(f"{service}.{n}") or catalog.get(f"client.{n}") for n in IDENTITY}
    # Keys come as a set. A token from the other prefix would not belong to them.
    keys = ("access-key-id", "secret-access-key", "session-token")
    prefix = service if any(catalog.get(f"{service}.{name}") for name in keys) else "client"
    found |= {name: catalog.get(f"{prefix}.{name}") for name in keys}
    if any(map(found.get, keys)) and (missing := [n for n in keys[:2] if not found[n]]):
        raise RunreelError(f"the catalog's AWS keys lack {prefix}.{missing[0]}")
    for name in ("role-session-name", "role-external-id"):
        if found[name] and not found["role-arn"]:
            raise RunreelError(f"the catalog has a {name}, and no {service}.role-arn to use it")
    return Identity(*(value or None for value in found.values()))


def names_bucket_in_host(endpoint: str, bucket: str) -> bool:
    """Whether to use virtual-hosted addresses where no setting says.

    AWS's FIPS endpoints take no other. Its certificates do not cover a bucket with a dot, and
    other endpoints may have no DNS name for each bucket.
    """
    return bool(_PUBLIC_HOST.fullmatch(urlsplit(endpoint).hostname or "")) and "." not in bucket


def truth(properties: Mapping[str, str], name: str) -> bool:
    """A property that is true or false, and false if it is absent. Raises RunreelError."""
    if (value := (properties.get(name) or "false").lower()) not in _TRUTHS:
        raise RunreelError(f"the catalog property {name} must be true or false, not {value!r}")
    return _TRUTHS[value]


def seconds(properties: Mapping[str, str], name: str) -> float:
    """A property that is a length of time above zero. Raises RunreelError."""
    try:
        if 0 < (value := float(properties[name])) < math.inf:
            return value
    except ValueError:
        pass
    raise RunreelError(f"the catalog property {name} must be above 0, not {properties[name]!r}")


def count(properties: Mapping[str, str], name: str) -> int:
    """A property that is a whole number from zero. Raises RunreelError."""
    if not re.fullmatch(r"[0-9]{1,3}", value := properties[name]):
        raise RunreelError(f"the catalog property {name} must be from 0 to 999, not {value!r}")
    return int(value)


def _check_url(properties: Mapping[str, str], name: str) -> None:
    try:
        url = urlsplit(properties[name])
        if url.scheme in ("http", "https") and url.hostname and url.port != 0:
            return
    except ValueError:
        pass
    raise RunreelError(f"the catalog property {name} must be an http or https URL")


def _check_encryption(properties: Mapping[str, str]) -> None:
    kind = properties.get(ENCRYPTION)
    if kind not in (None, *_ENCRYPTIONS):
        raise RunreelError(f"{ENCRYPTION} must be one of {', '.join(_ENCRYPTIONS)}, not {kind!r}")
    if KMS_KEY in properties and kind in (None, "AES256"):
        raise RunreelError(f"{KMS_KEY} would have no effect unless {ENCRYPTION} is aws:kms")
