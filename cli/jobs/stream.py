"""`runreel stream`: runs the stream job."""

import signal
import sys

from runreel.cli.options import Commands, Options, command, job


def register(commands: Commands) -> None:
    """Adds the command and its options to the parser."""
    command(commands, "stream", stream)


def stream(options: Options) -> None:
    """Run the stream job, which groups events into runs and flags them."""
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))  # until Faust takes it over
    with job():
        from runreel.stream.app import app

        app.run()
