"""`runreel down`: stops the local stack."""

from runreel.cli.options import Commands, Options, command
from runreel.cli.output import terminal


def register(commands: Commands) -> None:
    """Adds the command and its options to the parser."""
    command(commands, "down", down)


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
