"""`import` and `flush`."""

from collections.abc import Iterator

from runreel.cli import terminal
from runreel.cli.options import Commands, Options, command
from runreel.errors import RunreelError

_FAULTS_SHOWN = 20


def register(commands: Commands) -> None:
    parser = command(commands, "import", import_files, json=True)
    parser.add_argument(
        "files", nargs="+", metavar="FILE", help="or a folder of run files, or - for standard input"
    )
    parser.add_argument("--service", help="the service of transcripts; run files name their own")
    command(commands, "flush", flush)


def import_files(options: Options) -> int:
    """Import run files, τ-bench results or chat transcripts. Doing it again changes nothing."""
    from runreel import settings
    from runreel.producers import importers
    from runreel.schemas.messages import Batch
    from runreel.warehouse import loading

    configured = settings.load(service=options.service)
    faults = 0

    def runs() -> Iterator[Batch]:
        nonlocal faults
        for path in options.files:
            for item in importers.read(path, configured):
                if isinstance(item, Batch):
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
    return 2 if faults else 0


def flush(options: Options) -> None:
    """Deliver to Kafka what ended processes left in the spool."""
    from runreel import settings
    from runreel.producers import kafka
    from runreel.producers.delivery import Courier

    configured = settings.load()
    if not configured.kafka:
        raise RunreelError("no Kafka is set, and without it any reading command takes in the spool")
    kafka.ensure_topics(configured)
    terminal.say(f"Messages delivered to {configured.kafka}: {Courier(configured).deliver()}")
