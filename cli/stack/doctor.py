"""`runreel doctor`: checks the set-up and says what to mend."""

import contextlib
import sys

from runreel.cli.options import Commands, Options, command, count
from runreel.cli.output import terminal
from runreel.errors import RunreelError

_LONGEST_SECONDS = 3600


def register(commands: Commands) -> None:
    """Adds the command and its options to the parser."""
    parser = command(commands, "doctor", doctor, json=True)
    parser.add_argument(
        "--timeout", type=count, default=10, metavar="SECONDS", help="for the checks (default: 10)"
    )


def doctor(options: Options) -> int:
    """Check the settings, the spool, Kafka and the warehouse, and say what to do."""
    from runreel.infra.doctor import examine

    if not 0 < options.timeout <= _LONGEST_SECONDS:
        raise RunreelError(f"--timeout must be 1 to {_LONGEST_SECONDS} seconds")
    with contextlib.redirect_stdout(sys.stderr):  # the user's rules may print as they are imported
        findings = examine(options.timeout)
    for finding in findings:
        if options.json:
            terminal.json_line(vars(finding))
            continue
        terminal.say(f"{finding.check:<11}{finding.level:<9}{finding.detail}")
        if finding.advice:
            terminal.say(f"{'':<20}-> {finding.advice}")
    return 2 if any(finding.level == "fault" for finding in findings) else 0
