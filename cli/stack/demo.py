"""`runreel demo`: tells the whole story on an example fleet."""

import signal

from runreel.cli.options import Commands, Options, command


def register(commands: Commands) -> None:
    """Adds the command and its options to the parser."""
    parser = command(commands, "demo", demo)
    parser.add_argument("--embedded", action="store_true", help="without Kafka and S3")


def demo(options: Options) -> None:
    """Record an example fleet, find its failures, explain them, and prove their fixes."""
    from runreel.cli.stack import demo_story

    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that it still stops its servers
    signal.signal(signal.SIGHUP, signal.default_int_handler)
    demo_story.tell(options.embedded)
