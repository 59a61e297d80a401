"""Applies a Redactor to every part of an event, before it reaches the spool. Pure."""

import json
from collections import defaultdict
from collections.abc import Hashable, Mapping
from dataclasses import replace
from functools import lru_cache
from typing import Any

from runreel.producers.redaction import credentials
from runreel.producers.redaction.redactor import Redactor
from runreel.schemas import framing
from runreel.schemas.events import Error, Event, Label, RunEnded, RunStarted, Step, clean
from runreel.schemas.values.writing import dump

_FRAGMENTS = (
    "arguments",
    "content",
    "delta",
    "input",
    "partial_json",
    "reasoning_content",
    "text",
    "thinking",
)
_BODY_CHECK_HEADERS = (  # headers that clients check a body against
    *("content-length", "content-md5", "content-digest", "repr-digest"),
    *("x-amz-crc32", "x-amz-checksum-", "x-goog-hash"),
)
_USER_DATA_ATTRIBUTES = ("progress", "returned")  # the attributes that hold the user's data
_NOT_JSON = object()
_Places = list[tuple[Any, Any]]
"""Where the fragments of one text are: each in a list or an object, under an index or a key."""


def redact_event(event: Event, redactor: Redactor) -> Event:
    """Redact every part of an event. Raises whatever the user's function raises."""
    if isinstance(event, Step):
        return _step(event, redactor)
    if isinstance(event, RunStarted):
        conversation = event.conversation_id and clean(redactor.text(event.conversation_id))
        content, tags = body(event.input, redactor), _table(event.tags, redactor)
        return replace(event, input=content, tags=tags, conversation_id=conversation)
    if isinstance(event, RunEnded):
        output = body(event.output, redactor, fragments="yielded" in event.attributes)
        return replace(event, output=output, error=error(event.error, redactor))
    if isinstance(event, Label):
        return replace(event, value=clean(redactor.text(event.value)))
    return event


def without_user_data(event: Event, reason: str) -> Event:
    """Strip an event of all that could hold the user's data, for when redaction has failed."""
    failure = getattr(event, "error", None)
    bare = failure and Error(type=failure.type, message="")
    if isinstance(event, Step):
        name = "span" if event.format == "span" else event.name
        name = event.http.method if event.http else name
        parts: dict[str, Any] = {
            "request": None,
            "response": None,
            "pieces": [],
            "http": None,
            "attributes": {},
        }
        return replace(event, name=name, error=bare, inexact=reason, **parts)
    if isinstance(event, RunStarted):
        return replace(event, input=None, tags={}, conversation_id=None, inexact=reason)
    if isinstance(event, RunEnded):
        return replace(event, output=None, error=bare, inexact=reason)
    return replace(event, value="") if isinstance(event, Label) else event


def body(data: bytes | None, redactor: Redactor, fragments: bool = False) -> bytes | None:
    """Redact a payload of JSON, a form or text. With nothing to hide, the same bytes come back.

    `fragments` says that it is a list of a stream's items, over which a secret may be split.
    """
    if not data or not (fragments or redactor.may_redact(data)):
        return data
    tree = _parsed(data)
    if tree is _NOT_JSON:
        text = data.decode(errors="surrogateescape")
        redact = redactor.form if credentials.is_form(text) else redactor.text
        return redact(text).encode(errors="surrogateescape")
    redacted = (
        _stream(tree, redactor) if fragments and isinstance(tree, list) else redactor.tree(tree)
    )
    written = dump(redacted)
    return data if written == data or written == dump(tree) else written


def error(failure: Error | None, redactor: Redactor) -> Error | None:
    """Redact an error's value, message and traceback."""
    return failure and Error(
        type=failure.type,
        value=body(failure.value, redactor),
        message=clean(redactor.text(failure.message)),
        traceback=failure.traceback and clean(redactor.text(failure.traceback)),
    )


def _has_nothing_to_redact(step: Step, redactor: Redactor) -> bool:
    """Whether a quick look shows that a step has nothing to redact.

    True of nearly every step when there are no rules, and spares making a copy of it.
    """
    if (
        redactor.has_rules
        or step.error
        or not step.attributes.keys().isdisjoint(_USER_DATA_ATTRIBUTES)
    ):
        return False
    if step.format == "span" and redactor.text(step.name) != step.name:
        return False
    about = ""
    if http := step.http:
        about = "\n".join(['"', step.name, http.url, *http.headers[1::2]])
        usual = "?" not in http.url + step.name and step.name.startswith(f"{http.method} ")
        if not (usual and about.isascii()):
            return False
    return not (
        redactor.may_redact(about.encode(), step.request or b"", step.response or b"")
        or _may_redact_fragments(step, redactor)
    )


def _may_redact_fragments(step: Step, redactor: Redactor) -> bool:
    """Whether a credential may be split between a stream's events, where its bytes hide it."""
    if (trees := _parse_server_sent_events(step)) is None:
        if not (events := _events(step)):
            return False
        trees = [_parsed(event.payload) for event in events]
    strands = _strands(trees)
    return redactor.may_redact(*(dump(_joined(places)) for places in strands if len(places) > 1))


def _parse_server_sent_events(step: Step) -> list[Any] | None:
    """Parse in one call the usual stream, whose every event is one line of JSON, or give None."""
    if not (step.http and step.response and step.response.startswith((b"data:", b"event:"))):
        return None
    lines = [line[5:] for line in step.response.splitlines() if line.startswith(b"data:")]
    if lines and lines[-1].strip() == b"[DONE]":
        lines.pop()
    trees = _parsed(b"[%b]" % b",".join(lines))
    return trees if isinstance(trees, list) and len(trees) == len(lines) else None


def _events(step: Step) -> list[framing.Frame] | None:
    """Split a streamed response into its events. None means that it is no stream."""
    if not step.response:
        return None
    if step.format == "values":
        return [framing.Frame(piece, piece) for piece in step.response_pieces()]
    if step.http is None:
        return None
    if step.response.startswith(b"{"):
        first = step.response[: step.response.find(b"\n") + 1]
        if len(first) in (0, len(step.response)) or _parsed(first) is _NOT_JSON:
            return None
        return [framing.Frame(line, line) for line in step.response.splitlines(keepends=True)]
    return framing.frames(step.response, step.http)


def _step(step: Step, redactor: Redactor) -> Step:
    if _has_nothing_to_redact(step, redactor):
        return step
    changes: dict[str, Any] = {"error": error(step.error, redactor)}
    if step.delta is None:  # an importer redacts before it makes deltas
        changes["request"] = body(step.request, redactor)
    pieces = _response(step, redactor)
    if pieces is not None:
        times = list(step.piece_us[: len(pieces)])
        changes["response"], changes["pieces"] = b"".join(pieces), [len(piece) for piece in pieces]
        changes["piece_us"] = times + times[-1:] * (len(pieces) - len(times))
    if step.http:
        if redactor.has_rules and step.response and step.http.header("content-encoding"):
            raise ValueError("the response's content encoding cannot be undone")
        headers = [
            part
            for name, value in step.http.header_pairs
            if pieces is None or not name.lower().startswith(_BODY_CHECK_HEADERS)
            for part in (
                name,
                value if _describes_body(name) else clean(redactor.text(value)),
            )
        ]
        changes["http"] = replace(
            step.http, url=clean(redactor.url(step.http.url)), headers=headers
        )
        changes["name"] = clean(step.http.method + " " + redactor.url(step.name.partition(" ")[2]))
    elif step.format == "span":  # its name may hold a URL or an id
        changes["name"] = clean(redactor.text(step.name))
    spoken = {k: v for k, v in step.attributes.items() if k in _USER_DATA_ATTRIBUTES}
    changes["attributes"] = {**step.attributes} | {
        key: (body(value.encode(), redactor) or b"").decode(errors="replace")
        for key, value in spoken.items()
    }
    return replace(step, **changes)


def _describes_body(header: str) -> bool:
    return header.lower().startswith("content-") and header.lower() != "content-location"


def _response(step: Step, redactor: Redactor) -> list[bytes] | None:
    """Redact a step's response, and give its new pieces. None means that it is unchanged."""
    if not step.response or not (
        redactor.may_redact(step.response) or _may_redact_fragments(step, redactor)
    ):
        return None
    if frames := _events(step):
        trees = [_parsed(frame.payload) for frame in frames]
        new = []
        for frame, old, tree in zip(frames, trees, _stream(trees, redactor), strict=True):
            if old is _NOT_JSON:
                new.append(body(frame.raw, redactor) or b"")
            elif tree == old:
                new.append(frame.raw)
            else:
                is_line = frame.raw is frame.payload
                new.append(dump(tree) + b"\n" if is_line else frame.holding(dump(tree)))
    else:
        new = [body(step.response, redactor) or b""]
    return None if b"".join(new) == step.response else new


def _stream(items: list[Any], redactor: Redactor) -> list[Any]:
    """Redact a stream's parsed events.

    A secret can be split over them, so each strand of fragments is joined first. A strand that
    changes is given whole in its first event.
    """
    items = [item if item is _NOT_JSON else json.loads(dump(item)) for item in items]
    for places in _strands(items):
        whole = _joined(places)
        if (redacted := redactor.tree(whole)) != whole:
            for holder, key in places:
                holder[key], redacted = redacted, ""
    return [item if item is _NOT_JSON else redactor.tree(item) for item in items]


def _strands(items: list[Any]) -> list[_Places]:
    strands: defaultdict[Hashable, _Places] = defaultdict(list)
    for position, item in enumerate(items):
        if isinstance(item, str):
            strands[()].append((items, position))
        else:
            _add_fragments(item, (), strands)
    return list(strands.values())


def _add_fragments(
    tree: Any, strand: tuple[Hashable, ...], strands: defaultdict[Hashable, _Places]
) -> None:
    if isinstance(tree, list):
        for item in tree:
            _add_fragments(item, strand, strands)
    elif isinstance(tree, dict):
        for key in _indexes(*tree):
            strand += (str(tree[key]),)
        for key, value in tree.items():
            if (kind := type(value)) is str:
                if key in _FRAGMENTS:
                    strands[*strand, key].append((tree, key))
            elif kind is dict or kind is list:
                _add_fragments(value, (*strand, key), strands)


@lru_cache(256)
def _indexes(*keys: str) -> tuple[str, ...]:
    return tuple(key for key in keys if key.lower().endswith("index"))


def _joined(places: _Places) -> str:
    return "".join([holder[key] for holder, key in places])


def _table(table: Mapping[str, str], redactor: Redactor) -> dict[str, str]:
    return {key: clean(str(value)) for key, value in redactor.tree(dict(table)).items()}


def _parsed(data: bytes) -> Any:
    try:
        return json.loads(data.decode(errors="surrogatepass"))
    except ValueError:
        return _NOT_JSON
