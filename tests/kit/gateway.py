"""The gateway on a thread of this process, on free loopback ports."""

import asyncio
import http.client
import threading
from concurrent.futures import Future
from dataclasses import dataclass

from runreel import settings as configuration


@dataclass
class Answer:
    status: int
    headers: object
    body: bytes


class Gateway:
    def __init__(self, settings=None, replay=False, **overrides):
        self.settings, self._replay = settings or configuration.load(**overrides), replay

    def __enter__(self):
        from runreel.gateway import server

        bound = Future()

        async def serve():
            self._loop, self._stop = asyncio.get_running_loop(), asyncio.Event()
            wanted = server.Address(port=0, grpc_port=0)
            try:
                async with server.serving(self.settings, wanted, self._replay) as address:
                    bound.set_result(address)
                    await self._stop.wait()
            except Exception as error:
                bound.set_exception(error)

        self._thread = threading.Thread(target=lambda: asyncio.run(serve()), daemon=True)
        self._thread.start()
        self.address = address = bound.result(60)
        self.url, self.grpc_url = address.url(address.port), address.url(address.grpc_port)
        return self

    def __exit__(self, *_):
        self._loop.call_soon_threadsafe(self._stop.set)
        self._thread.join(60)

    def send(self, body, kind="application/json", path="/v1/traces", method="POST", **headers):
        headers = {name.replace("_", "-"): value for name, value in headers.items()}
        connection = http.client.HTTPConnection(self.address.host, self.address.port, timeout=60)
        try:
            connection.request(method, path, body, {"content-type": kind, **headers})
            response = connection.getresponse()
            return Answer(response.status, response.headers, response.read())
        finally:
            connection.close()

    def call(self, body, **options):
        """Exports over gRPC, and returns the response's bytes."""
        import grpc

        target = self.grpc_url.removeprefix("http://")
        with grpc.insecure_channel(target, [("grpc.enable_http_proxy", 0)]) as channel:
            method = "/opentelemetry.proto.collector.trace.v1.TraceService/Export"
            return channel.unary_unary(method)(body, timeout=60, **options)
