"""Puts the events of an imported run together, around its steps. Pure."""

import json
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence, Sized
from dataclasses import dataclass, field
from typing import Any

from runreel.producers.importers.fields import BadRecord, text
from runreel.producers.redaction.redactor import Redactor
from runreel.producers.sdk.recording import encode
from runreel.schemas.events import (
    JUDGE_SOURCE,
    Error,
    Event,
    Label,
    RunEnded,
    RunStarted,
    Step,
    Usage,
    as_text,
)
from runreel.schemas.messages import Batch
from runreel.schemas.providers import usage
from runreel.schemas.trajectory import FROM_TRACE, FROM_TRANSCRIPT
from runreel.settings import CaptureSettings, Limits

SOURCE = "import"
_LAST_SEQ = (1 << 31) - 1


@dataclass(frozen=True, kw_only=True)
class Outline:
    """What is known of a run, apart from its steps."""

    agent: str | None = None
    version: str | None = None
    conversation_id: str | None = None
    parent_run_id: str | None = None
    started_us: int | None = None
    ended_us: int | None = None
    input: Any = None
    output: Any = None
    error: Error | None = None
    tags: Mapping[str, object] = field(default_factory=dict)
    labels: Mapping[str, object] = field(default_factory=dict)


def batch(
    run_id: str, format: str, outline: Outline, steps: Sequence[Step], settings: CaptureSettings
) -> Batch:
    """All of a run's events. No identity depends on their number, so a longer copy merges in."""
    check_length(steps, "steps", settings)
    tags, labels = tables(outline)
    counts = Counter(step.source for step in steps)
    events: list[Event] = [
        RunStarted(
            source=SOURCE,
            at_us=outline.started_us,
            service=as_text(settings.service),
            version=settings.version or outline.version,
            agent=outline.agent,
            input=payload(outline.input, settings),
            tags=tags,
            parent_run_id=outline.parent_run_id,
            conversation_id=outline.conversation_id,
            inexact=FROM_TRACE if counts.keys() - {SOURCE} else FROM_TRANSCRIPT,
            attributes={"imported": format},
        ),
        *steps,
        RunEnded(
            source=SOURCE,
            seq=_LAST_SEQ,
            at_us=outline.ended_us,
            output=payload(outline.output, settings),
            error=outline.error,
            step_counts=dict(counts),
        ),
    ]
    return Batch(run_id, [*events, *_label_events(labels)])


def _label_events(labels: Mapping[str, str]) -> Iterator[Label]:
    """What a judge said of an exported run stays a judge's word, which any later one replaces."""
    for name, value in labels.items():
        judged = name.partition(".judge")[0]
        is_judges = f"{judged}.judge.model" in labels
        if is_judges and name == f"{judged}.judged_by":  # it is derived
            continue
        is_judges &= name != judged or f"{name}.judged_by" in labels
        source = f"{JUDGE_SOURCE}{0:020}" if is_judges else SOURCE
        yield Label(source=f"{source}:{name:.100}", name=name, value=value)


def check_length(items: Sized, noun: str, limits: Limits) -> None:
    """Raises BadRecord if a run has more of these than `max_steps`."""
    if len(items) > limits.max_steps:
        raise BadRecord(f"it has more than max_steps ({limits.max_steps:,}) {noun}")


def usage_fields(used: Usage | None, attributes: Mapping[str, str] | None = None) -> dict[str, Any]:
    """A step's `usage`, and its `attributes` with whatever else decides its price."""
    return {
        "usage": used and usage.without_items(used),
        "attributes": {**(attributes or {}), **usage.as_attributes(used)},
    }


def tables(outline: Outline) -> tuple[dict[str, str], dict[str, str]]:
    """The tags and the labels, as they are stored."""
    tags = {as_text(k): text(v) or "" for k, v in sorted(outline.tags.items()) if v is not None}
    return tags, {as_text(k): as_text(v) for k, v in sorted(outline.labels.items())}


def redacted(trees: Sequence[Any], settings: CaptureSettings) -> list[Any]:
    """The values with secrets hidden. Raises BadRecord if the user's redaction raises."""
    redactor = Redactor(settings)
    try:  # twice, so that what a path hides is hidden earlier on too
        for _ in range(1 + redactor.learns):
            hidden = [redactor.tree(tree) for tree in trees]
    except Exception as error:
        raise BadRecord(f"redaction raised {type(error).__name__}") from error
    return hidden


def payload(value: Any, limits: Limits) -> bytes | None:
    """The value as a step stores it. Raises BadRecord if it passes a limit."""
    if value is None:
        return None
    data, problem = encode(value, limits)
    if problem:
        raise BadRecord(problem)
    return data


def reply(message: Mapping[str, Any], model: str | None, finish_reason: str | None) -> bytes:
    """The response of a step whose format is "chat"."""
    known = {"model": model, "finish_reason": finish_reason}
    return dump({**message, **{name: value for name, value in known.items() if value}})


def dump(value: object) -> bytes:
    """Compact JSON, which keeps a lone surrogate."""
    written = json.dumps(value, ensure_ascii=False, separators=(",", ":"))
    return written.encode(errors="backslashreplace")  # which is also JSON's escape for a surrogate
