"""`failures` and `clusters`."""

from collections.abc import Mapping, Sequence
from typing import Any

from runreel.cli import costing, terminal
from runreel.cli.options import Commands, Options, add_where, command, count, open_warehouse
from runreel.cli.reading import as_percentages
from runreel.cli.terminal import percent

_DEFAULT_LIMIT = 20
_SHOWN_VERSIONS = 2
_CLUSTERS = ("cluster", "trend", "service", "runs", "first_seen", "last_seen", "versions", "sample")


def register(commands: Commands) -> None:
    parser = command(commands, "failures", failures, json=True)
    parser.add_argument(
        "--by",
        default="service",
        metavar="COLUMNS",
        help="comma-separated columns of runs, or model, tool, flag, hour, day, week, month, "
        "tags.NAME, labels.NAME (default: service)",
    )
    add_where(parser)
    parser.add_argument(
        "--compare", nargs=2, metavar=("A", "B"), help="does version B fail more than version A?"
    )

    parser = command(commands, "clusters", clusters, json=True)
    add_where(parser)
    parser.add_argument(
        "--limit", type=count, metavar="N", help=f"default: {_DEFAULT_LIMIT}, or all with --json"
    )

    costing.register(commands)


def failures(options: Options) -> None:
    """Show failure rates with 95% intervals, or compare two versions."""
    from runreel.warehouse.analysis import rates

    by = list(dict.fromkeys(name.strip() for name in options.by.split(",") if name.strip()))
    if options.compare:
        rows = rates.compare(open_warehouse(), by, options.where, *options.compare)
    else:
        rows = rates.failures(open_warehouse(), by, options.where)
    if options.json:
        for row in rows:
            terminal.json_line(row)
    elif options.compare:
        _print_comparison(by, rows, *options.compare)
    else:
        shown = [
            row | {"95% interval": f"{percent(row['low'])} to {percent(row['high'])}"}
            for row in as_percentages(rows)
        ]
        terminal.table([*by, "runs", "failures", "failure_rate", "95% interval"], shown)


def clusters(options: Options) -> None:
    """Group failed runs by cause, new causes first."""
    from runreel.warehouse.analysis.clusters import find

    found = find(open_warehouse(), options.where)
    shown = found[: _DEFAULT_LIMIT if options.limit is None and not options.json else options.limit]
    if options.json:
        for row in shown:
            terminal.json_line(row)
        return
    if not found:
        terminal.say("No failed run meets --where." if options.where else "No run has failed.")
        return
    terminal.table(_CLUSTERS, map(_brief, shown), under="signature")
    if len(shown) < len(found):
        terminal.note(f"These are {len(shown)} of {len(found):,} clusters; --limit shows more.")
    terminal.note(
        f"\nNext:\n  runreel runs --cluster {found[0]['cluster']}"
        f"\n  runreel replay --cluster {found[0]['cluster']} --agent MODULE:FUNCTION"
    )


def _brief(cluster: Mapping[str, Any]) -> dict[str, Any]:
    times = {name: terminal.cell(cluster[name])[:-3] for name in ("first_seen", "last_seen")}
    versions = cluster["versions"]
    if len(versions) > _SHOWN_VERSIONS:
        versions = f"{versions[0]} … {versions[-1]} ({len(versions)})"
    return {**cluster, **times, "versions": versions}


def _print_comparison(by: Sequence[str], rows: Sequence[Mapping[str, Any]], a: str, b: str) -> None:
    heads = terminal.cell(f"A: {a}"), terminal.cell(f"B: {b}")
    findings = {
        "worse": "B fails more, beyond chance",
        "better": "B fails less, beyond chance",
        "within chance": "not distinguishable from chance",
        None: "only one version ran",
    }

    def side(row: Mapping[str, Any], name: str) -> str:
        failed, runs = row[f"failures_{name}"], row[f"runs_{name}"]
        return f"{percent(failed / runs)} ({failed}/{runs})" if runs else "no runs"

    def points(share: float) -> str:
        return ("+" if share > 0 else "") + percent(share).removesuffix("%")

    shown = [
        {
            **row,
            heads[0]: side(row, "a"),
            heads[1]: side(row, "b"),
            "points": row["change"] and points(row["difference"]),
            "95% interval": row["change"] and f"{points(row['low'])} to {points(row['high'])}",
            "finding": findings[row["change"]],
        }
        for row in rows
    ]
    groups = [name for name in by if name != "signature"]
    columns = [*groups, *heads, "points", "95% interval", "finding"]
    terminal.table(columns, shown, under="signature" if "signature" in by else None)
