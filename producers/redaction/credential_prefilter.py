"""Tells quickly that a payload holds no credential, by looking only at what is new in it. Pure."""

from collections.abc import Iterable
from functools import lru_cache

from runreel.producers.redaction import credential_text, credentials
from runreel.schemas import deltas
from runreel.schemas.values.standard import TAG

_WORTH_COMPARING = 2048  # below this, searching all of it is as quick
_LONGEST_CLUE = 100
_MOST_ESCAPED = 32  # times its length, for a secret in JSON within JSON
_KIND = 8  # bytes, which tell a prompt from a reply or a result
_MOST_KEPT = 4
_LARGEST_SHARED = 1 << 20
_TYPED_BYTES = f'"{TAG}":"byte'.encode()  # in base64, where nothing can be seen


class CredentialPrefilter:
    """Rules out payloads that hold no credential, so that they need not be parsed.

    It serves one set of known secrets. It may suspect what is harmless, but never the reverse.
    """

    def __init__(self, secrets: Iterable[str]) -> None:
        spellings = {
            spelling
            for secret in filter(None, secrets)
            for spelling in (
                secret.encode(errors="surrogatepass"),
                secret.encode("latin-1", "replace"),
            )
        }
        self.secrets = tuple(spellings)
        quoting = [len(secret) for secret in spellings if b'"' in secret]
        self._margin = _LONGEST_CLUE + _MOST_ESCAPED * max(quoting, default=0)
        self._passed: dict[bytes, bytes] = {}
        """The last long payload of each kind."""
        self._first_payloads = _first_payloads(frozenset(spellings))
        self._tail = 0

    def may_hold_credential(self, *payloads: bytes) -> bool:
        """Whether any of the payloads may hold a credential.

        It takes several at once, since starting a search costs as much as a short one.
        """
        parts, long = [], []
        for data in payloads:
            if data[:1] not in b'{"' and credentials.is_form(data.decode("latin-1")):
                return True
            passed = None
            if len(data) >= _WORTH_COMPARING:
                long.append(data)
                passed = self._passed.get(data[:_KIND]) or self._first_payloads.get(data[:_KIND])
            parts.append(self._new_part(passed, data) if passed else data)
        new = b"\n".join(parts)
        if credential_text.may_be_in(new, self.secrets) or (
            ord(TAG) in new and _TYPED_BYTES in new
        ):
            return True
        for data in long:
            if data[:_KIND] not in self._passed and len(data) <= _LARGEST_SHARED:
                _remember_passed(self._first_payloads, data)
            _remember_passed(self._passed, data)
        return False

    def _new_part(self, passed: bytes, data: bytes) -> bytes:
        """Cut out what differs from a payload that passed.

        Enough is left on both sides to hold anything that lies across a seam: a secret's or a
        clue's length, and then on to a double quote.
        """
        head, tail = self._common_ends(passed, data)
        start = data.rfind(b'"', 0, max(head - self._margin, 0))
        end = data.find(b'"', len(data) - tail + self._margin)
        return data[max(start, 0) : len(data) if end < 0 else end + 1]

    def _common_ends(self, passed: bytes, data: bytes) -> tuple[int, int]:
        """Measure the head and the tail that two payloads share.

        A conversation grows at the same distance from its end each time, so try that first.
        """
        head, view = len(passed) - self._tail, memoryview(passed)
        grew = 0 <= head <= len(passed) <= len(data)
        if grew and data.startswith(view[:head]) and data.endswith(view[head:]):
            return head, len(passed) - head
        head, tail = deltas.common_ends(passed, data)
        self._tail = tail
        return head, tail


@lru_cache(2)
def _first_payloads(secrets: frozenset[bytes]) -> dict[bytes, bytes]:
    """The first payloads that passed in other runs, since runs open with the same instructions."""
    return {}


def _remember_passed(passed: dict[bytes, bytes], data: bytes) -> None:
    passed[data[:_KIND]] = data
    for oldest in list(passed)[:-_MOST_KEPT]:
        passed.pop(oldest, None)
