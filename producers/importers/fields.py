"""Reads the fields that many formats share, however each spells them. Pure."""

import datetime as dt
import json
import math
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from runreel.schemas.events import as_text

_EPOCH = dt.datetime(1970, 1, 1, tzinfo=dt.UTC)
_YEAR_10000_US = 253_402_300_800_000_000
_UNIQUE = re.compile(r"[0-9a-f]{8}(-?[0-9a-f]{4}){3}-?[0-9a-f]{12}", re.IGNORECASE)
_TRUTH = {"true": True, "1": True, "1.0": True, "false": False, "0": False, "0.0": False}


class BadRecord(ValueError):
    """A record cannot be imported. The message says why, and other records go on."""


def first(table: Any, *names: str) -> Any:
    """The first of these fields that has a value."""
    if isinstance(table, dict):
        for name in names:
            if not is_missing(table.get(name)):
                return table[name]
    return None


def is_missing(value: Any) -> bool:
    """Whether a field has no value. Data frames write NaN for that, and spreadsheets nothing."""
    return value is None or value == "" or (isinstance(value, float) and math.isnan(value))


def parsed(value: Any) -> Any:
    """What a string holds, if that is JSON."""
    try:
        return json.loads(value)
    except (TypeError, ValueError, RecursionError):  # models do write broken JSON
        return value


def unwrapped(value: Any) -> Any:
    """The object that an export kept as JSON in a string, even twice over. Other text stays."""
    for _ in range(2):
        if isinstance(value, str) and value.startswith(("{", "[", '"')):
            value = parsed(value)
    return value


def table(value: Any) -> dict[str, Any]:
    """The object, or an empty one, for a field that a run can do without."""
    value = unwrapped(value)
    return value if isinstance(value, dict) else {}


def objects(value: Any, name: str) -> list[dict[str, Any]]:
    """The list, or an empty one for None. Raises BadRecord unless it holds only objects."""
    if value is None:
        return []
    if not isinstance(value, list) or not all(isinstance(item, dict) for item in value):
        raise BadRecord(f"{name} must be a list of objects")
    return value


def text(value: Any) -> str | None:
    """A field as text, or None. A whole float loses the ".0" that a data frame gave it."""
    if is_missing(value):
        return None
    return as_text(int(value) if isinstance(value, float) and value.is_integer() else value)


def scalars(*tables: Any) -> dict[str, Any]:
    """The fields that are plain enough to be tags."""
    items = (item for each in tables for item in table(each).items())
    return {name: value for name, value in items if isinstance(value, str | int | float)}


def is_unique(identifier: str | None) -> bool:
    """Whether it is a UUID or a trace id. Any other may mean another run in another file."""
    return bool(identifier and _UNIQUE.fullmatch(identifier) and identifier.strip("0-"))


def instant_us(value: Any, name: str) -> int | None:
    """From ISO 8601, which is UTC unless it says, or from seconds to nanoseconds since 1970."""
    if is_missing(value):
        return None
    with suppress(TypeError, ValueError, OverflowError):
        if isinstance(value, str) and not re.fullmatch(r"\d{9,}(\.\d+)?", value):
            moment = dt.datetime.fromisoformat(value.strip().upper().removesuffix(" UTC"))
            moment = moment.replace(tzinfo=moment.tzinfo or dt.UTC)
            at = (moment - _EPOCH) // dt.timedelta(microseconds=1)
        else:  # from 1973 on, the size of the number tells its unit
            number = float(value)
            units = ((1e11, 1e6), (1e14, 1e3), (1e17, 1), (1e20, 1e-3))
            at = next((round(number * unit) for below, unit in units if number < below), -1)
        if 0 <= at < _YEAR_10000_US:
            return at
    raise BadRecord(f"{name} must be an ISO 8601 time or a time since 1970, not {value!r:.60}")


def outcome_labels(record: Mapping[str, Any]) -> dict[str, object]:
    """The labels that a record's `reward` and `success` give."""
    labels = reward_labels(record.get("reward"))
    if not is_missing(success := record.get("success")):
        if str(success).lower() not in _TRUTH:
            raise BadRecord(f"success must be true or false, not {success!r:.60}")
        labels["success"] = _TRUTH[str(success).lower()]
    return labels


def reward_labels(reward: Any) -> dict[str, object]:
    """The labels for a reward. Only a full one is a success, and a partial one is kept too."""
    if is_missing(reward):
        return {}
    try:
        score = float(reward)
    except (TypeError, ValueError, OverflowError):
        raise BadRecord(f"the reward must be a number, not {reward!r:.60}") from None
    if math.isnan(score):
        return {}
    if math.isinf(score):
        raise BadRecord("the reward must be finite")
    return {"success": score >= 1 - 1e-6} | ({} if score in (0, 1) else {"reward": score})
