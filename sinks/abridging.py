"""Takes out of a step's `event` what the other columns of its run already say, and puts it back.

An abridged event is a mark, the CRC-32 of the whole event, and then the event with a reference in
place of each passage. A reference names a step by how far back it is, one of its passages, and a
spelling. Stored rows depend on `_passages` and `_SPELLINGS`, so a change needs a new mark.
"""

import datetime as dt
import re
import zlib
from collections.abc import Callable, Mapping, Sequence
from json.encoder import encode_basestring, encode_basestring_ascii
from typing import Any

from runreel.schemas import codec, events, values

COLUMNS = (
    *("run_id", "source", "seq", "number", "kind", "name"),
    *("started_at", "duration_ms", "input", "output", "event"),
)
"""All that abridging and restoring read."""
MARK = b"\xab\x01"
_ESCAPE = b"\xff\xfe"  # never in UTF-8
_ITSELF = _ESCAPE + b"\xff\x00\x00"
_REFERENCE = re.compile(_ESCAPE + b"(...)", re.DOTALL)
_SEAMS = re.compile(r"\n(?:system|developer|user|assistant|tool): |\)?\n→ [^(\n]{0,200}\(")
_SHORTEST, _MOST_PASSAGES, _FURTHEST = 12, 32, 8
_SPELLINGS: Sequence[Callable[[str], str]] = (
    lambda text: encode_basestring(text)[1:-1],
    lambda text: text,
    lambda text: encode_basestring_ascii(text)[1:-1],
    lambda text: encode_basestring(encode_basestring_ascii(text))[1:-1],
)
_TIMES = 0xFE
_EPOCH, _MICROSECOND = dt.datetime(1970, 1, 1, tzinfo=dt.UTC), dt.timedelta(microseconds=1)
Step = Mapping[str, Any]


def abridged(steps: Sequence[Step]) -> list[bytes]:
    """The events of these steps of one run. One that would not come back exactly stays as it is."""
    run = _Run(steps)
    return [run.abridged(step) for step in steps]


def restored(steps: Sequence[Step]) -> list[bytes]:
    """The events as they were sent, given all the steps of one run.

    If another engine has changed what an event refers to, the step says that it is inexact.
    """
    run = _Run(steps)
    return [run.restored(step) for step in steps]


class _Run:
    def __init__(self, steps: Sequence[Step]) -> None:
        self._steps = {step["number"]: step for step in steps}
        self._passages: dict[int, list[str]] = {}
        self._spelled: dict[tuple[int, int, int], bytes] = {}

    def abridged(self, step: Step) -> bytes:
        event: bytes = step["event"]
        if not event or event.startswith(MARK) or step["number"] is None:
            return event
        number, short = step["number"], event.replace(_ESCAPE, _ITSELF)
        if times := _times(step):
            short = short.replace(times, _ESCAPE + bytes([_TIMES, 0, 0]), 1)
        for back in range(_FURTHEST + 1):
            if (earlier := self._steps.get(number - back)) is None:
                break
            for index, passage in enumerate(self._passages_of(number - back)):
                for spelling in range(len(_SPELLINGS) * (_SHORTEST <= len(passage) <= len(short))):
                    if (spelled := self._spell(number - back, index, spelling)) in short:
                        short = short.replace(spelled, _ESCAPE + bytes([back, index, spelling]))
                        break
            # A prompt adds what has happened since the last one, and a tool follows its call.
            if back and (earlier["kind"] == "model" or step["kind"] != "model"):
                break
        short = MARK + _check(event) + short
        return short if len(short) < len(event) and self._whole(step, short) == event else event

    def restored(self, step: Step) -> bytes:
        event: bytes = step["event"]
        if not (event and event.startswith(MARK)):
            return event
        return self._whole(step, event) or _remains(step)

    def _whole(self, step: Step, short: bytes) -> bytes | None:
        parts = _REFERENCE.split(short[len(MARK) + 4 :])
        try:
            parts[1::2] = [self._referred(step, *reference) for reference in parts[1::2]]
        except (LookupError, TypeError):
            return None
        whole = b"".join(parts)
        return whole if short.startswith(_check(whole), len(MARK)) else None

    def _referred(self, step: Step, back: int, index: int, spelling: int) -> bytes:
        if back == _ITSELF[len(_ESCAPE)]:
            return _ESCAPE
        return (
            _times(step) if back == _TIMES else self._spell(step["number"] - back, index, spelling)
        )

    def _spell(self, number: int, index: int, spelling: int) -> bytes:
        if (found := self._spelled.get((number, index, spelling))) is None:
            found = _SPELLINGS[spelling](self._passages_of(number)[index]).encode()
            self._spelled[number, index, spelling] = found
        return found

    def _passages_of(self, number: int) -> list[str]:
        if (found := self._passages.get(number)) is None:
            found = self._passages[number] = _passages(self._steps[number])
        return found


def _passages(step: Step) -> list[str]:
    """The output and the input, each whole or else as its messages and its calls' arguments."""
    found = []
    for text in (step["output"] or "", step["input"] or ""):
        parts = _SEAMS.split(f"\n{text}", _MOST_PASSAGES)
        if len(parts) == 1:
            found.append(text)
        else:
            found += [parts[0][1:], *parts[1:-1], parts[-1].removesuffix(")")]
    return found


def _times(step: Step) -> bytes:
    """The start and the end, as Avro writes two optional longs."""
    if step["started_at"] is None or not abs(step["duration_ms"] or 0) < 1e15:
        return b""
    began = (step["started_at"] - _EPOCH) // _MICROSECOND
    out = bytearray()
    for at in (began, began + round((step["duration_ms"] or 0) * 1000)):
        out.append(2)
        at = abs(at) << 1
        while at > 0x7F:
            out.append(at & 0x7F | 0x80)
            at >>= 7
        out.append(at)
    return bytes(out)


def _remains(step: Step) -> bytes:
    request, response = (values.encode(step[column]).data for column in ("input", "output"))
    known = {column: step[column] for column in ("source", "seq", "kind", "name")}
    inexact = "another engine changed the text or times that its event refers to"
    return codec.encode_event(
        events.Step(**known, request=request, response=response, inexact=inexact)
    )


def _check(event: bytes) -> bytes:
    return zlib.crc32(event).to_bytes(4, "big")
