"""Knows the fields that hold credentials, by their names and by what stands beside them. Pure.

The names are those of the OpenAI, Anthropic, Google, MCP and LiteLLM SDKs and of the members that
AWS's models mark as sensitive. Some, such as `password`, always mean a credential. Others, such as
`token`, have ordinary uses too, and count only if the value looks random.
"""

import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Any, Literal
from urllib.parse import unquote_plus

from runreel.producers.redaction import masks
from runreel.schemas.events import REDACTED

Kind = Literal["", "random", "authorization", "always", "password", "binary", "document"]
"""Which values of a field are credentials. A document's all are, at any depth."""

STEMS = (
    *("token", "secret", "passw", "passphrase", "key", "auth", "credential", "assertion", "cookie"),
    *("pwd", "jwt", "sig", "headers", "verifier", "sources", "securestring", "stringseed"),
)
"""Every name that counts here holds one of these, so text is searched for nothing else."""
NOT_AFTER_STEM = {"token": "(?!s)"}
"""Spares a look at the counts of tokens that every reply has."""
LONGEST_NAME = 64

_PARAMETER = (
    r"(^|[-_.])(key|sig|auth|pwd|jwt)$|api[-_]?key|token$|secret|passw|signature|credential"
    r"|authorization|cookie"
)
_NOT_A_PARAMETER = r"page|pagin|cursor|next|continuation|sync|idempotency"
_ENDINGS: dict[Kind, str] = {
    "document": r"secret ?string",
    "binary": r"secret binary|private key (plaintext|data|base)|string seed|mac key",
    "password": r"\w*passw(or)?ds?|\w*passphrase",
    "always": (
        r"\w*secret|secret (access key|key|value|hash|code|token|to authenticate \w+)"
        r"|secret(access)?key|\w*api ?keys?( string| value)?|private ?key( pem)?|key material"
        r"|(access|account|master|signing|subscription|shared|sse customer|auth|embedding) ?key"
        r"|(access|refresh|id|auth|oauth|authorization|authentication|bearer|session|security|api"
        r"|identity|subject|actor|jwt|web|bot|ad|rapt|tunnel|vault|git ?hub|git ?lab) ?token"
        r"|(client|saml|context) assertion|code verifier|set cookie|signed jwt"
        r"|(auth|mac|payment) credentials?|password data|auth value"
    ),
    "authorization": r"authorization",
    "random": (
        r"token( value)?|assertion|jwt|auth|credentials?|pwd|auth(orization)? code"
        r"|(encryption|license|stream|ingestion|activation|admin|app|application|client|service"
        r"|consumer|session|functions|host|litellm|space) key|authentication material"
    ),
}
_NOT_A_FIELD = (
    r"^(has|is|use|uses|show|hide|needs?|requires?|allow|forgot|hashed|masked) |public key \w+$"
)
_POSITION = (
    r"(^| )(next|prev|previous|page|paging|pagination|continuation|continue|cursor|marker|scroll"
    r"|skip|delta|sync|start|starting|resume|resumption|idempotency|client|request|creation|change"
    r"|updated?|lock|sequence|version|checkpoint|block|progress|cancel|cancellation|context|credit"
    r") (\w+ ){0,2}token$"
)
"""Tokens that say where a listing goes on, or which request this is."""
_VARIABLE = r"(?<!PUBLIC)(?<!CACHE)(?<!OBJECT)(?<!PARTITION)(?<!IDEMPOTENCY)(?<!GPG)_KEY$"
_HOLDERS: dict[str, Kind] = {
    **dict.fromkeys(("auth", "authentication"), "always"),
    **dict.fromkeys(("credential", "credentials", "secret", "secrets"), "random"),
}
_LABELS = {
    **dict.fromkeys(("name", "key"), "value"),
    **dict.fromkeys(("Name", "Key"), "Value"),
    "ParameterKey": "ParameterValue",
}
_DATA_SOURCES = ("data_sources", "dataSources")


@lru_cache(1024)
def is_secret(name: str) -> bool:
    """Whether a header or query parameter of this lower-case name holds a credential.

    Here, unlike in a body, a mere `key` does.
    """
    return bool(re.search(_PARAMETER, name)) and not re.search(_NOT_A_PARAMETER, name)


def is_secret_parameter(name: str) -> bool:
    """Whether a query parameter holds a credential, by its name as written in a URL."""
    return is_secret(unquote_plus(name).lower())


def kind_of(name: str) -> Kind:
    """Say which values of a field with this name are credentials. Empty means none."""
    return _kind_of(name[-LONGEST_NAME:])


@lru_cache(4096)
def _kind_of(name: str) -> Kind:
    if not any(stem in name.lower() for stem in STEMS) or not name[-1].isalnum():
        return ""
    words = _words(name)
    if re.search(_NOT_A_FIELD, words):
        return ""
    for kind, endings in _ENDINGS.items():
        if re.search(rf"(^| )({endings})$", words):
            return "" if kind == "random" and re.search(_POSITION, words) else kind
    return "random" if name.isupper() and re.search(_VARIABLE, name) else ""


@lru_cache(4096)
def may_signal_credential(name: str) -> bool:
    """Whether a field of this name, or with it as its value, can make anything a credential."""
    return bool(
        kind_of(name)
        or _holder(name)
        or _is_headers(name)
        or name in (*_DATA_SOURCES, "SecureString", "KeyId")
        or name.lower() == "cookie"
    )


def kinds_in(fields: Mapping[str, Any], path: tuple[str, ...]) -> dict[str, Kind]:
    """Find the fields of an object that may hold credentials. `path` leads to the object."""
    kinds: dict[str, Kind] = {
        name: kind for name in fields if isinstance(name, str) and (kind := kind_of(name))
    }
    if "token" in kinds and not fields.keys().isdisjoint(("logprob", "logProbability")):
        del kinds["token"]
    for label, content in _LABELS.items():
        if content in fields and isinstance(name := fields.get(label), str):
            kinds[content] = kinds.get(content) or kind_under(path, name)
    is_schema = next(iter(fields.items()), None) == ("type", "string")
    if path and not is_schema:
        kinds |= _by_parent(fields, path)
    return kinds | _in_secret_stores(fields)


def kind_under(path: tuple[str, ...], name: str) -> Kind:
    """Say which values are credentials for a name that comes with its value as a pair."""
    return "always" if holds_headers(path) and is_secret(name[-200:].lower()) else kind_of(name)


def holds_headers(path: tuple[str, ...]) -> bool:
    """Whether the value at this path is a collection of HTTP headers."""
    return bool(path) and _is_headers(str(path[-1])[-LONGEST_NAME:])


def holds(kind: Kind, value: str) -> bool:
    """Whether this value of such a field is a credential."""
    if not kind or _is_placeholder(value):
        return False
    if kind == "authorization":
        return value.lower().startswith(("bearer ", "basic ", "token ")) or not is_words(value)
    return kind != "random" or is_random(value)


def is_random(value: str) -> bool:
    """Whether it looks generated, and is neither words nor the address of something."""
    return (
        len(value) >= 16
        and not value.startswith(("/", "./", "../", "~/", "arn:", "0x", "projects/"))
        and bool(re.fullmatch(r"[\w.~+/=:%|!*-]+", value, re.ASCII))
        and "://" not in value
        and not is_words(value)
        and not re.fullmatch(r"([a-z]*+\d?[a-z]*+_){2,}+[a-z]+", value)
    )


def is_words(value: str) -> bool:
    """Whether it reads as prose or as a name in code: `on_file`, `self.apiKey`, `YOUR_TOKEN`."""
    if re.search(r"\d", value) and " " not in value.strip():
        return False
    for part in re.findall(r"[A-Za-z0-9]+", value):
        capitals = sum(map(str.isupper, part))
        with_digits = len(part) >= 8 and not part.isalpha() and not part.isdigit()
        jumbled = len(part) >= 12 and len(part) / 4 < capitals < len(part)
        if with_digits or jumbled or (len(part) > 20 and capitals in (0, len(part))):
            return False
    return True


def _is_placeholder(value: str) -> bool:
    """Whether a value is empty, already masked, or a template: `${TOKEN}`, `<your key>`."""
    template = r"\*+|%s|\$\{[\w.:-]+\}|\$[A-Z_]+|\{\{? ?[a-zA-Z_.]* ?\}\}?|<[a-zA-Z_ -]+>"
    return masks.as_markers(value) in ("", REDACTED) or bool(
        re.fullmatch(rf"(Bearer |Basic )?({template})?", value)
    )


def _by_parent(fields: Mapping[str, Any], path: tuple[str, ...]) -> dict[str, Kind]:
    if holds_headers(path):
        if any(label in fields and content in fields for label, content in _LABELS.items()):
            return {}
        return {name: kind for name in fields if (kind := kind_under(path, str(name)))}
    if len(path) > 1 and path[-2] in _DATA_SOURCES and path[-1] == "parameters":
        return {"key": "always"}  # Azure OpenAI
    if kind := _holder(str(path[-1])[-LONGEST_NAME:]):
        kinds: dict[str, Kind] = dict.fromkeys(("value", "token", "connection_string"), "always")
        kinds["S"] = kind_of(str(path[-1]))  # a DynamoDB string
        return kinds if "value" in fields else kinds | {"key": kind}
    return {}


def _in_secret_stores(fields: Mapping[str, Any]) -> dict[str, Kind]:
    """Find the secret in a secret store's reply, whose fields have ordinary names."""
    if "Value" in fields and fields.get("Type") == "SecureString":  # AWS Parameter Store
        return {"Value": "document"}
    if "Plaintext" in fields and "KeyId" in fields:  # AWS KMS
        return {"Plaintext": "binary"}
    if "value" in fields and _says(fields.get("id"), r"^https://[\w-]+\.vault\.[\w.]+/secrets/"):
        return {"value": "document"}  # Azure Key Vault
    if "payload" in fields and _says(fields.get("name"), r"^projects/[\w/-]+/secrets/"):
        return {"payload": "binary"}  # Google Secret Manager
    if fields.get("kind") == "Secret":  # Kubernetes
        return {"data": "binary", "stringData": "document"}
    return {}


def _says(value: object, pattern: str) -> bool:
    return isinstance(value, str) and bool(re.match(pattern, value))


@lru_cache(4096)
def _holder(name: str) -> Kind:
    """What a `key` is, in an object of this name that wraps a credential."""
    named = kind_of(name) in ("always", "password")
    return _HOLDERS.get(_words(name).rpartition(" ")[2], "random" if named else "")


@lru_cache(4096)
def _is_headers(name: str) -> bool:
    return name.lower().endswith("headers")


def _words(name: str) -> str:
    """Split a name into lower-case words, leaving out any prose before it.

    `X-Api-Key`, `apiKey` and `API Key` all end in "api key".
    """
    spaced = re.search(r"(?i)\b(api|access|secret|private) (key|token)$", name)
    last = spaced[0] if spaced else re.split(r"[^A-Za-z0-9_.-]", name)[-1]
    return " ".join(re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", last)).lower()
