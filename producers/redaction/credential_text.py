"""Finds credentials in free text: URLs, XML, quoted JSON, settings, commands and errors.

The patterns are written for plain text only. Escaped text is unescaped a layer at a time, each
layer is searched, and what is found is replaced where it stands in the original. So the rest of the
text, and its escapes, stay as they were.

`may_be_in` is the quick look. It goes by the same names and shapes, but reads no values and, for
the escapes that all JSON has, no layers. A new pattern needs its clue there.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from functools import cache, lru_cache
from typing import NamedTuple

from runreel.producers.redaction import credential_fields as fields
from runreel.producers.redaction import credential_shapes, escapes, masks
from runreel.producers.redaction.escapes import compiled
from runreel.schemas.events import REDACTED

LAYERS = 4
_NAME_LETTERS = b"abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_.-"
_MOST_REMEMBERED = 128 << 10  # bytes: more would fall out of the processor's cache
_JUDGED = 400  # bytes of a value: reading all of each would take the square of the text's length

# What follows a name. The last group is the value.
_PARAMETER = rb"""\]?=([^&\s"'\\<>#),]+)"""
_ELEMENT = rb"""(?: [^<>]{0,200})?>\s{0,80}(?:<!\[CDATA\[([^\]]+)|(?!\\++[nrt])([^<]*[^<\s]))"""
_PART = rb'"\r\n(?:[\w-]{1,40}: [^\r\n]{0,100}\r\n){0,3}\r\n([^\r]+)'
_IS = rb"""(["']?)\]? {0,20}(?::|=>?) {0,20}"""
_QUOTED = _IS + rb"""b?(?:"((?:[^"\\\n]|\\.)++)|'((?:[^'\\\n]|\\.)++))"""
_BARE = rb"""(\]? {0,20}[:=] {0,20})([^\s"'\\<>,;&()\[\]{}`]++)"""
_OPTION = rb""" ["']?([^\s"'\\<>;&|()`-][^\s"'\\<>;&|()`]*+)"""
_HEADER = rb""": ?((?:[\w-]{1,20} )?[^\s"'\\<>`]++)"""
_COOKIES = rb""": ?([\w.-]{1,80}=[^\s"'\\;<>]*+(?:; ?[\w.-]{1,80}=[^\s"'\\;<>]*+)*+)"""

_MAY_HAVE_VALUE = rb"""\\*+["']|\]? {0,20}[:=>]"""
_HAS_NO_VALUE = (
    rb'\\*+"(?:\](?![ :=])|: ?(?:null|true|false|\{\\*+"type\\*+": ?\\*+"string\\*+"))|\\*+": ?""'
)


class _Found(NamedTuple):
    start: int
    end: int
    mask: str


class _CleanStretches:
    """Stretches of text that had no clue. Threads may lose each other's, which only costs time."""

    def __init__(self) -> None:
        self.stretches: set[bytes] = set()
        self._size = 0

    def add(self, stretches: set[bytes], length: int) -> None:
        size = length + 100 * len(stretches)
        if self._size + size > _MOST_REMEMBERED:
            self.stretches, self._size = set(), 0
        if size <= _MOST_REMEMBERED:
            self.stretches |= stretches
            self._size += size


_clean_stretches = _CleanStretches()


def mask_credentials(
    text: str, known: Sequence[bytes] = (), learn: Callable[[str], None] | None = None
) -> str:
    """Replace the credentials in a text, and the `known` secrets, with masks.

    `learn` is given each value that only its name gave away.
    """
    data = text.encode(errors="surrogatepass")
    found = [
        _Found(layer.origin(start), layer.origin(end), mask)
        for layer in escapes.layers(data, LAYERS)
        for start, end, mask in _find(layer.data, known, learn)
    ]
    parts, position = [], 0
    for start, end, mask in sorted(found, key=lambda each: (each.start, -each.end)):
        if start >= position:
            parts += [data[position:start], mask.encode()]
        position = max(position, end)
    return _text(b"".join([*parts, data[position:]])) if found else text


def may_be_in(data: bytes, known: tuple[bytes, ...] = ()) -> bool:
    """Tell quickly whether a text or, if it is JSON, any field in it may hold a credential.

    False is certain. Whatever makes it true lies within a hundred bytes of a stretch that holds no
    double quote.
    """
    if _has_clue(data, known):
        return True
    if not (escapes.may_disguise(data) or (ord("\\") in data and _any_is_escaped(known))):
        return False
    inner = (layer.data for layer in escapes.layers(data, 2 * LAYERS) if layer.data is not data)
    return any(_has_clue(each, known) for each in inner)


@lru_cache(16)
def _any_is_escaped(known: tuple[bytes, ...]) -> bool:
    """Whether JSON would write any of them in another way."""
    return bool(compiled(rb"""[^ -~]|["'\\]""").search(b"".join(known)))


def _has_clue(data: bytes, known: Sequence[bytes]) -> bool:
    """Whether the text, with no escape undone, shows any sign of a credential.

    Only a known secret or a URL's password can lie across a comma, so the stretches between commas
    are searched once each. Most come again: a reply's fields in the next reply, its text and a
    tool's result in the next prompt, the instructions in every run.
    """
    if any(map(data.__contains__, known)) or credential_shapes.may_hold_login(data):
        return True
    if middles := list(credential_shapes.encoded_files(data)):
        edges = [0, *(edge for middle in middles for edge in middle), len(data)]
        data = b"".join(data[start:end] for start, end in zip(edges[::2], edges[1::2], strict=True))
    stretches = set(data.split(b",")) - _clean_stretches.stretches
    if not stretches:
        return False
    new = b",".join(stretches)
    lowered = _lowered(new)
    for end in _name_ends(lowered):
        if _is_clue(new, end):
            return True
    if credential_shapes.may_hold_key(new, lowered):
        return True
    _clean_stretches.add(stretches, len(new))
    return False


def _is_clue(data: bytes, end: int) -> bool:
    before, name = _name(data, end)
    if before == b"/" and name == "secrets":  # a secret's address in its store
        return True
    bare = before in b"<:\\" or name.startswith("--")
    if not (bare or compiled(_MAY_HAVE_VALUE).match(data, end)):
        return False
    if before in b"?&[" and fields.is_secret(name.lower()):
        return True
    if compiled(_HAS_NO_VALUE).match(data, end):
        return False
    if before == b" " and name.lower() in ("key", "token"):
        name = _text(data[max(end - 16, 0) : end].lower()).rpartition("\\")[2]
        return bool(re.search(r"(api|access|secret|private) key$|token$", name))
    spellings = (name, name[1:], name[5:]) if before == b"\\" else (name,)  # after `\n` or `\u00e9`
    return any(map(fields.may_signal_credential, spellings))


def _lowered(data: bytes) -> str:
    """Lower the case and give a character for each byte, since `in` is quicker on text."""
    return data.lower().decode("latin-1")


def _name_ends(lowered: str) -> list[int]:
    ends = []
    for stem in fields.STEMS:
        if stem in lowered:
            for found in _names_with(stem).finditer(lowered):
                ends.append(found.end())
    return ends


@cache
def _names_with(stem: str) -> re.Pattern[str]:
    return re.compile(stem + fields.NOT_AFTER_STEM.get(stem, "") + r"[a-z0-9_.-]*+")


def _name(data: bytes, end: int) -> tuple[bytes, str]:
    """The character before the name that ends here, and the name."""
    start = max(end - fields.LONGEST_NAME, 0)
    start += len(data[start:end].rstrip(_NAME_LETTERS))
    return data[start - 1 : start] if start else b"\n", data[start:end].decode()


def _find(
    data: bytes, known: Sequence[bytes], learn: Callable[[str], None] | None
) -> Iterator[_Found]:
    lowered, position = _lowered(data), 0
    for end in sorted(set(_name_ends(lowered))):
        if end > position and (named := _after_name(data, end, learn)):
            position = named.end
            yield named
    for start, end in credential_shapes.find(data, lowered):
        yield _Found(start, end, masks.for_text(_text(data[start:end])))
    for secret in known:
        end = 0
        while (start := data.find(secret, end)) >= 0:
            end = start + len(secret)
            yield _Found(start, end, masks.for_text(secret.decode("latin-1")))


def _after_name(data: bytes, end: int, learn: Callable[[str], None] | None) -> _Found | None:
    before, name = _name(data, end)
    start = end - len(name)
    in_query = compiled(rb"[?&]([\w.\[\]-]{1,40}\[)?\Z").search(data, max(start - 42, 0), start)
    is_parameter = in_query and fields.is_secret(name.lower())
    if is_parameter and (found := compiled(_PARAMETER).match(data, end)):
        return _Found(*found.span(1), REDACTED)
    kind = fields.kind_of(name)
    if before == b" " and name.lower() in ("key", "token"):
        kind = fields.kind_of(data[max(end - 16, 0) : end].decode("latin-1"))
    for pattern in _patterns(data, end, before, name, kind):
        found = compiled(pattern).match(data, end, end + _JUDGED)
        if found and _is_value(found, pattern, before, name, kind):
            found = compiled(pattern).match(data, end) or found
            start, stop = found.span(found.lastindex or 0)
            value = _text(data[start:stop])
            if learn:
                learn(value)
            if pattern in (_ELEMENT, _QUOTED):
                return _Found(start, stop, masks.for_field(value, kind == "binary"))
            return _Found(start, stop, masks.for_text(value))
    return None


def _patterns(data: bytes, end: int, before: bytes, name: str, kind: fields.Kind) -> list[bytes]:
    """The ways in which a value may follow this name."""
    if name.lower() in ("cookie", "set-cookie"):
        return [_COOKIES, _QUOTED] if kind else [_COOKIES]
    if not kind:
        return []
    start = end - len(name)
    if before in b"<:" and compiled(rb"<(?:\w{1,20}:)?\Z").search(data, max(start - 22, 0), start):
        return [_ELEMENT]
    if name.startswith("--"):
        return [_QUOTED, _BARE, _OPTION]
    return [_QUOTED, _HEADER] if kind == "authorization" else [_QUOTED, _BARE, _PART]


def _is_value(
    found: re.Match[bytes], pattern: bytes, before: bytes, name: str, kind: fields.Kind
) -> bool:
    """Tells a credential from the code and the prose that also follow such names."""
    value = found[found.lastindex or 0].decode("latin-1")
    after = found.string[found.end() : found.end() + 2]
    if pattern is _COOKIES:
        return True
    if pattern is _BARE and name.lower() == "pwd" and before == b";":  # ODBC
        kind = "password"
    if not fields.holds(kind, value):
        return False
    if pattern is _ELEMENT:  # and not `<password>` in a line of usage
        closed = compiled(rb"\s{0,80}</|\]\]>").match(found.string, found.end())
        return bool(closed) or (found.end() >= found.endpos - 1 and " " not in value)
    if pattern is _QUOTED:  # and not the quote that closes `input("Password: ")`
        return bool(found[1]) or value[0] not in " ),;+.]}:"
    if pattern is _HEADER:
        token = value.rpartition(" ")[2]
        return len(token) >= 8 and fields.holds("always", token) and not fields.is_words(token)
    if pattern is _PART:
        return True
    if after[:1] in (b"(", b"[", b"{") or value.startswith(("$", "=", ":")):
        return False
    if pattern is _BARE and found[1] == b"=" and (name.isupper() or b";" in (before, after[:1])):
        return not re.fullmatch(r"[A-Za-z_]+([._][A-Za-z_]+)+|None|null", value)
    return len(value) >= 6 and not fields.is_words(value)


def _text(data: bytes) -> str:
    try:
        return data.decode(errors="surrogatepass")
    except UnicodeDecodeError:  # percent-encoding can stand for any bytes
        return data.decode(errors="replace")
