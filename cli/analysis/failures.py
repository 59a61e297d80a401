"""`runreel failures`: gives failure rates, and compares versions."""

from collections.abc import Mapping, Sequence
from typing import Any

from runreel.cli.options import Commands, Options, add_where, command, open_warehouse
from runreel.cli.output import tables, terminal
from runreel.cli.output.terminal import percent


def register(commands: Commands) -> None:
    """Adds the command and its options to the parser."""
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
            for row in tables.with_rate_in_percent(rows)
        ]
        tables.table([*by, "runs", "failures", "failure_rate", "95% interval"], shown)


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
    tables.table(columns, shown, under="signature" if "signature" in by else None)
