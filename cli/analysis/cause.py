"""`runreel cause`."""

from runreel.cli.options import Commands, Options, command


def register(commands: Commands) -> None:
    """Adds the command and its options to the parser."""
    command(commands, "cause", cause)


def cause(options: Options) -> None:
    """Name a cause, or mark it as fixed or ignored."""
    raise NotImplementedError
