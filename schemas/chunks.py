"""Splits a message that is too large for Kafka, and joins it again."""

import math
from collections import OrderedDict
from dataclasses import dataclass, field

import xxhash

from runreel.schemas import codec
from runreel.schemas.messages import Chunk, Message

_OVERHEAD = 512  # the key, the chunk's own fields and Kafka's framing
_PART_COST = 500  # bytes of memory that a chunk takes beside its data
_REMEMBERED = 10_000
_DEEPEST = 16  # each cut halves a chunk at least


def split(message: Message, limit: int) -> list[bytes]:
    """The encoded message, as one value or as several chunks of at most `limit` bytes."""
    return split_encoded(codec.encode(message), limit)


def split_encoded(data: bytes, limit: int) -> list[bytes]:
    """As `split`, for a message that is already encoded."""
    room = max(limit - _OVERHEAD, _OVERHEAD)
    if len(data) <= room:
        return [data]
    digest, starts = xxhash.xxh3_128_digest(data), range(0, len(data), room)
    return [
        codec.encode(Chunk(digest, index, len(starts), data[start : start + room]))
        for index, start in enumerate(starts)
    ]


@dataclass
class Partial:
    """The chunks that have come of one message."""

    key: bytes | None
    offset: int
    count: int
    seen_at: float
    digest: bytes
    parts: dict[int, bytes] = field(default_factory=dict)
    offsets: dict[int, int] = field(default_factory=dict)
    size: int = 0

    def values(self) -> list[tuple[int, bytes]]:
        """Each chunk's offset, and the chunk as it was sent."""
        return [
            (self.offsets[index], codec.encode(Chunk(self.digest, index, self.count, data)))
            for index, data in self.parts.items()
        ]


class Mismatch(codec.Undecodable):
    """Every chunk came, and at least one of them is damaged."""

    def __init__(self, partial: Partial) -> None:
        super().__init__(f"{partial.count} chunks do not add up to their digest")
        self.partial = partial


class Joiner:
    """Joins the chunks of one partition, which may be repeated, reordered or interleaved."""

    def __init__(self) -> None:
        self._partial: OrderedDict[tuple[bytes, int], Partial] = OrderedDict()  # stalest first
        self._joined: OrderedDict[tuple[bytes, int], None] = OrderedDict()
        self.held_bytes = 0

    def add(
        self, key: bytes | None, value: bytes, offset: int, now: float, largest: float = math.inf
    ) -> tuple[bytes, int] | None:
        """A whole message and the offset where it began, or None while chunks are missing.

        A chunk is refused if its message is, or will be, of more than `largest` bytes. What chunks
        join into may be a chunk too, which a sender cut again after the broker refused it.
        """
        depth = 0
        while codec.is_chunk(value):
            if (depth := depth + 1) > _DEEPEST:
                raise codec.Undecodable(f"chunks lie within chunks more than {_DEEPEST} deep")
            if (joined := self._add_chunk(key, value, offset, now, largest)) is None:
                return None
            value, offset = joined
        return value, offset

    def _add_chunk(
        self, key: bytes | None, value: bytes, offset: int, now: float, largest: float
    ) -> tuple[bytes, int] | None:
        chunk = codec.decode(value, Chunk)
        if not 0 <= chunk.index < chunk.count:
            raise codec.Undecodable(f"chunk {chunk.index} of {chunk.count} is out of range")
        name = chunk.digest, chunk.count
        partial = self._partial.get(name) or Partial(key, offset, chunk.count, now, chunk.digest)
        growth = len(chunk.data) - len(partial.parts.get(chunk.index, b""))
        if max((chunk.count - 1) * len(chunk.data), partial.size + growth) > largest:
            raise codec.Undecodable(
                f"its message of {chunk.count:,} chunks is larger than the {largest:,} bytes "
                "that max_payload_bytes allows one"
            )
        self.held_bytes -= _cost(partial) if partial.parts else 0
        partial.parts[chunk.index], partial.offsets[chunk.index] = chunk.data, offset
        partial.size, partial.seen_at = partial.size + growth, now
        partial.offset = min(partial.offset, offset)  # a chunk that came in chunks began earlier
        self.held_bytes += _cost(partial)
        self._partial[name] = partial
        self._partial.move_to_end(name)
        if len(partial.parts) < partial.count:
            return None
        self._forget(name)
        whole = b"".join(partial.parts[index] for index in range(partial.count))
        if xxhash.xxh3_128_digest(whole) != chunk.digest:
            raise Mismatch(partial)
        self._joined[name] = None
        if len(self._joined) > _REMEMBERED:
            self._joined.popitem(last=False)
        return whole, partial.offset

    def give_up(self, before: float, keep_bytes: float = math.inf) -> list[Partial]:
        """Forget the messages whose last chunk came before this time, and the stalest past
        `keep_bytes`. Returns those that are lost by it: not repeats of one that was joined.
        """
        lost = []
        while self._partial:
            name, partial = next(iter(self._partial.items()))
            if partial.seen_at >= before and self.held_bytes <= keep_bytes:
                break
            self._forget(name)
            if name not in self._joined:
                lost.append(partial)
        return lost

    def held_offsets(self) -> list[int]:
        """Where each unfinished message began. An offset past one must not be committed."""
        return [partial.offset for partial in self._partial.values()]

    def _forget(self, name: tuple[bytes, int]) -> None:
        self.held_bytes -= _cost(self._partial.pop(name))


def _cost(partial: Partial) -> int:
    names = len(partial.key or b"") + len(partial.digest)
    return partial.size + names + _PART_COST * len(partial.parts)
