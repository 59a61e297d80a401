"""Takes credentials, and whatever the user's rules name, out of JSON and text. Pure."""

import base64
import json
import re
from collections.abc import Sequence
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import Any
from urllib.parse import quote, quote_plus, unquote, unquote_plus

from runreel.producers.redaction import credential_fields, credential_text, credentials, masks
from runreel.producers.redaction.credential_fields import Kind
from runreel.producers.redaction.credential_prefilter import CredentialPrefilter
from runreel.schemas.events import REDACTED
from runreel.schemas.values.standard import BY_NAME, TAG
from runreel.settings import RedactionSettings

Path = tuple[str, ...]
_SHORTEST_LEARNED = 4
_SHORTEST_CREDENTIAL = 8  # to be looked for elsewhere
_MOST_CREDENTIALS = 256  # each is searched for in every payload
_MOST_REMEMBERED = 1 << 20  # characters
_INSIDE = "(secret)"  # in a path, where a stored secret's own JSON begins
_STRUCTURE = (TAG, "class", "module", "factory", "max", "optional", "unset")


class Redactor:
    """Masks credentials, and what the user's rules name, in the data of one run.

    What a path or a field has hidden is hidden wherever the run repeats it.
    """

    def __init__(self, settings: RedactionSettings, secrets: Sequence[str] = ()) -> None:
        self._patterns = [re.compile(pattern) for pattern in settings.redact]
        self._paths = tuple(map(_parse, settings.redact_paths))
        self._function = settings.redact_function
        self._secrets = secrets
        self._learned: set[str] = set()
        self.has_rules = bool(self._patterns or self._paths or self._function)
        self._seen: tuple[str, ...] | None = None
        self.credentials: set[str] = set()
        """Those that fields have shown so far."""
        self._prefilter = CredentialPrefilter(())
        self._strings: dict[str, str] = {}
        self._strings_size = 0

    @property
    def learns(self) -> bool:
        """Whether path rules are set, whose values are then hidden elsewhere in the run too."""
        return bool(self._paths)

    def may_redact(self, *payloads: bytes) -> bool:
        """Whether redaction may change any of these payloads.

        With no rules this quick look spares parsing nearly every payload.
        """
        if self.has_rules:
            return True
        self._refresh()
        return self._prefilter.may_hold_credential(*payloads)

    def form(self, text: str) -> str:
        """Redact a query string or a form's body, whose fields are percent-encoded."""
        fields = []
        for field in (given := text.split("&")):
            name, equals, value = field.partition("=")
            path, plain = tuple(re.findall(r"[^\[\]]+", unquote_plus(name))), unquote_plus(value)
            secret = bool(value and path) and credentials.is_secret(path[-1].lower())
            kind = credential_fields.kind_of(path[-1]) if path else ""
            if name == "code" and "grant_type=authorization_code" in given[:20]:
                kind = "always"
            if credential_fields.holds(kind, plain):
                secret = True
                self._learn(plain)
            named = any(_matches(r, path[:n]) for r in self._paths for n in range(len(path) + 1))
            redacted = REDACTED if secret else self.tree(plain, path, named and bool(value))
            fields.append(field if redacted == plain else name + equals + quote_plus(redacted))
        return self.text("&".join(fields))

    def url(self, url: str) -> str:
        """Redact a URL's query and its path, which may also hold a percent-encoded value."""
        address, mark, query = url.partition("?")
        if self.has_rules and (redacted := self.text(plain := unquote(address))) != plain:
            address = quote(redacted, safe=":/[]@")
        return self.text(address) + mark + (query and self.form(query))

    def text(self, text: str) -> str:
        """Redact free text. Raises whatever the user's function raises."""
        self._refresh()
        if self._is_suspect(text):
            text = credential_text.mask_credentials(text, self._prefilter.secrets, self._learn)
        for pattern in self._patterns:
            text = pattern.sub(lambda found: found[0] and REDACTED, text)
        if self._function:
            text = self._function(text)
            if not isinstance(text, str):
                raise TypeError("redact_function must return text")
        return text

    def tree(self, value: Any, path: Path = (), hidden: bool = False, kind: Kind = "") -> Any:
        """Redact JSON, plain or typed, keeping its shape so that the agent can use it in replay.

        `hidden` says that a rule names the value, and `kind` what its field says of it.
        """
        hidden = hidden or bool(self._paths and _any_matches(self._paths, path))
        if isinstance(value, list):
            if _is_pair(value) and credential_fields.holds_headers(path):
                named = credential_fields.kind_under(path, value[0])
                return [self.tree(value[0], path, hidden), self.tree(value[1], path, hidden, named)]
            return [self.tree(item, path, hidden, kind) for item in value]
        if isinstance(value, dict):
            if isinstance(value.get(TAG), str) and "v" in value:
                return self._typed(value, path, hidden, kind)
            kinds = _kinds(value, path, kind)
            return {
                self._key(k): self.tree(
                    v, (*path, k), hidden or self._names(path, k), kinds.get(k, "")
                )
                for k, v in value.items()
            }
        if isinstance(value, str):
            if hidden:
                return self._hide(value)
            if kind and credential_fields.holds(kind, value):
                return self._credential(value, path, kind)
            return self._string(value)
        if kind in ("password", "document") and type(value) is int:
            return 0
        if isinstance(value, bool) or value is None or not self.has_rules:
            return value
        if hidden:
            self._hide(str(value))
        return 0 if hidden or self.text(str(value)) != str(value) else value

    def _credential(self, value: str, path: Path, kind: Kind) -> str:
        """Mask a field's credential. A stored secret in JSON keeps the keys that agents need."""
        if kind == "document" and isinstance(inner := _inner_json(value), dict):
            return json.dumps(self.tree(inner, (*path, _INSIDE), kind=kind), ensure_ascii=False)
        # Beside its password a secret has a host and a user, which are no secret elsewhere.
        if _INSIDE not in path or credential_fields.kind_of(path[-1]) or _is_key(value):
            self._learn(value)
        if kind == "binary":
            content = masks.decoded(value).decode(errors="replace")
            if content.isascii():
                self._learn(content)
        return masks.for_field(value, kind == "binary")

    def _learn(self, credential: str) -> None:
        """Remember a credential, to hide it wherever else it turns up.

        A short one, a word such as "postgres" or a variable's name is left out, as it is ordinary
        text too.
        """
        scheme, _, token = credential.partition(" ")
        if scheme.lower() in ("bearer", "basic", "token"):
            credential = token
        is_words = credential_fields.is_words(credential)
        if (
            len(credential) >= _SHORTEST_CREDENTIAL
            and len(self.credentials) < _MOST_CREDENTIALS
            and credential not in self.credentials
            and REDACTED not in masks.as_markers(credential)
            and not (is_words and (len(credential) < 20 or credential_fields.kind_of(credential)))
        ):
            self.credentials.add(credential)
            self._seen = None

    def _is_suspect(self, text: str) -> bool:
        return credential_text.may_be_in(
            text.encode(errors="surrogatepass"), self._prefilter.secrets
        )

    def _names(self, path: Path, key: str) -> bool:
        """Whether a rule names a span's flattened key, such as `prompt.0.content`."""
        if not (self._paths and isinstance(key, str) and "." in key):
            return False
        parts = [part for part in key.split(".") if not part.isdigit()]
        return any(_any_matches(self._paths, (*path, *parts[: n + 1])) for n in range(len(parts)))

    def _refresh(self) -> None:
        """Forget what was worked out before the latest secret became known."""
        if (seen := credentials.known()) != self._seen:
            self._seen = seen
            self._prefilter = CredentialPrefilter(
                (*self._secrets, *seen, *self._learned, *self.credentials)
            )
            self._strings, self._strings_size = {}, 0

    def _key(self, key: Any) -> str:
        plain = isinstance(key, str) and not key.startswith(("{", "["))
        return self._string(key) if plain else self.text(key)

    def _string(self, text: str) -> str:
        """Redact a string through a cache, since each prompt repeats the messages before it."""
        self._refresh()
        remembered = self._strings
        if (redacted := remembered.get(text)) is None:
            redacted = self._new_string(text)
            self._strings_size += len(text) + 100
            if self._strings_size > _MOST_REMEMBERED:
                self._strings, self._strings_size = {}, 0
            else:  # into the old table, which is dropped if this very text taught us a secret
                remembered[text] = redacted
        return redacted

    def _new_string(self, text: str) -> str:
        """Redact a string and any JSON in it, which is how tools' data reaches a model."""
        if not (self.has_rules or self._is_suspect(text)):
            return text
        inner = _inner_json(text)
        if inner is not None and (redacted := self.tree(inner)) != inner:
            text = json.dumps(redacted, ensure_ascii=False)
        return self.text(text)

    def _typed(self, node: dict[str, Any], path: Path, hidden: bool, kind: Kind) -> Any:
        form, content = node[TAG], node["v"]
        if form in ("bytes", "bytearray"):
            text = base64.b64decode(content).decode("latin-1")
            if not hidden and credential_fields.holds(kind, text):
                self._learn(text)
                hidden = True
            text = REDACTED if hidden else self._new_string(text)
            return node | {"v": base64.b64encode(text.encode("latin-1", "replace")).decode()}
        if form in BY_NAME or form == "enum":  # a changed one would not be a value of its type
            text = content if isinstance(content, str) else json.dumps(content)
            hidden = hidden or (form == "UUID" and credential_fields.holds(kind, text))
            redacted = self._hide(text) if hidden else self.text(text)
            return node if redacted == text else redacted
        if isinstance(content, list) and form.lower().endswith(("dict", "counter", "proxy")):
            kinds = _kinds({str(k): v for k, v in content}, path, kind)
            pairs = [
                [self.tree(k), self.tree(v, (*path, str(k)), hidden, kinds.get(str(k), ""))]
                for k, v in content
            ]
            return node | {"v": pairs}
        return {
            k: v if k in _STRUCTURE else self.tree(v, path, hidden, kind) for k, v in node.items()
        }

    def _hide(self, text: str) -> str:
        if len(text) >= _SHORTEST_LEARNED and text not in REDACTED:
            spellings = {text, json.dumps(text)[1:-1]}
            if not spellings <= self._learned:
                self._learned |= spellings
                self._seen = None
        return REDACTED


def _kinds(fields: dict[str, Any], path: Path, kind: Kind) -> dict[str, Kind]:
    """Say which values of each field are credentials.

    Only a stored secret is one all through. Under `password` may be its JSON Schema.
    """
    if kind in ("document", "binary") and fields.get("type") not in ("string", "STRING"):
        return {name: kind for name in fields if name != "dataCrc32c"}
    return credential_fields.kinds_in(fields, path)


def _is_pair(items: list[Any]) -> bool:
    return len(items) == 2 and isinstance(items[0], str) and isinstance(items[1], str)


def _is_key(value: str) -> bool:
    return "." not in value and credential_fields.is_random(value)


def _inner_json(text: str) -> Any:
    """Parse a string that holds a JSON object or list. Anything else gives None."""
    try:
        return json.loads(text) if text.lstrip().startswith(("{", "[")) else None
    except ValueError:
        return None


def _parse(path: str) -> Path:
    """Split a path rule, such as `$.a.b[*].c`, `$..c` or `b.c`, into its parts.

    Lists are passed through, and "**" stands for any depth.
    """
    path = re.sub(r"\[(\*|\d+)]", "", re.sub(r"""\[['"](.*?)['"]]""", r".\1", path))
    path = path[1:] if path.startswith("$") else f"..{path}"
    return tuple(filter(None, path.replace("..", ".**.").split(".")))


@lru_cache(1024)
def _any_matches(rules: tuple[Path, ...], path: Path) -> bool:
    return any(_matches(rule, path) for rule in rules)


def _matches(rule: Path, path: Path) -> bool:
    if not rule or not path:
        return not rule and not path
    if rule[0] == "**":
        return any(_matches(rule[1:], path[skip:]) for skip in range(len(path)))
    return fnmatchcase(path[0], rule[0]) and _matches(rule[1:], path[1:])
