"""`runreel erase`: deletes runs for good."""

import sys

from runreel.cli.options import Commands, Options, add_where, command, open_warehouse
from runreel.cli.output import tables, terminal
from runreel.cli.output.terminal import counted
from runreel.errors import RunreelError

_SHOWN = 20


def register(commands: Commands) -> None:
    """Adds the command and its options to the parser."""
    parser = command(commands, "erase", erase, json=True)
    parser.add_argument("run_ids", nargs="*", metavar="RUN_ID", help="or any unique part of it")
    add_where(parser)
    parser.add_argument("--dry-run", action="store_true", help="only list what would be erased")
    parser.add_argument("--yes", action="store_true", help="do not ask")


def erase(options: Options) -> None:
    """Erase runs for good, with their forks and children."""
    from runreel.warehouse import erasing

    if bool(options.run_ids) == (options.where is not None):
        raise RunreelError("say which runs to erase, either by id or with --where")
    if not (options.yes or options.dry_run or sys.stdin.isatty()):
        raise RunreelError("there is no terminal to ask on; check with --dry-run, then add --yes")
    warehouse = open_warehouse()
    targets = erasing.find(warehouse, options.run_ids, options.where)
    if options.json:
        for target in targets:
            terminal.json_line(vars(target))
    elif targets:
        shown = targets if options.dry_run else targets[:_SHOWN]
        tables.table(("run_id", "reason"), map(vars, shown))
        if len(shown) < len(targets):
            terminal.say(f"and {len(targets) - len(shown):,} more")
    if options.dry_run:
        terminal.note(f"This would erase {counted(len(targets), 'run')}.")
        return
    if targets and not options.yes:
        terminal.note(f"Erase {counted(len(targets), 'run')}? This cannot be undone. [y/N]")
        if sys.stdin.readline().strip().lower() not in ("y", "yes"):
            raise RunreelError("nothing was erased")
    erased = erasing.erase(warehouse, [target.run_id for target in targets])
    erased |= {target.run_id for target in targets}
    terminal.note(f"Erased {counted(len(erased), 'run')}." if erased else "No run matches.")
    if erased and warehouse.settings.kafka:
        terminal.note("Kafka keeps their events until its retention ends; they will not be stored.")
