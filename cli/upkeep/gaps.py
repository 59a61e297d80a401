"""`runreel gaps`: lists the messages that left Kafka unread, and accepts their loss."""

import datetime as dt
from dataclasses import replace

from runreel.cli.options import Commands, Options, command
from runreel.cli.output import tables, terminal
from runreel.errors import RunreelError

_COLUMNS = ("noticed_at", "topic", "partition", "first", "last", "messages", "accepted")


def register(commands: Commands) -> None:
    """Adds the command and its options to the parser."""
    parser = command(commands, "gaps", gaps, json=True)
    parser.add_argument(
        "--accept", action="store_true", help="keep them on record, but no longer as a fault"
    )


def gaps(options: Options) -> None:
    """List what was deleted from Kafka before the jobs had it, or accept that."""
    from runreel import settings
    from runreel.kafka import gaps as record

    configured = settings.load()
    if not configured.kafka:
        raise RunreelError("no Kafka is set, and without it there is no topic to have a gap")
    found = record.read(configured)
    if options.accept and found.unaccepted:
        record.write(configured, [replace(gap, accepted=True) for gap in found.unaccepted])
        found = record.read(configured)
    rows = [
        {name: getattr(gap, name) for name in _COLUMNS}
        | {"noticed_at": dt.datetime.fromtimestamp(gap.noticed_at, dt.UTC), "cause": str(gap)}
        for gap in found.gaps
    ]
    if rows or options.json:
        tables.table_or_json(_COLUMNS, rows, options.json, under="cause")
    else:
        terminal.note("No gap is on record.")
