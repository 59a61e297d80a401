"""Says how two steps or outcomes differ: in their values only, or in their form. Pure."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from runreel.producers.sdk.calls import Call
from runreel.replayer.matching import diffs, tolerance
from runreel.schemas import deltas, values
from runreel.schemas.events import clean
from runreel.schemas.providers import messages, provider_at
from runreel.schemas.providers.fast_json import parse
from runreel.schemas.providers.provider import UNREADABLE
from runreel.schemas.readings import Reading
from runreel.schemas.trajectory import RecordedStep, Trajectory
from runreel.viewer.drawing import Data

_UNREADABLE = (ValueError, TypeError, LookupError, RecursionError, deltas.BrokenDelta)


class Content(NamedTuple):
    """What is compared of a step or an outcome, by name. What is absent is left out."""

    formed: Data
    """A missing field, another type or an empty answer here changes a run's course."""
    worded: Data
    """Any difference here is one of values."""


def of_step(step: RecordedStep, reading: Reading, asked: bool, settings: bool) -> Content:
    """A step's answer; with `asked` its request, and with `settings` a model's options too."""
    event, worded = step.event, dict[str, Any]()
    formed: Data = {"error": reading.error}
    if step.kind == "model":
        text, calls = _said(reading)
        (worded if calls else formed)["output"] = _parsed(text)
        formed["calls"] = [_parsed(arguments.strip() or "{}") for arguments in calls] or None
        worded |= {"model": reading.model, "finish_reason": reading.finish_reason}
        worded |= {"input": reading.input if asked else None}
        worded |= _settings(step) if asked and settings else {}
    else:
        formed["output"] = _whole(step, reading.output, is_request=False)
        if asked:
            formed["input"] = _whole(step, reading.input, is_request=True)
            worded["url"] = event.http.url if event.http else None
        worded["status"] = event.http.status if event.http else None
    return Content(_present(formed), _present(worded))


def whole_prompt(step: RecordedStep) -> list[str]:
    """All that a model was told, without the ids that differ in every run. Empty if unreadable."""
    with suppress(*_UNREADABLE, *UNREADABLE):
        if step.kind == "model":
            body, http = parse(step.request), step.event.http
            provider = provider_at(http.url) if http else None
            said = provider.prompt(body) if provider else body["messages"]
            return [
                " ".join(
                    [
                        f"{each.role}: {each.text}",
                        *(f"{c.name}({c.arguments})" for c in each.tool_calls),
                    ]
                )
                for raw in said
                for each in messages.read_message(raw)
            ]
    return []


def of_input(run: Trajectory) -> Content:
    """All of what a run was given."""
    return Content(_present({"input": _typed(run.started.input if run.started else None)}), {})


def of_outcome(run: Trajectory) -> Content:
    """All of what a run returned or raised."""
    output = _typed(run.ended.output if run.ended else None)
    return Content(_present({"output": output, "error": run.error and str(run.error)}), {})


def of_texts(texts: Mapping[str, str | None]) -> Content:
    """An outcome of which only the texts are kept, by name."""
    return Content(_present({name: _parsed(text) for name, text in texts.items()}), {})


def between(old: Content, new: Content) -> Data:
    """Give a row's `change`: `same`, `text` if only values differ, or `path` if the form does.

    Unless it is `same`, `diff` has the first few differences of any kind, and `lone` the fields,
    at any depth, that only one side has.
    """
    try:
        diff = diffs.lines(old.formed | old.worded, new.formed | new.worded)
        unlike = list(_unlike("", old.formed, new.formed)) if diff else []
    except RecursionError:
        return {"change": "text", "diff": ["It is nested too deeply to compare."], "lone": []}
    if not diff:
        return {"change": "same"}
    lone = [each for each in unlike if "." in each[0] and None in (each[1], each[2])]
    sides = ({path: both[n] for path, *both in lone if both[n] is not None} for n in (0, 1))
    return {
        "change": "path" if unlike else "text",
        "diff": [clean(line) for line in diff],
        "lone": [clean(line) for line in diffs.lines(*sides)],
    }


def _unlike(path: str, old: Any, new: Any) -> Iterator[tuple[str, Any, Any]]:
    """Yield each place where the form differs. A field that is null counts as missing."""
    if _form(old) != _form(new):
        yield path, old, new
    elif isinstance(old, dict):
        keys = [*(old | new)]
        if "." in path and all(_has_own_ids(*pair) for pair in ((old, new), (new, old))):
            keys = [key for key in keys if (key in old and key in new) or not _is_an_id(key)]
        for key in keys:
            yield from _unlike(f"{path}.{key}" if path else key, old.get(key), new.get(key))
    elif isinstance(old, list) and len(old) == len(new):
        for index, pair in enumerate(zip(old, new, strict=True)):
            yield from _unlike(f"{path}[{index}]", *pair)
    elif isinstance(old, list):
        yield from _lacking(path, old, new)
        yield from ((place, b, a) for place, a, b in _lacking(path, new, old))


def _lacking(path: str, whole: list[Any], other: list[Any]) -> Iterator[tuple[str, Any, Any]]:
    """The fields that all records in one list have, and a record in the other lacks."""
    if all(isinstance(each, dict) for each in (*whole, *other)):
        usual = [key for key in whole[0] if all(each.get(key) is not None for each in whole)]
        for index, each in enumerate(other):
            missing = (key for key in usual if each.get(key) is None)
            yield from ((f"{path}[{index}].{key}", whole[0][key], None) for key in missing)


def _has_own_ids(own: Data, other: Data) -> bool:
    """Records that are keyed by ids have other keys in every run."""
    return any(_is_an_id(key) and key not in other for key in own)


def _is_an_id(key: str) -> bool:
    return bool(re.search(r"\d\d", key))


def _form(value: Any) -> object:
    kind = float if type(value) is int else type(value)
    return kind, bool(value) if isinstance(value, list | str) else None


def _present(named: Data) -> Data:
    return {name: value for name, value in named.items() if value is not None}


def _parsed(text: Any) -> Any:
    parsed = parse(text) if isinstance(text, str) and text.lstrip()[:1] in ("[", "{") else None
    return text if parsed is None else parsed


def _typed(data: bytes | None) -> Any:
    with suppress(*_UNREADABLE):
        return data and _parsed(values.plain(data))
    return values.text(data)


def _whole(step: RecordedStep, text: str | None, is_request: bool) -> Any:
    """From the bytes, since the text is cut when it is long, and shows 1 and "1" alike."""
    with suppress(*_UNREADABLE):
        data = step.request if is_request else step.response
        if data and step.event.format == "value":
            return _typed(data)
        if data and step.event.http:
            return _parsed(data.decode(errors="backslashreplace"))
    return _parsed(text)


def _said(reading: Reading) -> tuple[str | None, list[str]]:
    """A model's words, and each call's arguments. A stored reading has those only in its text."""
    if reading.answer is not None:
        return reading.answer, [call.arguments for call in reading.tool_calls]
    text, calls = reading.output, list[str]()
    for call in reversed(reading.tool_calls):
        text, _, arguments = (text or "").rpartition(f"→ {call.name}(")
        calls.insert(0, arguments.removesuffix(")"))
        text = text.removesuffix("\n")
    return text, calls


def _settings(step: RecordedStep) -> Data:
    with suppress(*_UNREADABLE):
        if request := tolerance.split(Call("http", step.name, step.request, step.event.http)):
            return {part: request.parts[part] for part in (tolerance.TOOLS, tolerance.PARAMETERS)}
    return {}
