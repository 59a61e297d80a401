"""What a call means, apart from how it happened to be framed. Pure."""

import json
import re
from collections.abc import Hashable
from functools import lru_cache
from typing import Any
from urllib.parse import parse_qsl, unquote, urlsplit

from runreel.producers.sdk.calls import Call
from runreel.schemas import values
from runreel.schemas.providers.fast_json import parse

_ID_KEYS = ("id", "call_id", "tool_call_id", "tool_use_id", "toolUseId")
_MADE_UP = re.compile(r"(call|toolu|tooluse|pyd_ai|lc|adk)[_-][0-9a-f-]{24,}")
_LOOPBACK = ("127.0.0.1", "::1", "localhost")


def target(call: Call, any_host: bool) -> Hashable:
    """Make a key for whom a call is for.

    With `any_host` the host is left out: a model is the same model behind another gateway or port.
    """
    if call.http is None:
        return call.kind, call.name
    return _http_target(call.http.method, call.http.url, any_host)


@lru_cache(1024)
def _http_target(method: str, url: str, any_host: bool) -> Hashable:
    address = urlsplit(url)
    return method, None if any_host else host(url), address.path, tuple(_query(address.query))


def host(url: str) -> str:
    """Give a URL's host and port. Every loopback address, at any port, is "localhost"."""
    address = urlsplit(url)
    return "localhost" if address.hostname in _LOOPBACK else address.netloc


def content(call: Call) -> Hashable:
    """Make a key for what a call says, whatever its key order, boundary and made-up ids."""
    if call.http is None:
        return values.canonical(call.request)
    body = _body(call)
    return body if isinstance(body, bytes) else json.dumps(body, sort_keys=True)


def outline(call: Call) -> int:
    """Count the objects that a call's JSON opens, as a key that takes no parsing.

    Calls of equal content have equal outlines.
    """
    if call.http is None or re.search("boundary=|urlencoded", call.http.content_type or ""):
        return 0
    return (call.request or b"").count(b"{")


def comparable(call: Call) -> Any:
    """The whole call as plain JSON, for a comparison that allows for redaction."""
    if call.http is None:
        return [call.kind, call.name, json.loads(values.canonical(call.request) or "null")]
    url, body = urlsplit(call.http.url), _body(call)
    body = body.decode("latin-1") if isinstance(body, bytes) else body
    return json.loads(json.dumps([call.http.method, unquote(url.path), _query(url.query), body]))


def readable(call: Call, any_host: bool) -> Any:
    """The call as plain data, for a diff."""
    if call.http is None:
        return values.plain(call.request) if call.request else None
    body = _body(call)
    body = body.decode(errors="replace") if isinstance(body, bytes) else body
    url = urlsplit(call.http.url)
    shown = url._replace(scheme="", netloc="" if any_host else host(call.http.url)).geturl()
    return {"url": shown.removeprefix("//"), **(body if isinstance(body, dict) else {"body": body})}


def _body(call: Call) -> Any:
    assert call.http
    body, content_type = call.request or b"", call.http.content_type or ""
    if boundary := re.search(r'boundary="?([^";]+)', content_type):
        return body.replace(boundary[1].encode(), b"BOUNDARY")  # made up anew for each upload
    if content_type.startswith("application/x-www-form-urlencoded"):
        return _query(body.decode("latin-1"))
    parsed = parse(body)
    if isinstance(parsed, dict) and parsed.keys() & {"messages", "input", "contents"}:
        parsed.pop("prompt_cache_key", None)
        _renumber(parsed, {})
    return body if parsed is None else parsed


def _renumber(tree: Any, numbers: dict[str, str]) -> None:
    """Number in place the ids that frameworks make up, which only tie a tool call to its result."""
    if isinstance(tree, list):
        for item in tree:
            _renumber(item, numbers)
    elif isinstance(tree, dict):
        for key, value in sorted(tree.items()):
            if key in _ID_KEYS and isinstance(value, str) and _MADE_UP.match(value):
                tree[key] = numbers.setdefault(value, f"<made-up id {len(numbers) + 1}>")
            else:
                _renumber(value, numbers)


def _query(text: str) -> list[tuple[str, str]]:
    pairs = parse_qsl(text, keep_blank_values=True, encoding="latin-1")
    return sorted(pairs, key=lambda pair: pair[0])
