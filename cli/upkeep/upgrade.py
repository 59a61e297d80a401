"""`runreel upgrade`: lets an older release's tables take late data through delete files."""

from runreel.cli.options import Commands, Options, command
from runreel.cli.output import terminal
from runreel.errors import RunreelError


def register(commands: Commands) -> None:
    """Adds the command and its options to the parser."""
    parser = command(commands, "upgrade", upgrade)
    parser.add_argument(
        "--revert", action="store_true", help="make the tables readable for older releases again"
    )


def upgrade(options: Options) -> None:
    """Let older tables take delete files, which older releases cannot read."""
    from runreel import settings
    from runreel.sinks.iceberg.lake import Lake
    from runreel.sinks.maintenance import delete_files, one_pass

    configured = settings.load()
    lake = Lake(configured)
    with lake.explained():
        if lake.table("runs") is None:
            raise RunreelError(f"the namespace {configured.namespace} has no tables yet")
        changed = delete_files.enable(lake, not options.revert)
        if options.revert:
            one_pass.maintain(lake, configured)
            if left := delete_files.tables_with_any(lake):
                raise RunreelError(f"delete files remain in {', '.join(left)}; run this again")
            terminal.say("The tables have no delete files, and runreel will write none.")
        elif changed:
            terminal.say(f"Upgraded {', '.join(changed)}. Late data now goes through delete files.")
            terminal.note("Older releases refuse a table from its first delete file on.")
        else:
            terminal.say("The tables are already upgraded.")
