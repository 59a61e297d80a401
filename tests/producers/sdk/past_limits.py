"""Gives runreel input past each default limit, under a 1 GiB cap. Prints what it said, and when."""

import contextlib
import gzip
import json
import resource
import socket
import sys
import threading
import time
import zlib
from pathlib import Path

import brotli
import httpx2
import zstandard

import runreel
from runreel import settings
from runreel.producers import importers
from runreel.producers.delivery import spool

MIB = 1 << 20


def clocks():
    return time.perf_counter(), time.process_time()


def nested(levels, copies):
    value = ["leaf"]
    for _ in range(levels):
        value = [value] * copies
    return value


def recorded(act):
    runreel.init()
    began = clocks()
    with runreel.run("job"):
        began = act() or began
    runreel.flush()
    faults = runreel.faults()
    return began, " ".join(faults.causes), faults.dropped_events + faults.dropped_payloads


def result(make):
    value = make()
    return recorded(lambda: runreel.tool(lambda: value, name="fetch")() and None)


def bomb(encoding):
    """Up to 2 GiB of zeros. The agent saves the raw bytes, so only the recording unpacks them."""
    zeros = bytes(16 * MIB)
    if encoding == "gzip":
        packer = zlib.compressobj(1, wbits=31)
        first, more = (packer.compress(zeros) + packer.flush(zlib.Z_FULL_FLUSH) for _ in "12")
        body = first + more * 127
    elif encoding == "zstd":
        packer = zstandard.ZstdCompressor(1).compressobj()
        body = b"".join(packer.compress(zeros) for _ in range(128 if FULL else 8)) + packer.flush()
    else:
        packer = brotli.Compressor(quality=2)
        body = b"".join(packer.process(zeros) for _ in range(128 if FULL else 8)) + packer.finish()

    def act():
        with server_of(body, encoding) as url, httpx2.Client(trust_env=False) as client:
            began = clocks()
            with client.stream("GET", url) as response:
                assert b"".join(response.iter_raw()) == body
        return began

    return recorded(act)


def server_of(body, encoding):
    def serve(listener):
        with listener, listener.accept()[0] as peer:
            peer.recv(65536)
            head = f"Content-Encoding: {encoding}\r\nContent-Length: {len(body)}"
            peer.sendall(f"HTTP/1.1 200 OK\r\n{head}\r\n\r\n".encode() + body)

    listener = socket.create_server(("127.0.0.1", 0))
    threading.Thread(target=serve, args=(listener,), daemon=True).start()
    return contextlib.nullcontext(f"http://127.0.0.1:{listener.getsockname()[1]}/")


def steps():
    most = 100_000 if FULL else 500
    runreel.init(max_steps=most)
    with runreel.run("job"):
        for _ in range(most):
            runreel.value("n", int)
        runreel.flush()
        began = clocks()
        runreel.value("n", int)
    runreel.flush()
    return began, " ".join(runreel.faults().causes), runreel.faults().dropped_events


def full_spool():
    folder = spool.folder_of(settings.load())
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / "0.spool").open("wb") as filler:
        filler.truncate(1024 * MIB)
    try:
        return recorded(lambda: None)
    finally:
        (folder / "0.spool").unlink()


def imported(head, repeated, times):
    """A gzipped file of `head` and then `repeated`, to a MiB, `times` over."""
    member = gzip.compress(repeated * (MIB // len(repeated)), 1)
    Path("in.json.gz").write_bytes(gzip.compress(head) + member * times)
    began = clocks()
    return began, str(next(importers.read("in.json.gz", settings.load()))), 0


def run_file():
    with Path("big.run.json").open("wb") as file:
        file.truncate(2048 * MIB)
    began = clocks()
    return began, str(next(importers.read("big.run.json", settings.load()))), 0


MESSAGE = b'{"role":"user","content":"%s"}\n' % (b"x" * 5000)
CASES = {
    "text": lambda: result(lambda: "x" * 200 * MIB),
    "escapes": lambda: result(lambda: "\0" * 60 * MIB),
    "bytes": lambda: result(lambda: bytearray(300 * MIB)),
    "list": lambda: result(lambda: [0] * 40_000_000),
    "doubling": lambda: result(lambda: nested(60, 2)),
    "nesting": lambda: result(lambda: nested(201, 1)),
    "gzip": lambda: bomb("gzip"),
    "zstd": lambda: bomb("zstd"),
    "brotli": lambda: bomb("br"),
    "steps": steps,
    "spool": full_spool,
    "import text": lambda: imported(b'{"messages":["', b"x", 2048),
    "import lists": lambda: imported(b'{"messages":[', b"[],", 2048),
    "import messages": lambda: imported(b"", MESSAGE, 2048),
    "import nesting": lambda: imported(b'{"messages":[%s]}' % (b"[" * 300 + b"]" * 300), b" ", 0),
    "import steps": lambda: imported(b'{"messages":[%s{}]}' % (b"{}," * 100_000), b" ", 0),
    "import lines": lambda: imported(b"", b'{"role":"user"}\n', 2048),
    "import brackets": lambda: imported(b'{"messages":', b"[", 2048),
    "import run file": run_file,
}

FULL = "--full" in sys.argv
resource.setrlimit(resource.RLIMIT_AS, (1024 * MIB, 1024 * MIB))
outcomes = {}
for name, case in CASES.items():
    began, said, counted = case()
    outcomes[name] = (
        said,
        counted,
        [round(now - then, 2) for then, now in zip(began, clocks(), strict=True)],
    )
print(json.dumps(outcomes))
