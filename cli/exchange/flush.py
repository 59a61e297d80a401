"""`runreel flush`: delivers what is left in the spool."""

from runreel.cli.options import Commands, Options, command
from runreel.cli.output import terminal
from runreel.errors import RunreelError


def register(commands: Commands) -> None:
    """Adds the command and its options to the parser."""
    command(commands, "flush", flush)


def flush(options: Options) -> None:
    """Deliver to Kafka what ended processes left in the spool."""
    from runreel import settings
    from runreel.kafka import clients
    from runreel.producers.delivery.kafka_sender import SpoolSender

    configured = settings.load()
    if not configured.kafka:
        raise RunreelError("no Kafka is set, and without it any reading command takes in the spool")
    clients.ensure_topics(configured)
    terminal.say(f"Messages delivered to {configured.kafka}: {SpoolSender(configured).deliver()}")
