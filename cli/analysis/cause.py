"""`runreel cause`: names a cluster, marks it as fixed or ignored, or reopens it."""

from runreel.cli.options import Commands, Options, command, open_warehouse
from runreel.cli.output import terminal


def register(commands: Commands) -> None:
    """Adds the command and its options to the parser."""
    parser = command(commands, "cause", cause, json=True)
    parser.add_argument("cluster", metavar="CLUSTER", help="an id from `runreel clusters`")
    parser.add_argument("--name", metavar="TEXT", help="call it this; '' takes its name away")
    state = parser.add_mutually_exclusive_group()
    state.add_argument(
        "--fixed-in", metavar="VERSION", help="tell me if it comes back in this version or later"
    )
    for flag, value, effect in (
        ("--ignore", "ignored", "put it out of the way; its runs still count as failed"),
        ("--reopen", "open", "take back --fixed-in or --ignore"),
    ):
        state.add_argument(flag, dest="state", action="store_const", const=value, help=effect)


def cause(options: Options) -> None:
    """Name a cause, or mark it as fixed or ignored."""
    from runreel.warehouse.analysis import clusters, lives

    warehouse = open_warehouse()
    given = {name: getattr(options, name) for name in ("name", "state", "fixed_in")}
    if any(value is not None for value in given.values()):
        clusters.mark(warehouse, options.cluster, **given)
    row = clusters.one(warehouse, options.cluster)
    if options.json:
        terminal.json_line(row)
        return
    lines = {name: row[name] for name in ("cluster", "name", "service", "signature", "runs")}
    for heading, value in (lines | {"state": lives.in_words(row)}).items():
        if value is not None:
            terminal.say(f"{heading:<11}{terminal.cell(value)}")
    if row["state"] == "fixed" and not row["fix_has_run"]:
        terminal.note(
            "A return is noticed once a run has exactly this version, from init(version=…). "
            "If it is skipped, mark the cause again."
        )
