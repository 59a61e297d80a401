"""`runreel rebuild`: fills the tables from the events topic."""

import json
import re
from dataclasses import replace
from pathlib import Path

from runreel.cli.options import Commands, Options, command
from runreel.cli.output import terminal
from runreel.cli.output.progress import Progress
from runreel.errors import RunreelError


def register(commands: Commands) -> None:
    """Adds the command and its options to the parser."""
    parser = command(commands, "rebuild", rebuild, json=True)
    parser.add_argument("--into", metavar="NAMESPACE", help="fill this one, less what was erased")
    parser.add_argument(
        "--erased", metavar="FILE", type=Path, help="ids to keep out: `run_id` in JSON lines"
    )


def rebuild(options: Options) -> None:
    """Fill the tables from the events topic, as far back as it reaches."""
    from runreel import settings
    from runreel.sinks.iceberg.lake import Lake
    from runreel.sinks.recovery import rebuilding
    from runreel.sinks.writer import Writer
    from runreel.warehouse.analysis import marks

    configured = settings.load()
    if not configured.kafka:
        raise RunreelError("no Kafka is set, and without it the tables are the only copy of a run")
    if options.into is not None and not re.fullmatch(r"\w+", options.into, re.ASCII):
        raise RunreelError(f"a namespace is letters, digits and _, not {options.into!r}")
    listed = _ids_in(options.erased) if options.erased else set()
    source = Lake(configured)
    target = Lake(replace(configured, namespace=options.into)) if options.into else source
    with source.explained(), Progress() as progress:
        if options.erased is None and not rebuilding.was_ever_written(source):
            raise RunreelError(
                f"the namespace {configured.namespace} is empty, so it cannot tell which runs were "
                "erased. Run this on the old namespace with --into, or name the ids with --erased "
                "FILE (/dev/null if there are none)"
            )
        done = rebuilding.rebuild(
            target,
            configured,
            lambda: listed | (rebuilding.erased_ids(source) if options.into else set()),
            lambda so_far: progress.update(so_far.messages, f"{so_far.messages:,} messages so far"),
        )
        if options.into:  # the topic holds no marks
            marks.copy(source, Writer(target, configured))
    if options.json:
        terminal.json_line(vars(done))
        return
    terminal.say(f"Messages read from {configured.topic('events')}: {done.messages:,}")
    terminal.say(f"Runs added or changed in {target.settings.namespace}: {done.changed:,}")
    if done.unreadable:
        terminal.say(f"Messages left out: {done.unreadable:,} (`runreel dead` has the causes)")
    if done.oldest:
        terminal.say(f"The topic reaches back to {terminal.cell(done.oldest)} UTC.")
    if done.expired:
        terminal.say(
            f"Messages that it no longer holds: {done.expired:,}. Runs that began before "
            f"{terminal.cell(done.whole_since)} UTC may be missing or incomplete."
        )


def _ids_in(path: Path) -> set[str]:
    ids = set()
    for number, line in enumerate(path.read_bytes().splitlines(), 1):
        try:
            run_id = json.loads(line)["run_id"] if line.strip() else ""
        except (ValueError, LookupError, TypeError, RecursionError):
            run_id = None
        if not (isinstance(run_id, str) and run_id.isprintable()):
            raise RunreelError(f'{path}, line {number}: expected {{"run_id": "…"}}')
        ids.add(run_id)
    return ids - {""}
