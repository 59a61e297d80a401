"""The Kafka header in which the stream job hands a whole run's derived columns to the sink.

The stream job has read every step in order to flag the run. With this header the sink stores a new
run without decoding an event or reading a provider's format again. It is only a shortcut: the
message is complete without it, so a reader that does not know the header, or cannot trust it, gets
the same rows from the events.

    8 bytes   a hash of what the columns depend on besides the events: see `_stamp`
    8 bytes   a hash of the message and of the JSON, so that it is believed of no other message
    JSON      a `Derived`

The hashes catch accidents. They are no signature: whoever may write to the runs topic is trusted.
"""

import logging
from collections.abc import Mapping, Sequence
from functools import cache
from importlib.metadata import version
from typing import Any, NamedTuple

import orjson
import xxhash

from runreel.schemas import codec
from runreel.schemas.events import Step
from runreel.schemas.trajectory import Trajectory
from runreel.stream import derive
from runreel.stream.trajectories import columns

log = logging.getLogger("runreel")
NAME = "runreel.rows"
_LAYOUT = 1
"""Raise it when `Derived`, or what a column holds, changes between two versions' numbers."""
_HASH_SIZE = 8
_OVERHEAD = 512  # the key and Kafka's framing
Headers = Sequence[tuple[str, bytes]]


class Derived(NamedTuple):
    """A run's derived columns, and where in its message its events lie."""

    run: dict[str, Any]
    steps: list[Sequence[Any]]
    """The values of each of `columns.OF_STEPS`. Empty for a run with no steps."""
    bounds: list[int]
    """As `codec.event_bounds` gives them."""
    step_events: list[int]
    """For each step, which of the events it is."""
    other_events: list[int]
    origins: list[str]


def write(
    run: Trajectory, value: bytes, prices: Mapping[str, str], limit: float = float("inf")
) -> Headers:
    """The headers for `value`, which is the flagged run's message, encoded. Never raises.

    There are none for a fragment, or if both would not fit in a message of `limit` bytes.
    """
    # The columns repeat the events' text, so they take about as much room.
    if not run.complete or derive.UNJUDGED in run.flags or 2 * len(value) > limit:
        return ()
    try:
        text = orjson.dumps(tuple(_derived(run, prices)))
    except Exception:  # the sink meets the same fault, reports it, and keeps the run
        return ()
    header = _stamp(tuple(prices.items())) + _digest(value, text) + text
    return [(NAME, header)] if len(value) + len(header) + _OVERHEAD <= limit else ()


def read(headers: Headers | None, value: bytes, prices: Mapping[str, str]) -> Derived | None:
    """What `write` wrote of this value. None unless this process would derive the same."""
    header = dict(headers or ()).get(NAME)
    if not header:
        return None
    stamp, digest = header[:_HASH_SIZE], header[_HASH_SIZE : 2 * _HASH_SIZE]
    text = memoryview(header)[2 * _HASH_SIZE :]
    if stamp != _stamp(tuple(prices.items())):
        _report_once("has other prices, or another version of runreel or of genai-prices")
    elif digest != _digest(value, text):
        _report_once("wrote a header that does not match its message")
    else:
        return Derived(*orjson.loads(text))
    return None


def _derived(run: Trajectory, prices: Mapping[str, str]) -> Derived:
    of_run, of_steps = columns.derived(run, prices)
    message = run.as_message()
    places = {id(event): place for place, event in enumerate(run.events)}
    return Derived(
        of_run,
        list(zip(*of_steps, strict=True)),
        codec.event_bounds(message),
        [places[id(step.event)] for step in run.steps],
        [place for place, event in enumerate(run.events) if not isinstance(event, Step)],
        sorted(message.origins),
    )


@cache
def _stamp(prices: tuple[tuple[str, str], ...]) -> bytes:
    """Of the versions of the code, its schema and its price list, the columns, and `prices`."""
    names = list(columns.derived(derive.trajectory("", ()), None)[0]), columns.OF_STEPS
    versions = _LAYOUT, version("runreel"), version("genai-prices")
    # Two builds of one version may differ in it, and the sink labels the events with its own.
    schema = orjson.loads(codec.schemas()["Trajectory"])
    parts = [versions, schema, names, sorted(prices)]
    # fastavro orders a field's keys by their hashes, which differ from process to process.
    return xxhash.xxh3_64_digest(orjson.dumps(parts, option=orjson.OPT_SORT_KEYS))


def _digest(value: bytes, text: bytes | memoryview) -> bytes:
    return xxhash.xxh3_64_digest(text, seed=xxhash.xxh3_64_intdigest(value))


@cache
def _report_once(cause: str) -> None:
    log.warning("a stream job %s, so its runs are derived again here, which is slower", cause)
