"""Times the same work with and without the watch, and prints the CPU seconds of each round.

The watch cannot be taken off again, so each set-up is a fork of this process. They take turns at
short rounds, which keeps the machine's drift out of their difference.

Argument: a JSON file of the conversations.
"""

import copy
import json
import multiprocessing
import os
import socket
import sqlite3
import sys
import threading
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from multiprocessing.connection import Connection
from pathlib import Path
from time import process_time
from typing import Any

import openai

import runreel
from benchmarks.agent import MODEL, Agent
from benchmarks.recording.tracers import Tracer
from runreel.schemas.capture_kinds import KINDS

BARE, UNWATCHED, WATCHED, HOOKED = "no runreel", "watch = false", "watch", "an empty audit hook"
NARROW = "watch, with every kind in skip_capture"
RECORDING, REQUEST = "recording", "request"
CALLS = {"open": 500, "query": 2000, "send": 2000, "getenv": 5000}
"""How many a round makes."""
_ANSWER = b'{"choices": [{"message": {"role": "assistant", "content": "Hello."}}]}'


class _Model(BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def do_POST(self) -> None:
        self.rfile.read(int(self.headers["content-length"]))
        self.send_response(200)
        self.send_header("content-type", "application/json")
        self.send_header("content-length", str(len(_ANSWER)))
        self.end_headers()
        self.wfile.write(_ANSWER)

    def log_message(self, *_: object) -> None:
        pass


def _works(setup: str, job: Path, url: str) -> dict[str, Callable[[int], object]]:
    conversations = json.loads(job.read_text())["conversations"]
    agent, history = Agent(conversations), conversations[0][:20]
    if setup == HOOKED:
        sys.addaudithook(lambda event, arguments: None)
    if setup != BARE:
        skipped = KINDS if setup == NARROW else ()
        runreel.init(service="airline", watch=setup in (WATCHED, NARROW), skip_capture=skipped)
        agent.trace(Tracer(runreel.agent, runreel.tool, runreel.flush, runreel.value))
    client, database = openai.OpenAI(base_url=url, api_key="key"), sqlite3.connect(":memory:")
    prompt, sender = job.with_name("policy"), socket.socket(type=socket.SOCK_DGRAM)
    prompt.write_text(history[0]["content"])
    sender.bind(("127.0.0.1", 0))
    sender.connect(sender.getsockname())

    def record(number: int) -> None:
        number %= len(conversations)
        agent.converse(conversations[number][0]["content"], number)
        runreel.flush()

    def request(_: int) -> None:
        """What a service does outside any run."""
        for _ in range(5):
            prompt.read_text(), [os.getenv("REGION") for _ in range(5)]
            [database.execute("select 1").fetchall() for _ in range(10)]
            client.chat.completions.create(model=MODEL, messages=copy.deepcopy(history))

    def repeat(name: str, call: Callable[[], object], _: int) -> None:
        for _ in range(CALLS[name]):
            call()

    calls: dict[str, Callable[[], object]] = {
        "open": lambda: open(prompt, "rb").close(),  # noqa: PTH123
        "query": lambda: database.execute("select 1"),
        "send": lambda: sender.send(b"."),
        "getenv": lambda: os.getenv("PATH"),
    }
    return {RECORDING: record, REQUEST: request} | {
        n: partial(repeat, n, c) for n, c in calls.items()
    }


def _serve(setup: str, job: Path, url: str, parent: Connection) -> None:
    works = _works(setup, job, url)
    while asked := parent.recv():
        began = process_time()
        works[asked[0]](asked[1])
        parent.send(process_time() - began)


def main(path: str) -> None:
    job, forking = Path(path), multiprocessing.get_context("fork")
    model = ThreadingHTTPServer(("127.0.0.1", 0), _Model)
    pipes = {setup: forking.Pipe() for setup in (BARE, UNWATCHED, WATCHED, HOOKED, NARROW)}
    for setup, (_, theirs) in pipes.items():
        url = f"http://127.0.0.1:{model.server_port}"
        forking.Process(target=_serve, args=(setup, job, url, theirs)).start()
    threading.Thread(target=model.serve_forever, daemon=True).start()
    seconds: Any = defaultdict(lambda: defaultdict(list))
    rounds = len(json.loads(job.read_text())["conversations"])
    for work in (RECORDING, REQUEST, *CALLS):
        for number in range(rounds + 1):
            for setup in pipes:  # in a ring, so that none ever finds the caches as it left them
                pipes[setup][0].send((work, number))
                taken = pipes[setup][0].recv()
                seconds[work][setup] += [taken] * (number > 0)  # the first only warms up
    for ours, _ in pipes.values():
        ours.send(None)
    print(json.dumps(seconds))


if __name__ == "__main__":
    main(*sys.argv[1:])
