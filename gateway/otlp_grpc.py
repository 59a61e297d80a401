"""OTLP over gRPC."""

import asyncio
from typing import Any

import grpc
from google.rpc.error_details_pb2 import RetryInfo
from google.rpc.status_pb2 import Status

from runreel.errors import RunreelError
from runreel.gateway import guard
from runreel.gateway.bodies import Refusal, too_large
from runreel.gateway.intake import READ_SECONDS, REFUSALS, RETRY_SECONDS, Intake
from runreel.schemas.events import clean

_SERVICE = "opentelemetry.proto.collector.trace.v1.TraceService"
_CODES = {
    400: grpc.StatusCode.INVALID_ARGUMENT,
    401: grpc.StatusCode.UNAUTHENTICATED,
    413: grpc.StatusCode.RESOURCE_EXHAUSTED,  # without RetryInfo, which makes it final
    429: grpc.StatusCode.UNAVAILABLE,
    503: grpc.StatusCode.UNAVAILABLE,
}


def server(
    intake: Intake, address: str, token: str | None, max_request_bytes: int
) -> tuple[grpc.aio.Server, int]:
    """A server that is not yet started, and its port."""
    # A message's size is unknown until all of it is here, so few are read at once.
    readers = asyncio.Semaphore(intake.capacity // max_request_bytes)

    async def read(context: Any) -> bytes:
        try:
            async with asyncio.timeout(READ_SECONDS), readers:
                body = await context.read()
        except TimeoutError:
            raise Refusal(503, f"the request was not read within {READ_SECONDS:.0f} s") from None
        if not isinstance(body, bytes):  # gRPC has ended the call, as it does past the limit
            raise too_large(max_request_bytes)
        return body

    async def export(_: object, context: Any) -> bytes:
        try:
            said = dict(context.invocation_metadata() or ())
            given = said.get(guard.TOKEN_HEADER), said.get("authorization")
            if token and not guard.has_token(token, *given):
                raise Refusal(401, "send the gateway's token as `authorization: Bearer TOKEN`")
            with intake.reservation() as hold:
                return bytes((await intake.take(await read(context), hold)).SerializeToString())
        except Refusal as refusal:
            REFUSALS.labels(refusal.status).inc()
            await context.abort(_CODES[refusal.status], clean(str(refusal)), _details(refusal))
            raise

    # On the wire a stream of one is a unary call, but its token is checked before it is read.
    handlers = {"Export": grpc.stream_unary_rpc_method_handler(export)}
    limit = min(max_request_bytes, (1 << 31) - 1)
    made = grpc.aio.server(
        handlers=[grpc.method_handlers_generic_handler(_SERVICE, handlers)],
        options=[("grpc.max_receive_message_length", limit), ("grpc.so_reuseport", 0)],
    )
    try:
        return made, made.add_insecure_port(address)
    except RuntimeError:
        raise RunreelError(f"cannot listen on {address}; choose another --grpc-port") from None


def _details(refusal: Refusal) -> tuple[tuple[str, bytes], ...]:
    """When to try again: where OTLP says, and where Python's exporter looks."""
    if not refusal.retryable:
        return ()
    retry = RetryInfo(retry_delay={"seconds": RETRY_SECONDS})
    status = Status(code=_CODES[refusal.status].value[0], message=clean(str(refusal)))
    status.details.add().Pack(retry)
    return (
        ("grpc-status-details-bin", status.SerializeToString()),
        ("google.rpc.retryinfo-bin", retry.SerializeToString()),
    )
