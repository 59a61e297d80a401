"""The events of a run, field for field as in avro/, where each field is described."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

Kind = Literal["model", "tool", "http", "value"]
Ending = Literal["finished", "cut_short", "cancelled"]
SHUTDOWN = "shutdown"
"""The attribute of a RunEnded that says what cut the run off."""
JUDGE_SOURCE = "!judge:"
"""Starts the source of a Label that a model gave.

Such a label has no time, and its source sorts first. So in every release it loses to anyone else's
label of its name, even an imported one, which has no time either.
"""
ROOT_LANE = "0"
REDACTED = "_REDACTED_"
"""Safe in a URL, a header and JSON alike."""


class _KeepsItsBytes:
    """Gives an event a place for the bytes that it was read from, so that the codec can reuse them.

    The place is no field, and no copy takes it along, since a copy may be changed.
    """

    __slots__ = ("_avro",)

    def __getstate__(self) -> dict[str, object]:
        return vars(self)


@dataclass(frozen=True, kw_only=True)
class Error:
    """An exception that a step or a run raised. `value` is the exception itself, encoded."""

    type: str
    message: str
    traceback: str | None = None
    value: bytes | None = None

    def __str__(self) -> str:
        return f"{self.type}: {self.message}" if self.message else self.type


@dataclass(frozen=True, kw_only=True)
class Usage:
    """The tokens and the cost of a model call. None is unknown, and is not zero."""

    input_tokens: int | None = None
    output_tokens: int | None = None
    cache_read_tokens: int | None = None
    cache_write_tokens: int | None = None
    reasoning_tokens: int | None = None
    cost_usd: float | None = None


@dataclass(frozen=True, kw_only=True)
class Http:
    """What an HTTP step has beside its bodies. `headers` are the response's: name, value, name…"""

    method: str
    url: str
    content_type: str | None = None
    status: int | None = None
    headers: Sequence[str] = field(default_factory=list)

    @property
    def header_pairs(self) -> list[tuple[str, str]]:
        """The response's headers as (name, value), in their order and with repeats."""
        return list(zip(self.headers[::2], self.headers[1::2], strict=False))

    def header(self, name: str) -> str | None:
        """The first response header of this name, given in lower case. None if there is none."""
        headers = self.headers
        for at in range(0, len(headers) - 1, 2):
            if headers[at].lower() == name:
                return headers[at + 1]
        return None


@dataclass(frozen=True, kw_only=True)
class Delta:
    """How to rebuild a request from that of the step `base`. See deltas.py."""

    base: int
    size: int
    digest: int
    copies: Sequence[int]


@dataclass(frozen=True, kw_only=True)
class RunStarted(_KeepsItsBytes):
    """The first event of a run: whose it is, and what it was given."""

    source: str
    seq: int = 0
    at_us: int | None = None
    service: str
    version: str | None = None
    agent: str | None = None
    input: bytes | None = None
    tags: Mapping[str, str] = field(default_factory=dict)
    parent_run_id: str | None = None
    conversation_id: str | None = None
    open_ended: bool = False
    inexact: str | None = None
    attributes: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class Step(_KeepsItsBytes):
    """One call that a run made to a model, a tool or a URL, or a value that it read."""

    source: str
    seq: int
    kind: Kind
    name: str
    format: str = "value"
    lane: str = ROOT_LANE
    parent_seq: int | None = None
    parent_source: str | None = None
    started_us: int | None = None
    ended_us: int | None = None
    request: bytes | None = None
    delta: Delta | None = None
    response: bytes | None = None
    pieces: Sequence[int] = field(default_factory=list)
    piece_us: Sequence[int] = field(default_factory=list)
    http: Http | None = None
    error: Error | None = None
    usage: Usage | None = None
    ending: Ending = "finished"
    inexact: str | None = None
    attributes: Mapping[str, str] = field(default_factory=dict)

    def response_pieces(self) -> list[bytes]:
        """The response, split as it arrived."""
        body, start, pieces = self.response or b"", 0, []
        for size in self.pieces:
            pieces.append(body[start : start + size])
            start += size
        return [*pieces, body[start:]] if start < len(body) else pieces

    def timed_pieces(self) -> list[tuple[bytes, int | None]]:
        """Each piece, and when it came."""
        times = [(self.started_us or 0) + after for after in self.piece_us]
        return [
            (piece, times[at] if at < len(times) else self.ended_us)
            for at, piece in enumerate(self.response_pieces())
        ]


@dataclass(frozen=True, kw_only=True)
class RunEnded(_KeepsItsBytes):
    """The last event of a run: its result, and how many steps each source sent."""

    source: str
    seq: int
    at_us: int | None = None
    output: bytes | None = None
    error: Error | None = None
    step_counts: Mapping[str, int] = field(default_factory=dict)
    notes: bytes | None = None
    ending: Ending = "finished"
    inexact: str | None = None
    attributes: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class Label(_KeepsItsBytes):
    """A judgement of a run, such as `success`. It may arrive before the run, or long after."""

    source: str
    seq: int = 0
    at_us: int | None = None
    name: str
    value: str


@dataclass(frozen=True, kw_only=True)
class Heartbeat(_KeepsItsBytes):
    """Says that a run with no new steps is still alive, so that it is not found abandoned."""

    source: str = "heartbeat"
    seq: int = 0
    at_us: int | None = None


@dataclass(frozen=True, kw_only=True)
class Silence(_KeepsItsBytes):
    """Says that nothing was heard of a run for too long.

    Makes "the run fell silent" a member of the event set, so flags depend on that alone.
    """

    source: str = "assembler"
    seq: int = 0
    at_us: int | None = None


Event = RunStarted | Step | RunEnded | Label | Heartbeat | Silence


def clean(text: str) -> str:
    """Text that UTF-8 can hold: a lone surrogate becomes its escape."""
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()


def as_text(value: object) -> str:
    """A tag's or label's value as it is stored."""
    return str(value).lower() if isinstance(value, bool) else clean(str(value))
