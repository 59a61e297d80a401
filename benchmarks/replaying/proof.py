"""How long `runreel prove` takes for 200 forks, when the model takes a second for each call.

The time is the whole command's, from the interpreter's start: choosing the runs, the exact replays,
starting the sealed workers, the forks through the OpenAI SDK, and storing it all. The stand-in
model is a thread of this process. It is wall time, so the machine must be idle.
"""

import json
import os
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from benchmarks.bench import Bench, Result

_AGENT = "benchmarks.replaying.proved"
_RUNS, _TIMES, _CAP = 25, 4, 1.0
_USAGE = {"prompt_tokens": 1000, "completion_tokens": 100}


class _Model(ThreadingHTTPServer):
    request_queue_size = 128
    seconds = 0.0


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self) -> None:
        with suppress(ConnectionError):  # a worker is killed with its connection open
            super().handle()

    def do_POST(self) -> None:
        asked = self.rfile.read(int(self.headers["content-length"]))
        time.sleep(self.server.seconds)
        message = {"role": "assistant", "content": "right" if b"careful" in asked else "wrong"}
        choices = [{"index": 0, "message": message, "finish_reason": "stop"}]
        body = json.dumps({"model": "gpt-4o-mini", "choices": choices, "usage": _USAGE}).encode()
        self.send_response(200)
        self.send_header("content-type", "application/json")
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_: object) -> None:
        pass


def measure(bench: Bench) -> Iterator[Result]:
    runs = max(bench.scaled(_RUNS), 5)
    forks = runs * _TIMES * 2
    with _Model(("127.0.0.1", 0), _Handler) as model:
        threading.Thread(target=model.serve_forever, daemon=True).start()
        variables = os.environ | {
            "MODEL_URL": f"http://127.0.0.1:{model.server_port}",
            "RUNREEL_HOME": str(bench.folder / "proof"),
            "RUNREEL_KAFKA": "embedded",
        }

        def python(*arguments: object) -> str:
            command = [sys.executable, "-m", *map(str, arguments)]
            root = Path(__file__).parents[2]
            return subprocess.check_output(command, env=variables, cwd=root, text=True)

        def seconds_to_prove(edit: str) -> float:
            began = time.monotonic()
            printed = python(
                *("runreel", "prove", "--where", "true", "--json", "--times", _TIMES),
                *("--agent", f"{_AGENT}:{edit}", "--baseline", f"{_AGENT}:old"),
                *("--check", f"{_AGENT}:is_right", "--max-cost", _CAP),
            )
            proof = json.loads(printed)
            assert proof["forks"] == forks and 0 < proof["cost_usd"] <= _CAP, proof
            return time.monotonic() - began

        python(_AGENT, runs)
        python("runreel", "runs")  # which takes in the spool
        model.seconds = 1.0
        for edit, calls in (("last_call_edited", "one call"), ("both_calls_edited", "two calls")):
            bench.say(f"proving with {calls} in each fork")
            times = [seconds_to_prove(edit) for _ in range(bench.repeats)]
            yield Result(f"A proof of {forks} forks of {calls}", "seconds", times, target=30)
        model.shutdown()
