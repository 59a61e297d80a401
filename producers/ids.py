"""Run ids and source names."""

import functools
import os
import re
from collections.abc import Callable
from time import time_ns

_UUID7 = re.compile(r"([0-9a-f]{8})-([0-9a-f]{4})-7[0-9a-f]{3}-[89ab][0-9a-f]{3}-[0-9a-f]{12}")
now_ns: Callable[[], int] = functools.partial(time_ns)
"""The real clock, taken before capture replaces it, and kept where freezegun does not look."""


def now_us() -> int:
    """Read the real clock in microseconds since 1970. The read is neither noted nor replayed."""
    return now_ns() // 1000


def new_run_id() -> str:
    """Make a UUIDv7. Its bits come from the kernel, so neither a fork nor a seed can repeat one."""
    return _uuid((now_us() // 1000).to_bytes(6, "big") + os.urandom(10), version=7)


def content_run_id(digest: bytes) -> str:
    """Make a UUIDv8 that is the same whenever the digest is."""
    return _uuid(digest[:16], version=8)


def new_source() -> str:
    """Make a random name for one writer of events or of spool segments."""
    return os.urandom(6).hex()


def minted_at(run_id: str) -> float | None:
    """Read the time in a UUIDv7, in seconds since 1970. None for any other id."""
    match = _UUID7.fullmatch(run_id)
    return int(match[1] + match[2], 16) / 1000 if match else None


def _uuid(raw: bytes, version: int) -> str:
    bits = bytearray(raw)
    bits[6] = version << 4 | bits[6] & 0x0F
    bits[8] = 0x80 | bits[8] & 0x3F
    text = bits.hex()
    return f"{text[:8]}-{text[8:12]}-{text[12:16]}-{text[16:20]}-{text[20:]}"
