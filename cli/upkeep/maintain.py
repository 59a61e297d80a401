"""`runreel maintain`: tidies the tables once."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from runreel.cli.options import Commands, Options, command, open_warehouse
from runreel.cli.output import terminal
from runreel.cli.output.terminal import counted

if TYPE_CHECKING:
    from runreel.sinks.maintenance.one_pass import Done


def register(commands: Commands) -> None:
    """Adds the command and its options to the parser."""
    parser = command(commands, "maintain", maintain, json=True)
    parser.add_argument("--dry-run", action="store_true", help="only say what would be done")
    parser.add_argument(
        "--fold-deletes", action="store_true", help="copy every file that has a deleted row"
    )


def maintain(options: Options) -> None:
    """Compact the tables, apply retention and delete unused files."""
    from runreel import settings
    from runreel.sinks.maintenance import one_pass
    from runreel.warehouse.reader import Warehouse

    # Taking in the spool may itself maintain, which a dry run must not.
    warehouse = Warehouse(settings.load()) if options.dry_run else open_warehouse()
    with warehouse.lake.explained():
        passed = one_pass.maintain(
            warehouse.lake,
            warehouse.settings,
            dry_run=options.dry_run,
            fold_deletes=options.fold_deletes,
        )
    if options.json:
        for done in passed:
            terminal.json_line(vars(done))
        return
    lines = [f"{done.table}: {text}" for done in passed if (text := "; ".join(_deeds(done)))]
    terminal.say("\n".join(lines) or "Nothing to do.")
    if lines and options.dry_run:
        terminal.note("This was a dry run, so none of it was done.")


def _deeds(done: "Done") -> Iterator[str]:
    if done.cleared_runs:
        what = "deleted the steps" if done.table == "steps" else "removed the applied labels"
        yield f"{what} of {counted(done.cleared_runs, 'run')}"
    if done.merged_files:
        yield f"merged {counted(done.merged_files, 'file')} into {done.new_files:,}"
    if done.removed_delete_files:
        yield f"removed {counted(done.removed_delete_files, 'delete file')}"
    if done.expired_snapshots:
        yield f"expired {counted(done.expired_snapshots, 'snapshot')}"
    if done.deleted_files:
        yield f"deleted {counted(done.deleted_files, 'unused file')} ({done.deleted_bytes:,} bytes)"
    if done.waiting_files:
        yield f"{counted(done.waiting_files, 'unused file')} in the grace period"
