"""Runs the peers, in an environment of their own, against a receiver on this machine."""

import hashlib
import json
import os
import re
import subprocess
import sys
import tempfile
import threading
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

from benchmarks.bench import Bench
from benchmarks.workload import Conversation

Span = dict[str, Any]
FLUSH_SECONDS = 0.2  # runreel's own
_PINS = Path(__file__).with_name("peers.txt")
_THEIRS = ("OTEL_", "OPENINFERENCE_", "LANGFUSE_", "MLFLOW_", "DATABRICKS_", "OPENAI_")


@dataclass(frozen=True)
class Exported:
    figures: dict[str, Any]
    """What `traced.py` printed."""
    spans: list[Span]
    size: int
    """Of the gzipped bodies, without their HTTP headers."""


def openinference_spans(bench: Bench, conversations: list[Conversation]) -> list[Span]:
    """One for each run, model call and tool call, in the order of their starts."""
    spans = export(bench, "OpenInference", "play", {"conversations": conversations}).spans
    check_whole("OpenInference", spans, conversations)
    return spans


def python(bench: Bench, pins: Path = _PINS) -> Path:
    """The interpreter of the peers' environment, which is made on first use."""
    pinned = hashlib.sha256(pins.read_bytes() + sys.version.encode()).hexdigest()[:12]
    folder = bench.cache / f"peers-{pinned}"
    if not (folder / "ready").exists():
        bench.say("installing the peers")
        subprocess.run(["uv", "-q", "venv", "--clear", "-p", sys.executable, folder], check=True)
        subprocess.run(["uv", "-q", "pip", "sync", "-p", folder, pins], check=True, cwd=folder)
        (folder / "ready").touch()
    return folder / "bin/python"


def run(
    interpreter: Path | str, module: str, *arguments: object, given: Mapping[str, str] = {}
) -> Any:
    """What one of this package's modules prints."""
    with start(interpreter, module, *arguments, given=given) as process:
        printed, _ = process.communicate()
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, process.args)
    return json.loads(printed)


def start(
    interpreter: Path | str,
    module: str,
    *arguments: object,
    given: Mapping[str, str],
    stdin: int | None = None,
) -> subprocess.Popen[str]:
    """Start one of this package's modules. It may cache bytecode, like any installed code."""
    left_out = (*_THEIRS, "PYTHONDONTWRITEBYTECODE")
    environment = {k: v for k, v in os.environ.items() if not k.startswith(left_out)} | dict(given)
    command = [str(interpreter), "-m", f"benchmarks.{module}", *map(str, arguments)]
    return subprocess.Popen(
        command,
        cwd=_PINS.parents[1],
        env=environment,
        stdin=stdin,
        stdout=subprocess.PIPE,
        text=True,
    )


def job_file(bench: Bench, job: Mapping[str, Any]) -> Path:
    path = Path(tempfile.mkdtemp(dir=bench.folder)) / "job.json"
    path.write_text(json.dumps(job))
    return path


def export(bench: Bench, peer: str, mode: str, job: Mapping[str, Any]) -> Exported:
    path = job_file(bench, job)
    folder = path.with_name("exports")
    with receiver(folder) as sending:
        figures = run(python(bench), "recording.traced", peer, mode, path, given=sending)
    size = sum(each.stat().st_size for each in folder.iterdir())
    return Exported(figures, run(python(bench), "spans", folder), size)


def model_calls(conversations: list[Conversation]) -> int:
    return sum(message["role"] == "assistant" for each in conversations for message in each)


def is_model_call(span: Span) -> bool:
    return any(value in ("gpt-4o", '"gpt-4o"') for value in span["attributes"].values())


def check_whole(peer: str, spans: list[Span], conversations: list[Conversation]) -> None:
    """Each conversation must have a trace with a span for every model call, the last of which
    holds the longest plain phrase of every message up to its own answer."""
    traces = defaultdict(list)
    for span in spans:
        if is_model_call(span):
            traces[span["trace_id"]].append(json.dumps(span["attributes"]))
    for number, conversation in enumerate(conversations):
        turns = [at for at, message in enumerate(conversation) if message["role"] == "assistant"]
        phrases = [
            max(re.findall(r"[A-Za-z0-9 ]*", message.get("content") or ""), key=len).strip()
            for message in conversation[: turns[-1] + 1]
        ]
        for trace_id, calls in traces.items():
            if len(calls) == len(turns) and all(each in calls[-1] for each in reversed(phrases)):
                del traces[trace_id]
                break
        else:
            raise SystemExit(f"{peer} did not export the whole of conversation {number}")


def _variables(address: str) -> dict[str, str]:
    return {
        "RECEIVER": address,
        "NO_PROXY": "127.0.0.1",
        "no_proxy": "127.0.0.1",
        "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT": f"{address}/v1/traces",
        "OTEL_EXPORTER_OTLP_TRACES_PROTOCOL": "http/protobuf",
        "OTEL_EXPORTER_OTLP_TRACES_COMPRESSION": "gzip",
        "OTEL_BSP_SCHEDULE_DELAY": str(round(FLUSH_SECONDS * 1000)),
        "LANGFUSE_FLUSH_INTERVAL": str(FLUSH_SECONDS),
        # By default a span drops attributes past 128, and a full queue drops spans.
        "OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT": "100000",
        "OTEL_BSP_MAX_QUEUE_SIZE": "100000",
        "MLFLOW_TRACKING_URI": address,
        "MLFLOW_DISABLE_TELEMETRY": "true",
        "DO_NOT_TRACK": "true",
        "MLFLOW_MODEL_CATALOG_URI": "",  # or it downloads prices
    }


@contextmanager
def receiver(folder: Path) -> Iterator[dict[str, str]]:
    """Keep each export as a file, and yield the variables that make a peer send here."""
    folder.mkdir()

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def do_POST(self) -> None:
            body = self.rfile.read(int(self.headers["content-length"]))
            if self.path.endswith("/v1/traces"):
                (folder / os.urandom(8).hex()).write_bytes(body)
            self.send_response(200)
            self.send_header("content-length", "0")
            self.end_headers()

        def log_message(self, *_: object) -> None:
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield _variables(f"http://127.0.0.1:{server.server_port}")
        finally:
            server.shutdown()
