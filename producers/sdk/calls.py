"""What capture hands to a recording or a replay: a call, or a run that is about to start."""

from collections.abc import Mapping
from typing import NamedTuple

from runreel.producers.origins.code import UNKNOWN, Entry
from runreel.schemas.events import Http, Kind


class Call(NamedTuple):
    """What the agent asks of the world."""

    kind: Kind
    name: str
    request: bytes | None
    http: Http | None = None
    inexact: str | None = None
    """Why `request` is only a description of what was asked."""
    timeout: float | None = None
    """How long an HTTP client would wait for the next bytes."""
    model: str | None = None
    """From a fork: ask this model in place of the one that the request names."""
    is_cached: bool = False
    """It is a tool with a cache around it."""
    function: object = None
    """In replay, the user's function behind a tool. Its signature helps to read an imported run."""


class Opening(NamedTuple):
    """A run that is about to start."""

    call: Call
    tags: Mapping[str, object]
    conversation: str | None
    block: bool
    """It is a `with` block, so its input is not the arguments of a function."""
    entry: Entry = UNKNOWN
