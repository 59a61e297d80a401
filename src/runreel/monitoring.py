"""What a long-running job shows of itself: logs, metrics and health checks."""

import datetime as dt
import json
import logging
import socket
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from prometheus_client import (
    CONTENT_TYPE_LATEST,
    Counter,
    Gauge,
    disable_created_metrics,
    generate_latest,
)

from runreel.errors import RunreelError

_STUCK_SECONDS = 300.0
_OUT_OF_TOUCH_SECONDS = 30.0
_STANDARD = {*vars(logging.makeLogRecord({})), "message", "asctime"}

disable_created_metrics()  # type: ignore[no-untyped-call]
DEAD_LETTERS = Counter("runreel_dead_letters", "Messages that could not be read", ["topic"])
LOST = Counter("runreel_lost_messages", "Messages deleted before they were committed", ["topic"])
GAPS = Gauge("runreel_gaps", "Gaps on record that nobody has accepted")
READY = Gauge("runreel_ready", "1 while /readyz answers 200")


class Health:
    """The job reports what it achieves. Each check answers with its fault, or None."""

    def __init__(
        self,
        *needs: str,
        clock: Callable[[], float] = time.monotonic,
        blocked_by: Callable[[], str | None] = lambda: None,
    ) -> None:
        """`blocked_by` names what holds the job's loop up, if that is known."""
        self.joined, self._blocked_by = False, blocked_by
        self._clock, self._turned_at = clock, clock()
        self._reached_at = dict.fromkeys(needs, float("-inf"))

    def turned(self) -> None:
        """Note that the job's main loop has come round again."""
        self._turned_at = self._clock()

    def reached(self, need: str) -> None:
        """Note that one of its `needs`, such as Kafka, has just answered."""
        self._reached_at[need] = self._clock()

    def not_live(self) -> str | None:
        """Why the job should be restarted, or None. Only a stuck loop counts, not an outage."""
        return self._stuck_for(_STUCK_SECONDS)

    def not_ready(self) -> str | None:
        """Why the job cannot do its work now, or None."""
        if cause := self._blocked_by():
            return cause
        stuck = self._stuck_for(_OUT_OF_TOUCH_SECONDS)
        for need, at in self._reached_at.items():
            if self._clock() - at > _OUT_OF_TOUCH_SECONDS:
                return f"has not reached {need} in the last {_OUT_OF_TOUCH_SECONDS:.0f} s"
        return stuck if self.joined else "has not joined its consumer group"

    def _stuck_for(self, seconds: float) -> str | None:
        if (idle := self._clock() - self._turned_at) <= seconds:
            return None
        return self._blocked_by() or f"the loop has not turned for {idle:.0f} s"


@contextmanager
def serving(address: str | None, health: Health) -> Iterator[None]:
    """Answers /metrics, /healthz and /readyz, on loopback unless the address names a host."""
    if address is None:
        yield
        return
    READY.set_function(lambda: health.not_ready() is None)
    host, _, port = address.rpartition(":")
    checks = {"/healthz": health.not_live, "/readyz": health.not_ready}

    class Server(ThreadingHTTPServer):
        address_family = socket.AF_INET6 if ":" in host else socket.AF_INET

    class Handler(BaseHTTPRequestHandler):
        timeout = 10

        def do_GET(self) -> None:
            path = self.path.partition("?")[0]
            if path == "/metrics":
                self._answer(200, generate_latest(), CONTENT_TYPE_LATEST)
            elif path in checks:
                fault = checks[path]()
                self._answer(503 if fault else 200, f"{fault or 'ok'}\n".encode())
            else:
                self._answer(404, b"there are /metrics, /healthz and /readyz\n")

        def _answer(self, status: int, body: bytes, kind: str = "text/plain") -> None:
            self.send_response(status)
            self.send_header("content-type", kind)
            self.send_header("content-length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_: object) -> None:
            """A probe every few seconds would drown the job's own log."""

    try:
        server = Server((host.strip("[]") or "127.0.0.1", int(port)), Handler)
    except OSError as error:
        raise RunreelError(f"cannot listen on metrics_address {address}: {error}") from error
    with server:
        threading.Thread(target=server.serve_forever, args=(0.1,), daemon=True).start()
        try:
            yield
        finally:
            server.shutdown()


class _JsonLines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": dt.datetime.fromtimestamp(record.created, dt.UTC).isoformat(),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage(),
            **{name: value for name, value in vars(record).items() if name not in _STANDARD},
        }
        if record.exc_info:
            line["exception"] = self.formatException(record.exc_info)
        return json.dumps(line, default=str)


class _TextLines(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:
        """A message may quote recorded text, which must not forge a line or drive the terminal."""
        line = super().formatMessage(record)
        return "".join(c if c.isprintable() else repr(c)[1:-1] for c in line)


class _Repeats(logging.Filter):
    """During an outage aiokafka reports each attempt to connect, over a hundred times a second."""

    def __init__(self) -> None:
        super().__init__()
        self._quiet_until: dict[tuple[str, int], float] = {}

    def filter(self, record: logging.LogRecord) -> bool:
        place = record.pathname, record.lineno
        if not record.name.startswith(("aiokafka", "faust", "mode.timers")) or record.exc_info:
            return True
        if record.created < self._quiet_until.get(place, 0):
            return False
        self._quiet_until[place] = record.created + _OUT_OF_TOUCH_SECONDS
        return True


def log_to_stderr(log_format: str) -> None:
    """Set up the process's logging, as `text` or `json` lines."""
    handler = logging.StreamHandler()
    text = _TextLines("%(asctime)s %(levelname)s %(name)s: %(message)s")
    handler.setFormatter(_JsonLines() if log_format == "json" else text)
    handler.addFilter(_Repeats())
    logging.basicConfig(handlers=[handler])
    logging.captureWarnings(True)
    logging.getLogger("runreel").setLevel(logging.INFO)
