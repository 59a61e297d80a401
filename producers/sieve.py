"""Tells quickly that a payload holds no credential, by looking only at what is new in it. Pure."""

from collections.abc import Iterable

from runreel.producers import credentials
from runreel.schemas import deltas

_WORTH_COMPARING = 32_768  # below this, searching all of it is as quick


class Sieve:
    """For one set of known secrets. It may catch what is harmless, but never the reverse."""

    def __init__(self, secrets: Iterable[str]) -> None:
        self._secrets = {
            secret.encode(encoding, "replace")
            for secret in secrets
            for encoding in ("utf-8", "latin-1")
        }
        self._longest = max(map(len, self._secrets), default=0)
        self._passed = b""

    def catches(self, data: bytes) -> bool:
        if not data.startswith((b"{", b'"')) and credentials.is_form(data.decode("latin-1")):
            return True
        long = len(data) >= _WORTH_COMPARING
        new = self._new_part(data) if long and self._passed else data
        if credentials.may_be_in(new) or any(map(new.__contains__, self._secrets)):
            return True
        if long:
            self._passed = data
        return False

    def _new_part(self, data: bytes) -> bytes:
        """What differs from the last long payload that passed, with enough on both sides to hold
        anything that lies across a seam: a secret's length, and then on to a double quote."""
        head, tail = deltas.common_ends(self._passed, data)
        start = data.rfind(b'"', 0, max(head - self._longest, 0))
        end = data.find(b'"', len(data) - tail + self._longest)
        return data[max(start, 0) : len(data) if end < 0 else end]
