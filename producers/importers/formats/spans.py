"""Files of OpenTelemetry spans. The mapping is the gateway's, so both give the same runs."""

import base64
from collections.abc import Iterator, Sequence
from typing import Any

from runreel.producers.importers.gathering import Piece
from runreel.producers.otlp import files
from runreel.schemas import codec
from runreel.schemas.messages import Batch
from runreel.settings import CaptureSettings

recognises = files.recognises


def pieces(record: dict[str, Any], settings: CaptureSettings) -> Iterator[Piece]:
    """The encoded events of each trace in the record."""
    service = None if settings.service == CaptureSettings.service else settings.service
    for trace_id, events in files.events(record, service):
        encoded = [base64.b64encode(codec.encode_event(event)).decode() for event in events]
        yield Piece(encoded, trace_id)


def run(trace_id: str, records: Sequence[list[str]], settings: CaptureSettings) -> Batch:
    """The events of one trace, each once."""
    distinct = dict.fromkeys(event for record in records for event in record)
    return Batch(trace_id, [codec.decode_event(base64.b64decode(event)) for event in distinct])
