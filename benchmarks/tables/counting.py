"""A relay on loopback that counts the HTTP requests which pass through it."""

import socket
import socketserver
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from urllib.parse import urlsplit


@contextmanager
def relay(endpoint: str) -> Iterator[tuple[str, list[bytes]]]:
    """Its address, and the method of each request so far. No byte changes, so signatures hold."""
    server, methods = urlsplit(endpoint), list[bytes]()

    def pump(source: socket.socket, target: socket.socket, counted: bool) -> None:
        target.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        with suppress(OSError):
            while data := source.recv(1 << 20):
                # These clients send a request's line whole, and only after the last one's answer.
                if counted and (line := data.partition(b"\r\n")[0]).endswith(b" HTTP/1.1"):
                    methods.append(line.split()[0])
                target.sendall(data)
            target.shutdown(socket.SHUT_WR)

    class Handler(socketserver.BaseRequestHandler):
        def handle(self) -> None:
            with socket.create_connection((server.hostname, server.port or 80)) as far:
                back = threading.Thread(target=pump, args=(far, self.request, False), daemon=True)
                back.start()
                pump(self.request, far, True)
                back.join()

    class Server(socketserver.ThreadingTCPServer):
        daemon_threads, request_queue_size = True, 64

    with Server(("127.0.0.1", 0), Handler) as listening:
        threading.Thread(target=listening.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{listening.server_address[1]}", methods
        finally:
            listening.shutdown()
