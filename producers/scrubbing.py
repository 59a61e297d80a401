"""Applies a Redactor to every part of an event, before it reaches the spool. Pure."""

import json
from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import replace
from typing import Any

from runreel.producers import credentials
from runreel.producers.redaction import Redactor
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
_SPOKEN = ("progress", "returned")  # the attributes that hold the user's data
_NOT_JSON = object()


def scrubbed(event: Event, redactor: Redactor) -> Event:
    """Raises whatever the user's function raises."""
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


def emptied(event: Event, reason: str) -> Event:
    """For when redaction fails: only what cannot hold the user's data is kept."""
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
    """The very same bytes, if there is nothing to hide."""
    if not data or not (fragments or redactor.may_touch(data)):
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
    return failure and Error(
        type=failure.type,
        value=body(failure.value, redactor),
        message=clean(redactor.text(failure.message)),
        traceback=failure.traceback and clean(redactor.text(failure.traceback)),
    )


def _is_plainly_clean(step: Step, redactor: Redactor) -> bool:
    """True of nearly every step when there are no rules, and spares making a copy of it."""
    if redactor.has_rules or step.error or not step.attributes.keys().isdisjoint(_SPOKEN):
        return False
    if step.format == "span" and redactor.text(step.name) != step.name:
        return False
    if http := step.http:
        about = "\n".join(['"', step.name, http.url, *http.headers])
        usual = "?" not in http.url + step.name and step.name.startswith(f"{http.method} ")
        if not (usual and about.isascii()) or redactor.may_touch(about.encode()):
            return False
    return not (
        (step.request and redactor.may_touch(step.request))
        or (step.response and redactor.may_touch(step.response))
    )


def _step(step: Step, redactor: Redactor) -> Step:
    if _is_plainly_clean(step, redactor):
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
            if pieces is None or name.lower() != "content-length"
            for part in (
                name,
                value if name.lower().startswith("content-") else clean(redactor.text(value)),
            )
        ]
        changes["http"] = replace(
            step.http, url=clean(redactor.url(step.http.url)), headers=headers
        )
        changes["name"] = clean(step.http.method + " " + redactor.url(step.name.partition(" ")[2]))
    elif step.format == "span":  # its name may hold a URL or an id
        changes["name"] = clean(redactor.text(step.name))
    spoken = {k: v for k, v in step.attributes.items() if k in _SPOKEN}
    changes["attributes"] = {**step.attributes} | {
        key: (body(value.encode(), redactor) or b"").decode(errors="replace")
        for key, value in spoken.items()
    }
    return replace(step, **changes)


def _response(step: Step, redactor: Redactor) -> list[bytes] | None:
    """Its new pieces, or None if it is unchanged."""
    if not step.response or not redactor.may_touch(step.response):
        return None
    if step.format == "values":
        pieces = step.response_pieces()
        new = [dump(item) + b"\n" for item in _stream(list(map(_parsed, pieces)), redactor)]
    elif step.http and (frames := framing.frames(step.response, step.http)):
        trees = [_parsed(frame.payload) for frame in frames]
        new = []
        for frame, old, tree in zip(frames, trees, _stream(trees, redactor), strict=True):
            if old is _NOT_JSON:
                new.append(body(frame.raw, redactor) or b"")
            else:
                new.append(frame.raw if tree == old else frame.holding(dump(tree)))
    else:
        new = [body(step.response, redactor) or b""]
    return None if b"".join(new) == step.response else new


def _stream(items: list[Any], redactor: Redactor) -> list[Any]:
    """A secret can be split over a stream's events, so each strand of fragments is joined first.

    A strand that changes is given whole in its first event.
    """
    items = [item if item is _NOT_JSON else json.loads(dump(item)) for item in items]
    strands: defaultdict[Hashable, list[tuple[Any, Any]]] = defaultdict(list)
    for position, item in enumerate(items):
        for strand, holder, key in (
            [((), items, position)] if isinstance(item, str) else _fragments(item, ())
        ):
            strands[strand].append((holder, key))
    for places in strands.values():
        whole = "".join(holder[key] for holder, key in places)
        if (redacted := redactor.tree(whole)) != whole:
            for holder, key in places:
                holder[key], redacted = redacted, ""
    return [item if item is _NOT_JSON else redactor.tree(item) for item in items]


def _fragments(tree: Any, strand: tuple[Hashable, ...]) -> Iterator[tuple[Hashable, Any, Any]]:
    if isinstance(tree, list):
        for item in tree:
            yield from _fragments(item, strand)
    elif isinstance(tree, dict):
        strand += tuple(str(v) for k, v in tree.items() if k.lower().endswith("index"))
        for key, value in tree.items():
            if isinstance(value, str) and key in _FRAGMENTS:
                yield (*strand, key), tree, key
            else:
                yield from _fragments(value, (*strand, key))


def _table(table: Mapping[str, str], redactor: Redactor) -> dict[str, str]:
    return {key: clean(str(value)) for key, value in redactor.tree(dict(table)).items()}


def _parsed(data: bytes) -> Any:
    try:
        return json.loads(data.decode(errors="surrogatepass"))
    except ValueError:
        return _NOT_JSON
