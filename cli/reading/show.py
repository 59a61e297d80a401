"""`runreel show`: prints one run."""

import sys

from runreel.cli.options import Commands, Options, command, open_warehouse
from runreel.cli.output import terminal
from runreel.errors import RunreelError

_TEXTS = ("input", "output", "error", "traceback")


def register(commands: Commands) -> None:
    """Adds the command and its options to the parser."""
    parser = command(commands, "show", show, json=True)
    parser.add_argument("run_id", metavar="RUN_ID", help="or any unique part of it")
    parser.add_argument("--full", action="store_true", help="show every step, and fold no text")
    parser.add_argument("--html", action="store_true", help="print one self-contained page")


def show(options: Options) -> None:
    """Show one run, step by step."""
    from runreel.cli.output import transcript
    from runreel.stream.trajectories.readings import MAX_TEXT
    from runreel.warehouse.analysis import reports

    if options.html:
        if options.json:
            raise RunreelError("give --html or --json, not both")
        from runreel.viewer.run.html_file import html_file

        print(html_file(open_warehouse(), options.run_id))
        return
    run, steps = reports.one_run(open_warehouse(), options.run_id)
    if options.json:
        terminal.json_line(run | {"steps": steps})
    else:
        print("\n".join(transcript.lines(run, steps, options.full)))
    texts = (row.get(name) for row in (run, *steps) for name in _TEXTS)
    if any(len(text or "") > MAX_TEXT for text in texts):
        call = terminal.safe(f"runreel.reproduce({run['run_id']!r})")
        print(
            f"runreel: a text is cut at {MAX_TEXT:,} characters; in Python, {call} has all of it",
            file=sys.stderr,
        )
