"""Keeps the secrets among a client's properties out of the errors that its library reports."""

import re
from collections.abc import Mapping
from urllib.parse import unquote

_SECRET_NAME = re.compile(r"password|passphrase|secret|token$|credential$|key\.pem|\.config$")
_IN_URI = (re.compile(r"://[^:/]*:(.+)@"), re.compile(r"password=([^&\s]+)"))


def without_secrets(text: str, properties: Mapping[str, str]) -> str:
    """The text with `***` for each password, token and key among the properties."""
    secrets = set()
    for name, value in properties.items():
        if _SECRET_NAME.search(name):
            secrets.add(value)
        for pattern in _IN_URI:
            for found in pattern.findall(value):
                secrets |= {found, unquote(found)}
    for secret in sorted(filter(None, secrets), key=len, reverse=True):
        text = text.replace(secret, "***")
    return text
