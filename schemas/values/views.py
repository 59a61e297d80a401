"""Typed JSON as people read it and as replay compares it. No class is needed for either."""

import json
from typing import Any

from runreel.schemas.events import clean
from runreel.schemas.values.standard import TAG

_MAPPINGS = ("dict", "OrderedDict", "Counter", "mappingproxy", "defaultdict")


def plain(data: bytes) -> Any:
    """Read typed JSON as ordinary JSON, without its types."""
    return _read(data, _PLAIN)


def text(data: bytes | None) -> str | None:
    """Show a typed value: a string as itself, and anything else as JSON. Never raises."""
    if data is None:
        return None
    try:
        value = plain(data)
        return clean(value if isinstance(value, str) else _write_text(value))
    except (ValueError, TypeError, LookupError, RecursionError):
        return data.decode(errors="replace")


def canonical(data: bytes | None) -> str:
    """Write a typed value in the form in which replay compares it.

    Values that mean the same give the same text, whatever their key order and their classes'
    modules.
    """
    if data is None:
        return ""
    return _write_sorted(_read(data, _UNFRAMED))


def _read(data: bytes, decoder: json.JSONDecoder) -> Any:
    return decoder.decode(data.decode(json.detect_encoding(data), "surrogatepass"))


def _without_type(node: dict[str, Any]) -> Any:
    form = node.get(TAG)
    if form is None:
        return node
    if form in _MAPPINGS:
        return {key if isinstance(key, str) else json.dumps(key): v for key, v in node["v"]}
    if form == "exception":
        return f"{node['class']}({', '.join(map(repr, node['v']))})"
    if form == "int" and len(node["v"]) < 1000:
        return int(node["v"], 16)
    if form in ("datetime", "time") and isinstance(node["v"], list):
        return node["v"][0]
    return node["v"] | node["extra"] if "extra" in node else node["v"]


def _without_framing(node: dict[str, Any]) -> Any:
    if TAG in node:
        node.pop("module", None)
        node.pop("unset", None)
        if node[TAG] == "description":  # it may hold a memory address
            node.pop("v", None)
        if node[TAG] in _MAPPINGS and node[TAG] != "OrderedDict":
            node["v"].sort(key=lambda pair: json.dumps(pair[0], sort_keys=True))
    return node


# Given any option, `json.loads` and `json.dumps` would make one of these for each call.
_PLAIN = json.JSONDecoder(object_hook=_without_type)
_UNFRAMED = json.JSONDecoder(object_hook=_without_framing)
_write_text = json.JSONEncoder(ensure_ascii=False).encode
_write_sorted = json.JSONEncoder(sort_keys=True).encode
