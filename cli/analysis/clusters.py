"""`runreel clusters`: groups failed runs by cause."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from runreel.cli.options import Commands, Options, add_where, command, count, open_warehouse
from runreel.cli.output import tables, terminal

Row = dict[str, Any]
_DEFAULT_LIMIT = 20
_SHOWN_VERSIONS = 2
_CLUSTERS = ("cluster", "trend", "service", "runs", "first_seen", "last_seen", "versions", "sample")


def register(commands: Commands) -> None:
    """Adds the command and its options to the parser."""
    parser = command(commands, "clusters", clusters, json=True)
    add_where(parser)
    parser.add_argument(
        "--limit", type=count, metavar="N", help=f"default: {_DEFAULT_LIMIT}, or all with --json"
    )
    parser.add_argument(
        "--state",
        choices=("returned", "open", "fixed", "ignored"),
        help="only these; by default the table leaves out the ignored",
    )


def clusters(options: Options) -> None:
    """Group failed runs by cause, new causes first."""
    from runreel.viewer.filters import agent_option
    from runreel.warehouse.analysis.clusters import find

    warehouse = open_warehouse()
    found = listed = find(warehouse, options.where)
    if options.state:
        found = listed = [row for row in found if row["state"] == options.state]
    if options.json:
        for row in found[: options.limit]:
            terminal.json_line(row)
        return
    if not found:
        terminal.say(_nothing(options))
        return
    if not options.state:
        listed = [row for row in found if row["state"] != "ignored"]
    shown = listed[: _DEFAULT_LIMIT if options.limit is None else options.limit]
    if listed:
        tables.table(_CLUSTERS, map(_brief, shown), under="signature")
    for line in _notes(found, listed, shown):
        terminal.note(line)
    if listed:
        first = listed[0]["cluster"]
        agent = agent_option(warehouse.settings, [listed[0]["service"]])
        terminal.note(
            f"\nNext:\n  runreel runs --cluster {first}"
            f"\n  runreel replay --cluster {first}{agent}"
            f"\n  runreel cause {first} --fixed-in VERSION"
        )


def _nothing(options: Options) -> str:
    if options.state:
        among = " among the runs that meet --where" if options.where else ""
        return f"No cause{among} has the state {options.state}."
    return "No failed run meets --where." if options.where else "No run has failed."


def _notes(found: Sequence[Row], listed: Sequence[Row], shown: Sequence[Row]) -> Iterator[str]:
    """What the table does not say by itself. `shown` begins `listed`, which begins `found`."""
    if len(shown) < len(listed):
        yield f"These are {len(shown)} of {len(listed):,} clusters; --limit shows more."
        largest = max(listed, key=lambda row: row["runs"])
        if largest not in shown:
            yield f"The largest is {largest['cluster']}, with {_runs([largest])}."
    if ignored := found[len(listed) :]:
        causes = terminal.counted(len(ignored), "cause")
        yield f"Ignored: {causes} with {_runs(ignored)}; --state ignored shows them."
    if returned := sum(row["state"] == "returned" for row in found):
        yield f"{terminal.counted(returned, 'fixed cause')} came back."
    debuts = Counter((row["service"], row["new_in"]) for row in found if row["new_in"] is not None)
    stopped = {row["service"] for row in found if row["rolled_back"]}
    for (service, version), number in debuts.items():
        release = f"{terminal.cell(service)} {terminal.cell(version)}"
        causes, end = terminal.counted(number, "cause"), ", and has stopped" * (service in stopped)
        yield f"{release} has {causes} that no older version had{end}."


def _runs(rows: Sequence[Row]) -> str:
    return terminal.counted(sum(row["runs"] for row in rows), "run")


def _brief(cluster: Row) -> Row:
    from runreel.warehouse.analysis.lives import in_words

    times = {name: terminal.cell(cluster[name])[:-3] for name in ("first_seen", "last_seen")}
    versions = cluster["versions"]
    if len(versions) > _SHOWN_VERSIONS:
        versions = f"{versions[0]} … {versions[-1]} ({len(versions)})"
    state = cluster["state"] != "open" and f"[{in_words(cluster)}]"
    name = cluster["name"] and f"{cluster['name']} ·"
    under = " ".join(filter(None, (state, name, cluster["signature"])))
    return {**cluster, **times, "versions": versions, "signature": under}
