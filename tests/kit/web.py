"""Serves an application on loopback, and finds the runs that it records."""

import socket
import threading
from contextlib import contextmanager

import httpx
import uvicorn
from werkzeug.serving import make_server

import runreel

ids = []


def note():
    """Called by a view, to say which run it is."""
    if not runreel.current_run().replaying:
        ids.append(runreel.current_run().id)


def last_run():
    """The latest run that called `note`, once it has ended."""
    for _ in range(200):
        runreel.flush()
        if (run := runreel.reproduce(ids[-1])).ended:
            return run
        threading.Event().wait(0.05)
    raise AssertionError("the run is still open")


@contextmanager
def asgi(app):
    server = uvicorn.Server(uvicorn.Config(app, log_config=None, loop="asyncio", ws="none"))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        with _client(listener.getsockname()[1]) as client:
            try:
                yield client
            finally:
                server.should_exit = True
                thread.join(30)


@contextmanager
def wsgi(app):
    server = make_server("127.0.0.1", 0, app, threaded=True)
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    with _client(server.port) as client:
        try:
            yield client
        finally:
            server.shutdown()
            server.server_close()


def _client(port):
    return httpx.Client(base_url=f"http://127.0.0.1:{port}", verify=False, timeout=60)
