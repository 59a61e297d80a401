"""Knows the credentials that show what they are, wherever they stand. Pure.

Every pattern takes linear time: a key starts only after a character that no key of its kind holds,
or else cannot fail once it has its least length.
"""

import re
from bisect import bisect_right
from collections.abc import Iterator

from runreel.producers.redaction import credential_fields, masks
from runreel.producers.redaction.escapes import compiled

Span = tuple[int, int]

_KEYS = (
    # Models: OpenAI, Anthropic and all who copy their prefix, and then the others.
    rb"sk-(?=[\w-]*?(?:[0-9A-Z]|[a-z]{24}))[\w-]{20,}",
    rb"ek_[0-9a-f]{30,}",
    rb"(?:gsk_|xai-|pplx-|hf_|r8_|fw_|csk-|esecret_)[A-Za-z0-9]{24,}",
    rb"(?:nvapi-|tvly-|pcsk_|lsv2_(?:pt|sk)_|tgp_v1_)(?=[\w-]*?\d)[\w-]{24,}",
    # AWS: key ids, session tokens, and Bedrock's API keys.
    rb"A[KS]IA[A-Z0-9]{16}(?![A-Za-z0-9+])",
    rb"(?<![+/])(?:IQoJb3JpZ2lu|F[wQ]oGZXIvYXdz|ABSKQmVkcm9ja0FQSUtleS)[A-Za-z0-9+/]{40,}=*",
    rb"bedrock-api-key-[A-Za-z0-9+/]{40,}=*",
    # Google: API keys, access and refresh tokens, and clients' secrets.
    rb"(?<![+/])AIza[\w-]{35}(?![\w+-])",
    rb"ya29\.[\w-][\w.-]{19,}(?<!\.)",
    rb"(?<![+/])1//0[\w-]{30,}",
    rb"GOCSPX-[\w-]{20,}",
    # Code and packages.
    rb"(?:gh[pousr]|npm)_[A-Za-z0-9]{30,}",
    rb"github_pat_\w{30,}",
    rb"(?:gl(?:pat|rt|dt|ptt)-|dckr_pat_|pypi-AgE)[\w-]{20,}",
    # Other services that tools call.
    rb"(?:xox[abeprs]|xapp)-\d[\w-]{17,}",
    rb"[sr]k_(?:live|test)_[A-Za-z0-9]{16,}",
    rb"whsec_[A-Za-z0-9+/]{20,}=*",
    rb"SG\.[\w-]{20,}+\.[\w-]{30,}",
    rb"hv[sbr]\.[\w-]{24,}",
    rb"(?:dapi|do[opr]_v1_|shp(?:at|ss|ca)_|sbp_)[0-9a-f]{32,}",
    rb"(?:lin_api_|ntn_)[A-Za-z0-9]{36,}",
    rb"(?:sb_secret_|glsa_|ATATT3)[\w=-]{24,}",
    # Addresses that are themselves the credential: Slack's and Discord's webhooks, Telegram's bots.
    rb"(?<=hooks\.slack\.com/services/)[\w/]{20,}",
    rb"(?<=/api/webhooks/)\d{15,22}/[\w-]{40,}",
    rb"(?<=\d{8}:)AA[\w-]{30,}",
    # A JSON Web Token, signed or encrypted.
    rb"eyJ[\w-]{10,}+={0,2}\.(?:[\w-]*+(?:\.[\w-]++){3}|[\w-]{3,}+={0,2}\.[\w-]*+={0,2})",
)
# What comes before a key may be an escape such as `\n`, which ends in a letter.
_KEY = rb"[^\w-](?:(?<=\\)(?:[bfnrt]|u[0-9a-fA-F]{4}))?(" + b"|".join(_KEYS) + b")"
_KEY_LETTERS = bytes(
    b"a"[0] if bytes([byte]).isalnum() or byte in b"_-.+/=" else b" "[0] for byte in range(256)
)
_BASE64_LETTERS = bytes(
    b"a"[0] if bytes([byte]).isalnum() or byte in b"_-+/" else b" "[0] for byte in range(256)
)
_SHORTEST_FILE, _EDGE = 8192, 1024
_END_OF_LONG_WORD = b"a" * 20 + b" "

_PRIVATE_KEY = (
    rb"-----BEGIN [A-Z0-9 ]{0,20}PRIVATE KEY(?: BLOCK)?-----"
    rb"""(?:(?:[^"'-]|-(?!----)){32,}+-----END [A-Z0-9 ]{0,40}-----"""
    rb"|(?:\s*+[A-Za-z0-9+/=]{16,}+)++)"  # one that was cut short
)
_LOGIN = rb"""://([^/?#\s"'@:]*+:[^/?#\s"']*|[\w-]{20,}+)@"""
_BEARER = r"bearer[ +]([\w.~+/-]{12,}+=*)"
_BASIC = r"basic[ +]([a-z0-9+/]{6,}+=*)"


def find(data: bytes, lowered: str) -> Iterator[Span]:
    """Yield where each key, token or login is. `lowered` is `data` in lower case, as Latin-1."""
    edges = [edge for middle in encoded_files(data) for edge in middle]
    for start, end in (*_keys(data), *_after_schemes(data, lowered)):
        if bisect_right(edges, start) % 2 == 0:
            yield start, end
    if b"PRIVATE KEY" in data:
        yield from (found.span() for found in compiled(_PRIVATE_KEY).finditer(data))
    for found in compiled(_LOGIN).finditer(data):
        login = found[1]
        if b"\\" not in login and (b":" in login or credential_fields.is_random(login.decode())):
            yield found.span(1)


def encoded_files(data: bytes) -> Iterator[Span]:
    """Yield the middle of each image or other file in base64, where a shape is mere chance."""
    if len(data) < _SHORTEST_FILE:
        return
    letters, end = data.translate(_BASE64_LETTERS) + b" ", 0
    while end < len(data):
        probe = letters.find(b" ", end + _SHORTEST_FILE // 2)
        if probe < 0:
            return
        start, end = letters.rfind(b" ", 0, probe) + 1, probe
        if end - start >= _SHORTEST_FILE:
            yield start + _EDGE, end - _EDGE - (end - start) % 4


def may_hold_key(data: bytes, lowered: str) -> bool:
    """Whether `find` may find a key, as it is or once quotes and line ends are unescaped."""
    return any(_keys(data)) or any(_after_schemes(data, lowered)) or "-----begin " in lowered


def may_hold_login(data: bytes) -> bool:
    """Whether `find` may find a user and password in a URL."""
    return ord("@") in data and bool(compiled(_LOGIN).search(data))


def _keys(data: bytes) -> Iterator[Span]:
    """Yield where each key is. The pattern is slow, so it is tried only on long words."""
    padded = b" %b " % data
    letters, end, search = padded.translate(_KEY_LETTERS), 0, compiled(_KEY).search
    while (at := letters.find(_END_OF_LONG_WORD, end)) >= 0:
        position, end = letters.rfind(b" ", 0, at), at + len(_END_OF_LONG_WORD) - 1
        while found := search(padded, position, end):
            position = found.end()
            yield found.start(1) - 1, position - 1


def _after_schemes(data: bytes, lowered: str) -> Iterator[Span]:
    if "bearer" in lowered:
        for found in re.finditer(_BEARER, lowered, re.ASCII):
            token = data[found.start(1) : found.end()].rstrip(b".")
            if not credential_fields.is_words(token.rstrip(b"=").decode()):
                yield found.start(1), found.start(1) + len(token)
    if "basic" in lowered:
        for found in re.finditer(_BASIC, lowered):
            login = masks.decoded(data[found.start(1) : found.end()])
            if b":" in login and compiled(rb"[ -~]+").fullmatch(login):
                yield found.span(1)
