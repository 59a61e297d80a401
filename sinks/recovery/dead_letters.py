"""Lists dead letters, and sends them again.

Sending one leaves a receipt on the dead topic, so every machine knows that it was tried.
"""

import datetime as dt
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Literal

import xxhash

from runreel.kafka import topic_reader
from runreel.kafka.fitting_sender import FittingSender
from runreel.schemas import chunks, codec
from runreel.schemas.messages import Batch, DeadLetter
from runreel.settings import MIB, Folders, Settings

RECEIPT = "sent again"
"""The cause of a receipt, whose value is the digest of the letter's content."""

State = Literal["waiting", "resent", "returned", "foreign", "set aside"]
_SHOWN = 80  # bytes
_SEND_BYTES = 8 * MIB


@dataclass
class Letter:
    """A dead letter as it is listed: one content, however often it died, cut to its start."""

    at: dt.datetime
    origin: str
    partition: int | None
    offset: int | None
    cause: str
    key: str | None
    size: int
    start: str
    state: State
    digest: bytes = b""
    places: set[tuple[int, int]] = field(default_factory=set)


def letters(settings: Settings) -> list[Letter]:
    """What the dead topic holds, oldest first. Raises RunreelError if Kafka cannot tell."""
    found: dict[bytes, Letter] = {}
    receipts: set[tuple[bytes | None, int, int]] = set()
    for dead, at in _read(settings):
        if dead.cause == RECEIPT:
            receipts.add((dead.value, dead.partition, dead.offset))
            continue
        digest, value = _digest(dead), dead.value or b""
        key = None if dead.key is None else _text(dead.key[: codec.MAX_RUN_ID])
        # A letter's topic is recorded text, and must not choose where we write.
        ours = dead.topic in (settings.topic("events"), settings.topic("runs"))
        found[digest] = Letter(
            at=_time(at),
            origin=dead.topic,
            partition=dead.partition,
            offset=dead.offset,
            cause=dead.cause,
            key=key,
            size=len(value),
            start=_text(value[:_SHOWN]),
            state="waiting" if ours else "foreign",
            digest=digest,
            places=found[digest].places if digest in found else set(),
        )
        found[digest].places.add((dead.partition, dead.offset))
    for letter in found.values():
        tried = [(letter.digest, *place) in receipts for place in letter.places]
        if any(tried) and letter.state == "waiting":
            letter.state = "resent" if all(tried) else "returned"
    return sorted(found.values(), key=lambda letter: letter.at)


def resend(settings: Settings, chosen: list[Letter]) -> int:
    """On return Kafka has each letter's message again, and then its receipts. Returns how many."""
    wanted = {letter.digest: letter for letter in chosen if letter.state != "foreign"}
    if not wanted:
        return 0
    sender, count, size = cache(partial(FittingSender, settings)), 0, 0
    messages: dict[str, list[tuple[bytes | None, bytes]]] = {}
    receipts: list[tuple[bytes | None, bytes]] = []

    def send() -> None:
        while messages:
            topic, keyed = messages.popitem()
            sender(topic).send(keyed)
        sender(settings.topic("dead")).send(receipts)
        receipts.clear()

    for dead, _ in _read(settings):
        if (letter := wanted.pop(_digest(dead), None)) is None:
            continue
        value = dead.value or b""
        whole = codec.is_chunk(value) or len(value) <= settings.max_message_bytes
        values = [value] if whole else chunks.split_encoded(value, settings.max_message_bytes)
        # Chunks must share a partition, which takes a key.
        key = dead.key if len(values) == 1 else dead.key or b""
        messages.setdefault(dead.topic, []).extend((key, each) for each in values)
        for place in letter.places:
            receipt = DeadLetter(dead.topic, *place, RECEIPT, None, letter.digest)
            receipts.append((letter.digest, codec.encode(receipt)))
        count, size = count + 1, size + len(value) + 500
        if size > _SEND_BYTES:
            send()
            size = 0
    send()
    return count


def set_aside(settings: Folders) -> list[Letter]:
    """What this machine could not read of its spool, oldest first."""
    found = []
    for path in (settings.home / "spool" / "dead").glob("*.bin"):
        with suppress(FileNotFoundError):  # it has just been erased
            at, data = _time(path.stat().st_mtime), path.read_bytes()
            start = _text(data[:_SHOWN])
            found.append(
                Letter(at, str(path), None, None, _cause(data), None, len(data), start, "set aside")
            )
    return sorted(found, key=lambda letter: letter.at)


def _cause(data: bytes) -> str:
    try:
        codec.decode(data, Batch)
    except codec.Undecodable as error:
        return str(error)
    return "this release can read it"


def _read(settings: Settings) -> Iterator[tuple[DeadLetter, float]]:
    """Each letter on the dead topic, with its time. Anything else there is wrapped as a letter."""
    for offset_range in topic_reader.offset_ranges(settings, "dead"):
        joiner, topic, number = chunks.Joiner(), offset_range.topic, offset_range.partition
        for entry in topic_reader.read(settings, offset_range):
            try:
                if whole := joiner.add(entry.key, entry.value or b"", entry.offset, entry.at):
                    yield codec.decode(whole[0], DeadLetter), entry.at
            except codec.Undecodable as error:
                cause = f"not a dead letter: {error}"
                yield (
                    DeadLetter(topic, number, entry.offset, cause, entry.key, entry.value),
                    entry.at,
                )
            # A job that died between a letter's chunks sent the whole letter again.
            joiner.give_up(entry.at - settings.fragment_seconds)


def _digest(dead: DeadLetter) -> bytes:
    content = DeadLetter(dead.topic, 0, 0, "", dead.key or b"", dead.value or b"")
    return xxhash.xxh3_128_digest(codec.encode(content))


def _text(data: bytes) -> str:
    return data.decode(errors="backslashreplace")


def _time(seconds: float) -> dt.datetime:
    return dt.datetime.fromtimestamp(min(max(seconds, 0), 2**37), dt.UTC)
