"""Spans as events. Each depends on its span alone, so any gateway may take any span, twice.

A span is one Step, whose `request` is its attributes and whose `response` is the rest of it. Each
resource of a trace is one RunStarted. stream/spans/traces.py derives the run from the set of them.
"""

import json
import re
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

from runreel.producers.ids import minted_at
from runreel.producers.otlp import roles
from runreel.producers.otlp.span import ERROR, Attributes, Span
from runreel.producers.redaction import credential_fields, credentials
from runreel.schemas import values
from runreel.schemas.events import REDACTED, Error, Event, RunStarted, Step, clean
from runreel.schemas.trajectory import FROM_SPANS
from runreel.settings import fingerprint

FORMAT = "span"
READ_ONLY = FROM_SPANS
_NO_SERVICE = "unknown_service"
_REST = (
    *("name", "scope", "kind", "status", "status_message", "events", "links", "trace_state"),
    *("flags", "dropped_attributes", "dropped_events", "dropped_links"),
)
_HEADER = re.compile(r"\.(?:headers?|metadata)\.([^.]+)$")
_NAMED_ERROR = re.compile(r"([\w.]*(?:Error|Exception)): ?(.*)", re.DOTALL)


def runs(spans: Iterable[Span], service: str | None = None) -> dict[str, list[Event]]:
    """The events of each trace, by its id. `service` is for resources that name none."""
    by_trace: defaultdict[str, list[Event]] = defaultdict(list)
    for trace_id, event in events(spans, service):
        by_trace[trace_id].append(event)
    return dict(by_trace)


def events(spans: Iterable[Span], service: str | None = None) -> Iterator[tuple[str, Event]]:
    """Each span's step with its trace's id, after one start for each resource of that trace."""
    sent: set[tuple[str, str]] = set()
    last: Attributes | None = None
    starts: dict[str | None, RunStarted] = {}  # of the last resource, by caller
    for span in spans:
        if span.resource is not last:
            last, starts = span.resource, {}
        caller = _caller(span)
        if caller not in starts:
            starts[caller] = _started(span.resource, service, caller)
        started = starts[caller]
        if (span.trace_id, started.source) not in sent:
            sent.add((span.trace_id, started.source))
            yield span.trace_id, started
        yield span.trace_id, _step(span, started.source)


def span_of(trace_id: str, step: Step, started: RunStarted | None) -> Span:
    """The span that a step was made of, less what redaction or a limit took out."""
    resource: dict[str, Any] = {}
    if started:
        resource = {"service.name": started.service, **started.tags}
        for key in json.loads(started.attributes.get("typed_tags", "[]")):
            with suppress(KeyError, ValueError):
                resource[key] = values.decode(resource[key].encode(), strict=False)
    rest = values.decode(step.response or b"{}", strict=False)
    return Span(
        trace_id=trace_id,
        span_id=step.source,
        parent_id=step.parent_source,
        started_us=step.started_us,
        ended_us=step.ended_us,
        attributes=values.decode(step.request or b"{}", strict=False),
        resource=resource,
        name=rest.get("name", step.name),
        **{name: rest[name] for name in _REST if name in rest and name != "name"},
    )


def _caller(span: Span) -> str | None:
    """The SDK's run whose `traceparent` began this trace. It names a step, not a random span."""
    if not (span.parent_id or "").startswith("0" * 10):
        return None
    run_id = re.sub(r"(.{8})(.{4})(.{4})(.{4})", r"\1-\2-\3-\4-", span.trace_id, count=1)
    return None if minted_at(run_id) is None else run_id


def _started(resource: Attributes, service: str | None, caller: str | None) -> RunStarted:
    named = roles.text(resource, "service.name") or _NO_SERVICE
    named = clean(service if service and named.startswith(_NO_SERVICE) else named)
    kept = dict(sorted(_without_credentials(resource).items()))
    tags = {
        clean(k): clean(v) if isinstance(v, str) else _dump(v).decode() for k, v in kept.items()
    }
    typed = [clean(key) for key, value in kept.items() if not isinstance(value, str)]
    return RunStarted(
        source=f"resource-{fingerprint(json.dumps([named, caller, tags]))}",
        service=named,
        version=tags.get("service.version"),
        tags=tags,
        parent_run_id=caller,
        open_ended=True,
        inexact=READ_ONLY,
        attributes={"typed_tags": json.dumps(typed)} if typed else {},
    )


def _step(span: Span, resource: str) -> Step:
    role = roles.role(span.attributes)
    rest = {name: part for name in _REST if (part := getattr(span, name))}
    if span.events:
        rest["events"] = [
            {**event, "attributes": _without_credentials(event["attributes"])}
            for event in span.events
        ]
    name = (role == "tool" and roles.tool(span.attributes)) or span.name
    return Step(
        source=span.span_id,
        seq=0,
        kind=role if role == "model" or role == "tool" else "value",
        name=clean(credentials.redact_text(name)),
        format=FORMAT,
        parent_source=span.parent_id,
        parent_seq=0 if span.parent_id else None,
        started_us=span.started_us,
        ended_us=span.ended_us,
        request=_dump(_without_credentials(span.attributes)),
        response=_dump(rest),
        error=_error(span),
        attributes={"resource": resource},
    )


def _error(span: Span) -> Error | None:
    """An exception that was recorded on a span that did not fail was handled."""
    if span.status != ERROR:
        return None
    raised = [event["attributes"] for event in span.events if event["name"] == "exception"]
    said = {**span.attributes, **(raised[-1] if raised else {})}
    named = _NAMED_ERROR.fullmatch(span.status_message)
    kind, message = named.groups() if named else ("Error", span.status_message)
    kind = roles.text(said, "exception.type", "error.type") or kind
    traceback = roles.text(said, "exception.stacktrace")
    return Error(
        type=clean(kind.rpartition(".")[2]),
        message=clean(roles.text(said, "exception.message") or message),
        traceback=traceback and clean(traceback),
    )


def _without_credentials(attributes: Attributes) -> dict[str, Any]:
    """The SDK never records a request's headers, but instrumentations do."""
    kept = dict(attributes)
    for key, value in attributes.items():
        if _is_credential(key, value):
            kept[key] = REDACTED
        elif isinstance(value, str) and key.endswith(("headers", "parameters")):
            kept[key] = credentials.redact_text(value)
    return kept


def _is_credential(key: str, value: object) -> bool:
    if not isinstance(value, str | list):
        return False
    if header := _HEADER.search(key):
        return credentials.is_secret(header[1].lower())
    kind, listed = credential_fields.kind_of(key), value if isinstance(value, list) else [value]
    return bool(kind) and any(credential_fields.holds(kind, str(each)) for each in listed)


def _dump(value: object) -> bytes:
    """The Packer applies max_payload_bytes."""
    data = values.encode(value, max_bytes=sys.maxsize).data
    return data if data.isascii() else clean(data.decode(errors="surrogatepass")).encode()
