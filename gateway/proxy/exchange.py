"""One call through the proxy, gathered into a step."""

from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property

from runreel.gateway.proxy.incoming import ProxiedCall
from runreel.producers import ids
from runreel.producers.capture.http import exchange
from runreel.producers.delivery import packing
from runreel.producers.redaction import credentials
from runreel.schemas.events import REDACTED, Ending, Error, Step, clean
from runreel.settings import Limits

_SHORTEST_SECRET = 12


class Exchange:
    """Collects an upstream's answer as it passes, and makes the call's step."""

    def __init__(self, asked: ProxiedCall, limits: Limits) -> None:
        self.error: Error | None = None
        self.ending: Ending = "finished"
        self.status: int | None = None
        self._asked, self._limits = asked, limits
        self._headers: list[tuple[str, str]] = []
        self._pieces: list[bytes] = []
        self._piece_us: list[int] = []
        self._size = 0
        self._attributes: dict[str, str] = {}
        self._started_us = ids.now_us()

    def respond(self, status: int, headers: Iterable[tuple[str, str]]) -> None:
        """Notes the status and headers, and how long they took to come."""
        self.status, self._headers = status, list(headers)
        self._attributes["head_us"] = str(ids.now_us() - self._started_us)

    def add(self, piece: bytes) -> None:
        """Notes a piece of the body. Past `max_payload_bytes` none of the body is kept."""
        self._size += len(piece)
        if self._size > self._limits.max_payload_bytes:
            self._pieces, self._piece_us = [], []
        else:
            self._pieces.append(piece)
            self._piece_us.append(ids.now_us() - self._started_us)

    def fail(self, kind: str, message: str) -> None:
        """Notes that the call failed, with credentials taken out of the error's message."""
        message = self._without_secrets(clean(credentials.redact_text(message)).encode()).decode()
        self.error = Error(type=kind, message=message)

    def client_hung_up(self) -> None:
        """Notes that the client left, before the answer or during it."""
        self.ending = "cancelled" if self.status is None else "cut_short"

    def step(self, source: str, seq: int) -> Step:
        """The call as a step, without the credentials that the request's headers and URL held."""
        call, body = self._asked.as_call(), b"".join(self._pieces)
        assert call.http
        response = self._without_secrets(body)
        whole = len(self._pieces) == 1 and self.ending == "finished" and not self.error
        in_pieces = not whole and response == body
        headers = [
            self._without_secrets(part.encode()).decode()
            for part in exchange.response_headers(self._headers)
        ]
        step = Step(
            source=source,
            seq=seq,
            kind="http",
            name=call.name,
            format="http",
            started_us=self._started_us,
            ended_us=ids.now_us(),
            request=call.request and self._without_secrets(call.request),
            response=response or None,
            pieces=[len(piece) for piece in self._pieces] if in_pieces else [],
            piece_us=self._piece_us if in_pieces else [],
            http=replace(call.http, status=self.status, headers=headers),
            error=self.error,
            ending=self.ending,
            attributes=self._attributes,
        )
        if self._size > self._limits.max_payload_bytes:
            return packing.without_payload(step, packing.too_large(self._limits))
        return step

    def _without_secrets(self, data: bytes) -> bytes:
        """The redactor knows only a process's latest credentials, and a gateway sees many."""
        for secret in self._secrets:
            data = data.replace(secret, REDACTED.encode())
        return data

    @cached_property
    def _secrets(self) -> list[bytes]:
        sent = [*self._asked.headers, *self._asked.url.query.items()]
        found = [v.rpartition(" ")[2] for name, v in sent if credentials.is_secret(name.lower())]
        return [clean(secret).encode() for secret in found if len(secret) >= _SHORTEST_SECRET]
