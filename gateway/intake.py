"""Takes an export request to durable events within a bound on memory, whatever its transport."""

import asyncio
import logging
from collections import defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse
from prometheus_client import Counter

from runreel.gateway import bodies
from runreel.gateway.bodies import Refusal
from runreel.gateway.durable import DurableWriter, Messages, NotStored
from runreel.producers.delivery.packing import Packer, payload_size
from runreel.producers.otlp import conversion
from runreel.producers.otlp.span import BadSpan, Span
from runreel.producers.redaction import credentials
from runreel.schemas.events import Event
from runreel.settings import Settings

log = logging.getLogger("runreel.gateway")
RETRY_SECONDS = 1
READ_SECONDS = 30.0
"""How long a body may take to come, since it holds memory meanwhile."""
SPANS = Counter("runreel_gateway_spans", "Spans received", ["outcome"])
REFUSALS = Counter("runreel_gateway_refusals", "Export requests refused", ["status"])


@dataclass
class _Packed:
    messages: Messages
    spans: int = 0
    rejected: int = 0
    warning: str = ""


class Intake:
    """Parses export requests and stores their spans, for both HTTP and gRPC.

    It refuses a request for which the others leave no room in `capacity`. Use it from one event
    loop.
    """

    def __init__(self, settings: Settings, durable: DurableWriter) -> None:
        self._settings, self._durable = settings, durable
        self._secrets = credentials.in_environment()
        # One request at a time is inflated and parsed, which takes many times its size.
        self._parser = ThreadPoolExecutor(1, "runreel-gateway")
        self.capacity = max(settings.max_buffer_bytes, 2 * settings.max_request_bytes)
        self._held = 0

    @contextmanager
    def reservation(self) -> Iterator[Callable[[int], None]]:
        """Gives a function that sets how many bytes one request holds, or raises Refusal."""
        mine = 0

        def hold(size: int) -> None:
            nonlocal mine
            others = self._held - mine
            if others and others + size > self.capacity:
                raise Refusal(429, f"the gateway holds max_buffer_bytes ({self.capacity:,})")
            self._held, mine = others + size, size

        try:
            yield hold
        finally:
            self._held -= mine

    async def take(
        self,
        body: bytes,
        hold: Callable[[int], None],
        is_json: bool = False,
        compressed: bool = False,
    ) -> ExportTraceServiceResponse:
        """Returns once every readable span is durable. Otherwise raises Refusal."""
        hold(len(body))
        loop = asyncio.get_running_loop()
        done = await loop.run_in_executor(self._parser, self._pack, body, is_json, compressed)
        hold(len(body) + sum(len(value) for _, value in done.messages))
        try:
            if done.messages:
                await self._durable.store(done.messages)
        except NotStored as error:
            raise Refusal(503, f"the spans were not stored: {error}") from None
        SPANS.labels("stored").inc(done.spans - done.rejected)
        SPANS.labels("rejected").inc(done.rejected)
        response = ExportTraceServiceResponse()
        if done.warning:
            log.warning("%d of %d spans rejected: %s", done.rejected, done.spans, done.warning)
            response.partial_success.rejected_spans = done.rejected
            response.partial_success.error_message = done.warning
        return response

    def close(self) -> None:
        """Drops the requests that wait to be parsed, and waits for the one being parsed."""
        self._parser.shutdown(cancel_futures=True)

    def _pack(self, body: bytes, is_json: bool, compressed: bool) -> _Packed:
        done, size = _Packed([]), 0
        by_trace: defaultdict[str, list[Event]] = defaultdict(list)
        body = bodies.inflated(body, self._settings.max_request_bytes) if compressed else body
        try:
            read = bodies.spans(body, is_json)
            for trace_id, event in conversion.events(self._readable(read, done)):
                by_trace[trace_id].append(event)
                if (size := size + payload_size(event)) > self.capacity:
                    limit = f"max_buffer_bytes ({self.capacity:,})"
                    raise Refusal(413, f"the request's spans would take more than {limit}")
        except BadSpan as error:
            raise Refusal(400, f"the request cannot be read: {error}") from None
        for trace_id, events in by_trace.items():
            packer = Packer(trace_id, self._settings, self._secrets)
            done.messages += packer.pack(events)
            if packer.refusals and not done.warning:
                done.warning = f"a span is kept without its content: {packer.refusals[0]}"
        return done

    def _readable(self, read: Iterator[Span | BadSpan], done: _Packed) -> Iterator[Span]:
        for each in read:
            done.spans += 1
            if done.spans > (most := self._settings.max_steps):
                raise Refusal(413, f"the request has more spans than max_steps ({most:,})")
            if isinstance(each, Span):
                yield each
            else:
                done.rejected += 1
                done.warning = done.warning or f"span {done.spans} is rejected: {each}"
