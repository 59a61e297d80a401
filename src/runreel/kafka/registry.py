"""Converts messages to and from Confluent's framing at the edge of Kafka, asking a Schema Registry.

Its two calls are made by hand: confluent-kafka's client would bring httpx and Authlib into every
agent's process.
"""

import base64
import json
import logging
import time
import urllib.error
import urllib.request
from http.client import HTTPException
from typing import Any
from urllib.parse import quote, unquote, urlsplit

from runreel.errors import RunreelError, first_line
from runreel.schemas import confluent

log = logging.getLogger("runreel")
_TIMEOUT_SECONDS = 2.0
_ASK_AGAIN_SECONDS = 30.0
_MOST_UNKNOWN = 1000
_LARGEST_ANSWER = 4 << 20
_NO_SUCH_SCHEMA = 40403


class RegistryDown(RunreelError):
    """The registry gave no usable answer. Asking again may cure it."""


class Registry:
    """Frames and unframes values, and caches the ids. With no address it changes nothing."""

    def __init__(self, address: str | None) -> None:
        url = urlsplit(address or "")
        self._url = url._replace(netloc=url.netloc.rpartition("@")[2]).geturl().rstrip("/")
        self._login = url.username and f"{unquote(url.username)}:{unquote(url.password or '')}"
        self._ids: dict[str, int] = {}
        self._headers: dict[int, bytes] = {}
        self._refused: dict[str, float] = {}
        self._unknown: dict[int, float] = {}

    def must_register(self, topic: str, value: bytes) -> bool:
        """Whether `framed` would block."""
        if not (self._url and (schema := confluent.registrable(value))):
            return False
        subject = schema.subject(topic)
        return subject not in self._ids and _is_due(self._refused.get(subject))

    def framed(self, topic: str, value: bytes) -> bytes:
        """In Confluent's framing. Never raises: with no id to be had, the value stays as it is."""
        if not (self._url and (schema := confluent.registrable(value))):
            return value
        subject = schema.subject(topic)
        if self.must_register(topic, value):
            self._register(subject, schema.text)
        return confluent.with_id(value, self._ids[subject]) if subject in self._ids else value

    def must_look_up(self, value: bytes) -> bool:
        """Whether `plain` would block."""
        if not (self._url and (number := confluent.schema_id(value))):
            return False
        return number not in self._headers and _is_due(self._unknown.get(number))

    def plain(self, value: bytes) -> bytes:
        """In single-object encoding. Raises RegistryDown rather than call a good message bad.

        A value whose id the registry does not know stays as it is, for the codec to refuse.
        """
        if not (self._url and (number := confluent.schema_id(value))):
            return value
        if self.must_look_up(value):
            self._look_up(number)
        header = self._headers.get(number)
        return confluent.with_header(value, header) if header else value

    def _register(self, subject: str, schema: str) -> None:
        try:
            answer = self._ask(f"subjects/{quote(subject, safe='')}/versions", {"schema": schema})
            number = answer.get("id")
            if not (isinstance(number, int) and 0 < number < 1 << 31):
                raise self._down("gave no id")
        except RegistryDown as error:
            if subject not in self._refused:
                log.warning("runreel: %s; %s goes in single-object encoding", error, subject)
            self._refused[subject] = time.monotonic()
        else:
            self._ids[subject] = number

    def _look_up(self, number: int) -> None:
        answer = self._ask(f"schemas/ids/{number}")
        if "schema" not in answer and answer.get("error_code") != _NO_SUCH_SCHEMA:
            raise self._down("gave no schema")
        if header := confluent.header_of(answer.get("schema", "")):
            self._headers[number] = header
            return
        if len(self._unknown) >= _MOST_UNKNOWN:
            self._unknown.clear()
        self._unknown[number] = time.monotonic()

    def _ask(self, path: str, body: dict[str, str] | None = None) -> dict[str, Any]:
        try:
            status, data = self._exchange(path, body)
        except (OSError, ValueError, HTTPException) as error:
            raise self._down(f"cannot be reached ({first_line(error)})") from None
        try:
            answer = json.loads(data)
        except ValueError:
            answer = None
        if not isinstance(answer, dict):
            raise self._down(f"answered {status}, and not as a registry does")
        # Any other 404 may be a wrong path or a load balancer, and says nothing of the id.
        if status != 200 and answer.get("error_code") != _NO_SUCH_SCHEMA:
            raise self._down(f"answered {status}: {str(answer.get('message'))[:200]!r}")
        return answer

    def _exchange(self, path: str, body: dict[str, str] | None) -> tuple[int, bytes]:
        if not self._url.startswith(("http://", "https://")):
            raise ValueError("schema_registry must be an http:// or https:// address")
        request = urllib.request.Request(
            f"{self._url}/{path}",
            json.dumps(body).encode() if body else None,
            {"Content-Type": "application/vnd.schemaregistry.v1+json"},
        )
        if self._login:
            login = base64.b64encode(self._login.encode()).decode()
            request.add_unredirected_header("Authorization", f"Basic {login}")
        try:
            response = urllib.request.urlopen(request, timeout=_TIMEOUT_SECONDS)
        except urllib.error.HTTPError as refusal:
            response = refusal
        with response:
            return response.status, response.read(_LARGEST_ANSWER)

    def _down(self, what: str) -> RegistryDown:
        return RegistryDown(f"the Schema Registry at {self._url} {what}")


def _is_due(asked_at: float | None) -> bool:
    return asked_at is None or time.monotonic() - asked_at >= _ASK_AGAIN_SECONDS
