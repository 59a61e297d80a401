"""`runreel up`: starts the local stack."""

from runreel.cli.options import Commands, Options, command
from runreel.cli.output import terminal


def register(commands: Commands) -> None:
    """Adds the command and its options to the parser."""
    command(commands, "up", up)


def up(options: Options) -> None:
    """Start Kafka, an S3 server, the stream job and the sink on this machine."""
    from runreel import settings
    from runreel.infra.stack import Stack

    reached = Stack(settings.load(), terminal.note).up()
    terminal.say(
        f"The stack is up, with Kafka on {reached.kafka}. Agents started from now on, and every "
        "runreel command, use it until `runreel down`."
    )
