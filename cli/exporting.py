"""`export`."""

from collections import Counter, defaultdict
from pathlib import Path

from runreel.cli import terminal
from runreel.cli.options import Commands, Options, add_where, command, count, open_warehouse
from runreel.errors import RunreelError

_PROGRESS_EVERY = 1000


def register(commands: Commands) -> None:
    parser = command(commands, "export", export_runs, json=True)
    parser.add_argument("run_ids", nargs="*", metavar="RUN_ID")
    add_where(parser)
    parser.add_argument("--cluster", metavar="ID", help="a cluster from `runreel clusters`")
    parser.add_argument("--to", required=True, type=Path, metavar="DIR", help="made if need be")
    parser.add_argument("--limit", type=count, metavar="N", help="export at most N runs")


def export_runs(options: Options) -> None:
    """Write runs as readable files that replay with no warehouse, and that pytest runs as tests."""
    from runreel.warehouse import clusters, export, reader

    if bool(options.run_ids) + (options.where is not None) + (options.cluster is not None) != 1:
        raise RunreelError("give one of: run ids, --where (such as --where failed), or --cluster")
    where = options.where if options.cluster is None else clusters.condition(options.cluster)
    warehouse = open_warehouse()
    if where is None:
        run_ids = list(dict.fromkeys(map(warehouse.resolve, options.run_ids)))[: options.limit]
    else:
        run_ids = warehouse.cohort(reader.without_forks(where), options.limit)
    if options.cluster is not None and not run_ids and options.limit != 0:
        raise RunreelError(f"no run is in cluster {options.cluster}; `runreel clusters` lists them")

    unreplayable: Counter[str] = Counter()
    agents: defaultdict[str | None, set[str]] = defaultdict(set)
    for done, (run, path) in enumerate(export.export(warehouse, run_ids, options.to), 1):
        if run.unreplayable:
            unreplayable[run.unreplayable] += 1
        elif run.started and run.started.agent:
            agents[run.service].add(run.started.agent)
        if options.json:
            terminal.json_line(
                {"run_id": run.run_id, "file": path, "unreplayable": run.unreplayable}
            )
        if done % _PROGRESS_EVERY == 0:
            terminal.note(f"{done:,} of {len(run_ids):,} runs so far")

    if not run_ids:
        terminal.note("No run meets the condition.")
    elif not options.json:
        terminal.say(f"Runs exported to {options.to}: {len(run_ids)}")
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
