"""`runreel status`: says where events go and what is running."""

from runreel.cli.options import Commands, Options, command
from runreel.cli.output import terminal


def register(commands: Commands) -> None:
    """Adds the command and its options to the parser."""
    command(commands, "status", status, json=True)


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
