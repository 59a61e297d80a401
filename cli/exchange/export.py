"""`runreel export`: writes stored runs to files."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from runreel.cli.options import Commands, Options, add_where, command, count, open_warehouse
from runreel.cli.output import terminal
from runreel.cli.output.progress import Progress
from runreel.errors import RunreelError

if TYPE_CHECKING:
    from runreel.warehouse.reader import Warehouse

_PROGRESS_SECONDS = 5
_T = TypeVar("_T")
_FOLDERS = ("run", "atif")
_FILES = {"chat": "chat.jsonl", "otlp": "otlp.jsonl", "parquet": "parquet", "csv": "csv"}
_TABLES = ("parquet", "csv")


def register(commands: Commands) -> None:
    """Adds the command and its options to the parser."""
    parser = command(commands, "export", export_runs, json=True)
    parser.add_argument("run_ids", nargs="*", metavar="RUN_ID")
    add_where(parser)
    parser.add_argument("--cluster", metavar="ID", help="a cluster from `runreel clusters`")
    parser.add_argument(
        "--to",
        required=True,
        type=Path,
        metavar="PATH",
        help="for run and atif a folder, made if need be; otherwise a file, or - to print it",
    )
    parser.add_argument(
        "--format",
        choices=[*_FOLDERS, *_FILES],
        help="by default run, which is lossless, unless PATH ends in .parquet or .csv",
    )
    parser.add_argument(
        "--table", choices=["runs", "steps"], help="the rows of parquet and csv; by default runs"
    )
    parser.add_argument("--limit", type=count, metavar="N", help="export at most N runs")


def export_runs(options: Options) -> None:
    """Write runs as files that replay with no warehouse and run as tests, or for other tools."""
    from runreel.warehouse import reader
    from runreel.warehouse.analysis import clusters

    if bool(options.run_ids) + (options.where is not None) + (options.cluster is not None) != 1:
        raise RunreelError("give one of: run ids, --where (such as --where failed), or --cluster")
    _choose_format_and_path(options)
    where = options.where if options.cluster is None else clusters.condition(options.cluster)
    warehouse = open_warehouse()
    if where is None:
        run_ids = list(dict.fromkeys(map(warehouse.resolve, options.run_ids)))[: options.limit]
    else:
        run_ids = warehouse.cohort(reader.without_forks(where), options.limit)
    if options.cluster is not None and not run_ids and options.limit != 0:
        raise RunreelError(f"no run is in cluster {options.cluster}; `runreel clusters` lists them")

    printed = options.to == Path("-") and options.format in _FILES
    say = terminal.note if printed else (lambda _: None) if options.json else terminal.say
    write = (
        _export_table
        if options.format in _TABLES
        else _export_lines
        if options.format in _FILES
        else _export_folder
    )
    write(warehouse, run_ids, options, say if run_ids else lambda _: None)
    if not run_ids:
        terminal.note("No run meets the condition.")


def _choose_format_and_path(options: Options) -> None:
    path: Path = options.to
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix[1:]
    if options.format is None and not path.is_dir():
        if suffix == "jsonl" or path == Path("-"):
            raise RunreelError(f"say what to write to {path}, such as --format chat")
        options.format = suffix if suffix in _TABLES else None
    options.format = options.format or "run"
    if options.table and options.format not in _TABLES:
        raise RunreelError("--table is for --format parquet or csv")
    options.table = options.table or "runs"
    if path == Path("-") and (options.json or options.format in _FOLDERS):
        raise RunreelError(f"--to - is for --format {', '.join(_FILES)}, without --json")
    if options.format in _FILES and path.is_dir():
        options.to = path / f"{options.table}.{_FILES[options.format]}"


def _with_progress(written: Iterable[_T], total: int, options: Options) -> Iterator[_T]:
    with _progress(total, options) as progress:
        for done, item in enumerate(written, 1):
            yield item
            progress.update(done, f"{done:,} of {total:,} runs so far")


def _progress(total: int | None, options: Options) -> Progress:
    prints = options.json or options.to == Path("-")
    return Progress(total, bar=not prints, line_seconds=_PROGRESS_SECONDS)


def _export_table(
    warehouse: "Warehouse", run_ids: list[str], options: Options, say: Callable[[str], None]
) -> None:
    from runreel.warehouse.exports import atomic_files, tables

    rows = 0

    def wrote(more: int) -> None:
        nonlocal rows
        rows += more
        progress.update(rows, f"{rows:,} rows so far")

    # One text is bound in an instant, where a list is converted an item at a time.
    among = "run_id IN (SELECT unnest(string_split(?, chr(10))))"
    batches = tables.cohort_rows(warehouse, options.table, among, ["\n".join(run_ids)])
    write = tables.write_csv if options.format == "csv" else tables.write_parquet
    with _progress(None, options) as progress, atomic_files.writing(options.to) as file:
        write(batches, file, wrote)
    say(f"Rows of {options.table} exported to {options.to}: {rows}")
    if options.json:
        terminal.json_line({"file": options.to, "runs": len(run_ids), "rows": rows})


def _export_lines(
    warehouse: "Warehouse", run_ids: list[str], options: Options, say: Callable[[str], None]
) -> None:
    from runreel.warehouse.exports.stored_runs import export_lines

    lines = empty = 0
    written = export_lines(warehouse, run_ids, options.format, options.to)
    for _, more in _with_progress(written, len(run_ids), options):
        lines, empty = lines + more, empty + (not more)
    say(f"Runs exported to {options.to}: {len(run_ids) - empty} (lines: {lines})")
    if options.json:
        terminal.json_line({"file": options.to, "runs": len(run_ids) - empty, "rows": lines})
    if empty:
        terminal.note(f"runreel: {empty} hold no answered model call, and were left out")


def _export_folder(
    warehouse: "Warehouse", run_ids: list[str], options: Options, say: Callable[[str], None]
) -> None:
    from runreel.replayer.rebuilding.script import obstacle
    from runreel.warehouse.exports.stored_runs import export, export_atif

    unreplayable: Counter[str] = Counter()
    agents: defaultdict[str | None, set[str]] = defaultdict(set)
    write = export if options.format == "run" else export_atif
    for run, path in _with_progress(write(warehouse, run_ids, options.to), len(run_ids), options):
        if reason := obstacle(run):
            unreplayable[reason] += 1
        elif run.started and run.started.agent:
            agents[run.service].add(run.started.agent)
        if options.json:
            terminal.json_line(
                {"run_id": run.run_id, "file": path, "unreplayable": run.unreplayable}
            )
    say(f"Runs exported to {options.to}: {len(run_ids)}")
    if options.format == "run":
        _warn_of_tests(unreplayable, agents)


def _warn_of_tests(unreplayable: Counter[str], agents: dict[str | None, set[str]]) -> None:
    if unreplayable:
        terminal.note(
            f"runreel: {unreplayable.total()} cannot be replayed, and pytest will skip them. "
            f"The commonest reason: {terminal.cell(unreplayable.most_common(1)[0][0])}"
        )
    for service, names in agents.items():
        if len(names) > 1:
            terminal.note(
                f"runreel: the runs of {service} come from several agents "
                f"({', '.join(sorted(names)[:5])}), and pytest replays a service's runs through "
                "one; narrow the cohort by `agent`, or by `parent_run_id is null`"
            )
