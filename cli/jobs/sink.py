"""`runreel sink`: runs the sink."""

import signal
import threading

from runreel.cli.options import Commands, Options, command, job


def register(commands: Commands) -> None:
    """Adds the command and its options to the parser."""
    command(commands, "sink", sink)


def sink(options: Options) -> None:
    """Run the sink, which writes runs to the Iceberg tables."""
    stop = threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: stop.set())
    from runreel.sinks.consumer import Sink
    from runreel.warehouse.analysis.return_alerts import watching

    with job() as settings:
        running = Sink(settings)
        with watching(settings, running.leads):
            running.run(stop)
