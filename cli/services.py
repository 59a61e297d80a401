"""`demo`, `up`, `down`, `status`, `stream` and `sink`."""

import signal
import sys
import threading

from runreel.cli import terminal
from runreel.cli.options import Commands, Options, command, job


def register(commands: Commands) -> None:
    parser = command(commands, "demo", demo)
    parser.add_argument("--embedded", action="store_true", help="without Kafka and S3")
    command(commands, "up", up)
    command(commands, "down", down)
    command(commands, "status", status, json=True)
    command(commands, "stream", stream)
    command(commands, "sink", sink)


def demo(options: Options) -> None:
    """Record an example fleet, find its failures, and replay them against a fix."""
    from runreel.cli import demo

    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that it still stops its servers
    signal.signal(signal.SIGHUP, signal.default_int_handler)
    demo.tell(options.embedded)


def up(options: Options) -> None:
    """Start Kafka, an S3 server, the stream job and the sink on this machine."""
    from runreel import settings
    from runreel.infra.stack import Stack

    reached = Stack(settings.load(), terminal.note).up()
    terminal.say(
        f"The stack is up, with Kafka on {reached.kafka}. Agents started from now on, and every "
        "runreel command, use it until `runreel down`."
    )


def down(options: Options) -> None:
    """Stop the local stack. Its data stays for the next `up`."""
    from runreel import settings
    from runreel.infra.stack import Stack

    if Stack(settings.load(), terminal.note).down():
        terminal.say(
            "The stack is down. Its runs come back with `runreel up`; until then runreel records "
            "to, and reads from, the embedded warehouse."
        )
    else:
        terminal.say("The stack was not running.")


def status(options: Options) -> int:
    """Say where events go, what is running, and where the tables are."""
    from runreel import settings
    from runreel.infra.status import report

    parts = report(settings.load())
    if options.json:
        for part in parts:
            terminal.json_line(vars(part))
    else:
        for part in parts:
            terminal.say(f"{part.name:<12}{'ok' if part.ok else 'FAULT':<7}{part.detail}")
    return 0 if all(part.ok for part in parts) else 2


def stream(options: Options) -> None:
    """Run the stream job, which groups events into runs and flags them."""
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))  # until Faust takes it over
    from runreel.stream import app

    with job() as settings:
        app.run(settings)


def sink(options: Options) -> None:
    """Run the sink, which writes runs to the Iceberg tables."""
    stop = threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: stop.set())
    from runreel.sinks.consumer import Sink

    with job() as settings:
        Sink(settings).run(stop)
