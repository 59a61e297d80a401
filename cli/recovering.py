"""`dead` and `rebuild`."""

import json
import re
from dataclasses import replace
from pathlib import Path

from runreel.cli import terminal
from runreel.cli.options import Commands, Options, command, open_warehouse
from runreel.errors import RunreelError

_COLUMNS = ("at", "state", "origin", "partition", "offset", "key", "size")


def register(commands: Commands) -> None:
    parser = command(commands, "dead", dead, json=True)
    parser.add_argument("--all", action="store_true", help="also list those that were sent again")
    parser.add_argument("--resend", action="store_true", help="send the waiting ones again")
    parser.add_argument("--again", action="store_true", help="and those that came back; resends")
    parser = command(commands, "rebuild", rebuild, json=True)
    parser.add_argument("--into", metavar="NAMESPACE", help="fill this one, less what was erased")
    parser.add_argument(
        "--erased", metavar="FILE", type=Path, help="ids to keep out: `run_id` in JSON lines"
    )


def dead(options: Options) -> None:
    """List the messages that could not be taken in, or send them again."""
    from runreel import settings
    from runreel.sinks.recovery import dead_letters

    configured, resending = settings.load(), options.resend or options.again
    if resending and not configured.kafka:
        raise RunreelError("no Kafka is set, and what was set aside here has no topic to go to")
    if not configured.kafka:
        open_warehouse()  # taking the spool in is what finds its damage
    letters = dead_letters.letters(configured) if configured.kafka else []
    if resending:
        returned = [letter for letter in letters if letter.state == "returned"]
        chosen = [letter for letter in letters if letter.state == "waiting"]
        sent = dead_letters.resend(configured, chosen + (returned if options.again else []))
        left = 0 if options.again else len(returned)
        if options.json:
            terminal.json_line({"resent": sent, "returned": left})
        else:
            terminal.say(f"Dead letters sent again: {sent:,}")
        if left:
            terminal.note(
                f"Left out, since they came back last time: {left:,} (--again sends them)"
            )
        return
    letters += dead_letters.set_aside(configured)
    rows = [
        {name: getattr(letter, name) for name in (*_COLUMNS, "cause", "start")}
        for letter in letters
        if options.all or letter.state != "resent"
    ]
    if options.json:
        for row in rows:
            terminal.json_line(row)
    elif rows:
        terminal.table(_COLUMNS, rows, under="cause")
    else:
        terminal.note("There are no dead letters.")


def rebuild(options: Options) -> None:
    """Fill the tables from the events topic, as far back as it reaches."""
    from runreel import settings
    from runreel.sinks.iceberg.lake import Lake
    from runreel.sinks.recovery import rebuilding

    configured = settings.load()
    if not configured.kafka:
        raise RunreelError("no Kafka is set, and without it the tables are the only copy of a run")
    if options.into is not None and not re.fullmatch(r"\w+", options.into, re.ASCII):
        raise RunreelError(f"a namespace is letters, digits and _, not {options.into!r}")
    listed = _ids_in(options.erased) if options.erased else set()
    source = Lake(configured)
    target = Lake(replace(configured, namespace=options.into)) if options.into else source
    with source.explained():
        if options.erased is None and not rebuilding.knows_its_past(source):
            raise RunreelError(
                f"the namespace {configured.namespace} is empty, so it cannot tell which runs were "
                "erased. Run this on the old namespace with --into, or name the ids with --erased "
                "FILE (/dev/null if there are none)"
            )
        done = rebuilding.rebuild(
            target,
            lambda: listed | (rebuilding.erased_ids(source) if options.into else set()),
            lambda so_far: terminal.note(f"{so_far.messages:,} messages so far"),
        )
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
