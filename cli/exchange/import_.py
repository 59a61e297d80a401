"""`runreel import`: loads trajectories, traces and run files."""

from collections.abc import Iterator

from runreel.cli.options import Commands, Options, command
from runreel.cli.output import terminal

_FAULTS_SHOWN = 20
_FORMATS = (
    "The format is detected: runreel's run files, OTLP JSON, Jaeger's JSON and flat spans, ATIF, "
    "SWE-agent, mini-swe-agent, Langfuse, LangSmith, τ-bench, OpenAI and Anthropic transcripts, "
    "Claude Code logs, and rows of run_id, step, prompt, response, tool, args, tool_out."
)


def register(commands: Commands) -> None:
    """Adds the command and its options to the parser."""
    parser = command(commands, "import", import_files, json=True)
    parser.epilog = _FORMATS
    parser.add_argument(
        "files", nargs="+", metavar="FILE", help="or a folder, or - for standard input"
    )
    parser.add_argument("--service", help="for runs that name no service of their own")


def import_files(options: Options) -> int:
    """Import trajectories, traces and run files. Doing it again changes nothing."""
    from runreel import settings
    from runreel.producers import importers
    from runreel.schemas.events import RunStarted
    from runreel.schemas.messages import Batch
    from runreel.schemas.trajectory import IMPORTED
    from runreel.warehouse import loading

    configured = settings.load(service=options.service)
    faults = 0
    only_read: set[str] = set()
    traced: set[str] = set()

    def runs() -> Iterator[Batch]:
        nonlocal faults
        for item in importers.read_all(options.files, configured, terminal.note):
            if isinstance(item, Batch):
                for event in item.events:
                    if isinstance(event, RunStarted) and event.inexact:
                        (traced if event.inexact in IMPORTED else only_read).add(item.run_id)
                yield item
            elif (faults := faults + 1) <= _FAULTS_SHOWN:
                terminal.note(f"runreel: {item}")

    loaded = loading.load(runs(), configured, terminal.note)
    if faults > _FAULTS_SHOWN:
        terminal.note(f"runreel: {faults - _FAULTS_SHOWN} more records were skipped")
    if options.json:
        terminal.json_line({"runs": loaded.runs, "new": loaded.new, "skipped": faults})
    elif loaded.new is None and loaded.runs:
        terminal.say(f"Runs sent to Kafka at {configured.kafka}: {loaded.runs}")
    elif loaded.runs:
        terminal.say(f"Runs imported: {loaded.runs} ({loaded.new} new)")
    elif not faults:
        terminal.note("The input holds no runs.")
    if only_read and not options.json:
        terminal.note(
            f"{len(only_read)} can be read and queried but not replayed; "
            "the column `unreplayable` says why."
        )
    if traced and not options.json:
        terminal.note(
            f"{len(traced)} hold no exact requests, so their replay is rebuilt from their "
            "messages; `runreel verify --agent MODULE:FUNCTION` tries it."
        )
    return 2 if faults else 0
