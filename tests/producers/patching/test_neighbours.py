"""Checks each row of the table in docs/compatibility.md. Set UPDATE_DOCS=1 and -n0 to write it."""

import json
import os
import re
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

import runreel
from runreel.schemas.capture_kinds import is_background
from tests.kit.commands import spawn, sql
from tests.producers.patching.neighbours.libraries import USES
from tests.producers.patching.neighbours.orders import BARE, ORDERS

ROOT = Path(__file__).parents[3]
PAGE = ROOT / "docs/compatibility.md"
QUICK = ("time-machine", "unittest.mock", "gevent", "greenlet", "cloudpickle")
NOT_STORED = ("pyfakefs", ORDERS[2])  # runreel is then imported into the fake file system


class Echo(BaseHTTPRequestHandler):
    def do_GET(self):
        body = self.headers.get(self.path[1:], self.path).encode()
        self.send_response(200)
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture
def echo(monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Echo) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        monkeypatch.setenv("NEIGHBOUR_URL", f"http://127.0.0.1:{server.server_port}")
        yield
        server.shutdown()


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.long] * (name not in QUICK)) for name in USES]
)
def test_a_library_gives_the_same_results_and_whole_runs(name, echo, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    done = spawn(sys.executable, "-m", "tests.producers.patching.neighbours.orders", name, *ORDERS)
    results = json.loads(done.out)
    assert isinstance(results[BARE], list), done.err
    assert results == dict.fromkeys(results, results[BARE]), done.err

    runs = {order: runreel.reproduce(run) for order, run in sql("select version, run_id from runs")}
    steps = USES[name][1]
    found = {
        order: (sum(not is_background(step.event) for step in run.steps), run.output)
        for order, run in runs.items()
    }
    stored = [order for order in ORDERS if (name, order) != NOT_STORED]
    assert found == dict.fromkeys(stored, (steps, results[BARE][1])), done.err
    assert ("pyfakefs was on before init" in done.err) == (name == NOT_STORED[0])
    assert sql("select count(*) from runs where status in ('incomplete', 'error')") == [(0,)]
    assert all(abs(run.started.at_us / 1e6 - time.time()) < 600 for run in runs.values())

    cells = [f"same; {steps} of {steps}" if order in runs else "same; no run" for order in ORDERS]
    row = f"| {' | '.join([name, *cells])} |\n"
    if os.environ.get("UPDATE_DOCS"):
        text = re.sub(rf"(?m)^\| {re.escape(name)} \|.*\n", "", PAGE.read_text())
        PAGE.write_text(re.sub(r"(?m)(^\|.*\n)+", lambda rows: rows[0] + row, text, count=1))
    assert row in PAGE.read_text()
