"""`runreel dead`: lists and resends dead letters."""

from runreel.cli.options import Commands, Options, command, open_warehouse
from runreel.cli.output import tables, terminal
from runreel.errors import RunreelError

_COLUMNS = ("at", "state", "origin", "partition", "offset", "key", "size")


def register(commands: Commands) -> None:
    """Adds the command and its options to the parser."""
    parser = command(commands, "dead", dead, json=True)
    parser.add_argument("--all", action="store_true", help="also list those that were sent again")
    parser.add_argument("--resend", action="store_true", help="send the waiting ones again")
    parser.add_argument("--again", action="store_true", help="and those that came back; resends")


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
    if rows or options.json:
        tables.table_or_json(_COLUMNS, rows, options.json, under="cause")
    else:
        terminal.note("There are no dead letters.")
