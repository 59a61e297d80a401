"""An HTTP server in a thread, for stand-ins of a cloud's API."""

import logging
import threading

from werkzeug.serving import make_server
from werkzeug.wrappers import Request

from tests.kit.servers.started import Server

logging.getLogger("werkzeug").setLevel(logging.ERROR)


class Loopback(Server):
    """Serves `answer(request)`, which returns a WSGI application such as a Response.

    While `silent`, it takes requests and answers none.
    """

    silent = False

    def __init__(self, tls=None):
        self._stopped = threading.Event()
        self._server = make_server("127.0.0.1", 0, self._serve, threaded=True, ssl_context=tls)
        self.url = f"http{'s' if tls else ''}://127.0.0.1:{self._server.port}"

    def start(self):
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()

    def stop(self):
        self._stopped.set()
        self._server.shutdown()
        self._server.server_close()

    def _serve(self, environ, start_response):
        if self.silent:
            self._stopped.wait()
            start_response("500 Stopped", [])
            return []
        return self.answer(Request(environ))(environ, start_response)
