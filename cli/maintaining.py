"""`maintain` and `erase`."""

import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING

from runreel.cli import terminal
from runreel.cli.options import Commands, Options, add_where, command, open_warehouse
from runreel.errors import RunreelError

if TYPE_CHECKING:
    from runreel.sinks.maintenance.one_pass import Done

_SHOWN = 20


def register(commands: Commands) -> None:
    parser = command(commands, "maintain", maintain, json=True)
    parser.add_argument("--dry-run", action="store_true", help="only say what would be done")

    parser = command(commands, "erase", erase, json=True)
    parser.add_argument("run_ids", nargs="*", metavar="RUN_ID", help="or any unique part of it")
    add_where(parser)
    parser.add_argument("--dry-run", action="store_true", help="only list what would be erased")
    parser.add_argument("--yes", action="store_true", help="do not ask")


def maintain(options: Options) -> None:
    """Compact the tables, apply retention and delete unused files."""
    from runreel import settings
    from runreel.sinks.maintenance import one_pass
    from runreel.warehouse.reader import Warehouse

    # Taking in the spool may itself maintain, which a dry run must not.
    lake = (Warehouse(settings.load()) if options.dry_run else open_warehouse()).lake
    with lake.explained():
        passed = one_pass.maintain(lake, dry_run=options.dry_run)
    if options.json:
        for done in passed:
            terminal.json_line(vars(done))
        return
    lines = [f"{done.table}: {text}" for done in passed if (text := "; ".join(_deeds(done)))]
    terminal.say("\n".join(lines) or "Nothing to do.")
    if lines and options.dry_run:
        terminal.note("This was a dry run, so none of it was done.")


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
        terminal.table(("run_id", "reason"), map(vars, shown))
        if len(shown) < len(targets):
            terminal.say(f"and {len(targets) - len(shown):,} more")
    if options.dry_run:
        terminal.note(f"This would erase {_count(len(targets), 'run')}.")
        return
    if targets and not options.yes:
        terminal.note(f"Erase {_count(len(targets), 'run')}? This cannot be undone. [y/N]")
        if sys.stdin.readline().strip().lower() not in ("y", "yes"):
            raise RunreelError("nothing was erased")
    erased = erasing.erase(warehouse, [target.run_id for target in targets])
    erased |= {target.run_id for target in targets}
    terminal.note(f"Erased {_count(len(erased), 'run')}." if erased else "No run matches.")
    if erased and warehouse.settings.kafka:
        terminal.note("Kafka keeps their events until its retention ends; they will not be stored.")


def _deeds(done: "Done") -> Iterator[str]:
    if done.cleared_runs:
        what = "deleted the steps" if done.table == "steps" else "removed the applied labels"
        yield f"{what} of {_count(done.cleared_runs, 'run')}"
    if done.merged_files:
        yield f"merged {_count(done.merged_files, 'file')} into {done.new_files:,}"
    if done.expired_snapshots:
        yield f"expired {_count(done.expired_snapshots, 'snapshot')}"
    if done.deleted_files:
        yield f"deleted {_count(done.deleted_files, 'unused file')} ({done.deleted_bytes:,} bytes)"
    if done.waiting_files:
        yield f"{_count(done.waiting_files, 'unused file')} in the grace period"


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"
