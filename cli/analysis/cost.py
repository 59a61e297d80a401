"""`runreel cost`: weighs running again against keeping traces."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from runreel.cli.options import Commands, Options, add_where, command, open_warehouse
from runreel.cli.output import terminal
from runreel.cli.output.terminal import percent
from runreel.errors import RunreelError

if TYPE_CHECKING:
    from runreel.warehouse.analysis.service_figures import Measured

_FIGURES = {
    "rate": ("P", None, "the failure rate, as 0.02 or 2%%"),
    "run_cost": ("DOLLARS", None, "the tokens of one run"),
    "run_seconds": ("SECONDS", None, "the duration of one run"),
    "trace_cost": ("DOLLARS", None, "keeping one run's trace"),
    "hourly": ("DOLLARS", "100", "an hour of the engineer who waits"),
    "storage_price": ("DOLLARS", "0.023", "a GB for a month"),
    "months": ("N", "12", "how long a trace is kept"),
}
_NEEDED = ("rate", "run_cost", "run_seconds")
_MEASURED = ("service", "runs", "failures", "priced_runs", "bytes_per_run", "world_failures")


def register(commands: Commands) -> None:
    """Adds the command and its options to the parser."""
    parser = command(commands, "cost", cost, json=True)
    for name, (metavar, default, meaning) in _FIGURES.items():
        explained = f"{meaning} (default: {default or 'measured'})"
        parser.add_argument(_flag(name), metavar=metavar, default=default, help=explained)
    add_where(parser)


def cost(options: Options) -> None:
    """Price reproducing a failure by running again, against keeping every trace."""
    texts = {name: getattr(options, name) for name in _FIGURES}
    given = {name: _number(name, text) for name, text in texts.items() if text is not None}
    if options.where is None and given.keys() >= set(_NEEDED):
        rows = [_row(None, given)]
    else:
        from runreel.warehouse.analysis import service_figures

        rows = [
            _row(each, given) for each in service_figures.measure(open_warehouse(), options.where)
        ]
        if not rows and options.where is None and "rate" in given:
            rows = [_row(None, given)]
    if not rows:
        why = "No run meets --where" if options.where else "No runs are stored"
        terminal.note(f"{why}. --rate, --run-cost and --run-seconds give a price without data.")
    if options.json:
        for row in rows:
            terminal.json_line(row)
    elif rows:
        terminal.say("\n\n".join("\n".join(_lines(row, given)) for row in rows))


def _number(name: str, text: str) -> float:
    try:
        value = float(text[:-1]) / 100 if name == "rate" and text.endswith("%") else float(text)
    except ValueError:
        value = math.nan
    if name == "rate" and not 0 < value <= 1:
        why = ": a failure at rate 0 never comes" if value == 0 else ""
        raise RunreelError(
            f"--rate must be above 0 and at most 1, such as 0.02 or 2%, not {text!r}{why}"
        )
    if not 0 <= value < math.inf:
        raise RunreelError(f"{_flag(name)} must be a number, 0 or more, not {text!r}")
    return value


def _row(measured: "Measured | None", given: Mapping[str, float]) -> dict[str, Any]:
    from runreel.warehouse.analysis import costs

    row: dict[str, Any] = {name: getattr(measured, name, None) for name in _MEASURED}
    kept = costs.trace_cost(row["bytes_per_run"], given["storage_price"], given["months"])
    inputs = costs.Inputs(
        rate=given.get("rate", measured.failures / measured.runs if measured else None),
        run_cost=given.get("run_cost", measured.run_cost if measured else None),
        run_seconds=given.get("run_seconds", measured.run_seconds if measured else None),
        hourly=given["hourly"],
        trace_cost=given.get("trace_cost", kept),
    )
    share = row["world_failures"] / row["failures"] if row["failures"] else None
    return row | {"world_share": share} | asdict(inputs) | asdict(costs.estimate(inputs))


def _lines(row: Mapping[str, Any], given: Mapping[str, float]) -> Iterator[str]:
    if row["runs"]:
        service = terminal.cell(row["service"]) or "(no service)"
        yield f"{service}: {row['failures']:,} of {row['runs']:,} runs failed"
    if row["rate"]:
        yield from _rerunning(row, given)
    else:
        yield "There is no failure to reproduce; --rate prices one."
    if row["world_failures"]:
        yield (
            f"{percent(row['world_share'])} of its failures read the world (a tool, HTTP, the "
            "clock), and may never return."
        )
    if row["trace_cost"] is None:
        yield "The cost of a trace is unknown; --trace-cost gives the break-even."
        return
    how = ""
    if "trace_cost" not in given:
        how = (
            f": {row['bytes_per_run']:,.0f} bytes for {given['months']:g} months "
            f"at ${given['storage_price']:g} a GB-month"
        )
    yield f"Keeping a trace costs {_dollars(row['trace_cost'])} a run{how}."
    if row["rate"]:
        yield f"Break-even: {_break_even(row)}."


def _rerunning(row: Mapping[str, Any], given: Mapping[str, float]) -> Iterator[str]:
    reruns = f"{row['reruns']:,.1f}".removesuffix(".0")
    yield (
        f"At a rate of {percent(row['rate'])}, reproducing one failure takes {reruns} "
        f"run{'s' * (reruns != '1')} on average ({row['reruns_95']:,} for a 95% chance)."
    )
    tokens, time = "no run has a price; give --run-cost", "no run has times; give --run-seconds"
    if row["run_cost"] is not None:
        tokens = f"{_dollars(row['run_cost'])} a run"
        if "run_cost" not in given and row["priced_runs"] < row["runs"]:
            tokens += f", the mean of the {row['priced_runs']:,} that have a price"
    if row["run_seconds"] is not None:
        seconds = terminal.cell(float(f"{row['run_seconds']:.4g}"))
        time = f"{seconds} s a run at {_dollars(row['hourly'])} an hour"
    figures = [_dollars(row[name]) for name in ("token_cost", "time_cost", "total_cost")]
    width = max(map(len, figures))
    yield f"  tokens  {figures[0]:>{width}}  {tokens}"
    yield f"  time    {figures[1]:>{width}}  {time}"
    yield f"  in all  {figures[2]:>{width}}"


def _break_even(row: Mapping[str, Any]) -> str:
    runs = row["break_even_runs"]
    if row["total_cost"] is None:
        return "unknown until both the tokens and the time are known"
    if runs is None:
        return "traces are free, so they always pay"
    if runs < 1:
        return "none, since a trace costs more than reproducing a failure"
    return f"1 failure in {runs:,.0f} runs. If you need to reproduce more than that, traces pay"


def _dollars(amount: float | None) -> str:
    if amount is None:
        return "unknown"
    if 0 < amount < 0.1 and round(amount, 2) != amount:
        return f"${amount:.{1 - math.floor(math.log10(amount))}f}"
    return f"${amount:,.2f}"


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")
