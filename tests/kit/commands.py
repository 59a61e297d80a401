"""Runs the command line, here or in another process."""

import contextlib
import io
import json
import socket
import subprocess
import sys
import textwrap
import time
from dataclasses import dataclass
from pathlib import Path

import requests
from prometheus_client.parser import text_string_to_metric_families

from runreel.cli.main import main


@dataclass
class Done:
    status: int
    out: str
    err: str

    @property
    def rows(self):
        return [json.loads(line) for line in self.out.splitlines()]


def cli(*arguments):
    out, err = io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        status = main([str(argument) for argument in arguments])
    return Done(status, out.getvalue(), err.getvalue())


def sql(query):
    done = cli("sql", "--json", query)
    assert done.status == 0, done.err
    return [tuple(row.values()) for row in done.rows]


def spawn(*command, timeout=240, **options):
    done = subprocess.run(
        [str(part) for part in command], capture_output=True, text=True, timeout=timeout, **options
    )
    return Done(done.returncode, done.stdout, done.stderr)


def runreel_process(*arguments, **options):
    return spawn(sys.executable, "-m", "runreel", *arguments, **options)


def script(name, source):
    Path(name).write_text(textwrap.dedent(source))
    return [sys.executable, name]


def eventually(read, expected, seconds=90):
    deadline = time.monotonic() + seconds
    while (actual := read()) != expected and time.monotonic() < deadline:
        time.sleep(0.2)
    assert actual == expected


def unused_address():
    """Where a server of ours was a moment ago."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return f"127.0.0.1:{listener.getsockname()[1]}"


def measured(address):
    """Each metric's sum over its labels."""
    sums = {}
    for family in text_string_to_metric_families(requests.get(f"http://{address}/metrics").text):
        for sample in family.samples:
            name = sample.name.removeprefix("runreel_")
            sums[name] = sums.get(name, 0) + sample.value
    return sums
