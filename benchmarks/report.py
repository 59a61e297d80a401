"""Results as a Markdown table, and as a chart."""

import math
import statistics
from collections.abc import Sequence
from pathlib import Path

from benchmarks.bench import Result


def table(results: Sequence[Result]) -> str:
    lines = ["| Measure | runreel | Beside | Times better | Target |", "|---|---|---|---|---|"]
    for result in results:
        peers = "; ".join(f"{name} {_spread(each)}" for name, each in result.peers.items())
        ratio = "" if result.ratio is None else f"{_number(result.ratio)}×"
        ratio += f" {result.peer}" * (len(result.peers) > 1)
        measure = f"{result.measure}, {result.unit}"
        lines.append(f"| {measure} | {_spread(result.ours)} | {peers} | {ratio} | {_aim(result)} |")
    return "\n".join(lines)


def draw(results: Sequence[Result], path: Path) -> None:
    """One panel for each measure that has a peer: medians, with whiskers from least to most."""
    import matplotlib

    matplotlib.use("svg")
    matplotlib.rcParams.update({"svg.fonttype": "none", "font.size": 8, "svg.hashsalt": "runreel"})
    from matplotlib import pyplot

    compared = [result for result in results if result.peers]
    rows = max(math.ceil(len(compared) / 2), 1)
    figure, grid = pyplot.subplots(rows, 2, figsize=(11, 1.35 * rows), layout="constrained")
    for panel in grid.flat[len(compared) :]:
        panel.remove()
    for panel, result in zip(grid.flat, compared, strict=False):
        series = {"runreel": result.ours, **result.peers}
        medians = [statistics.median(each) for each in series.values()]
        spans = [(m - min(s), max(s) - m) for m, s in zip(medians, series.values(), strict=True)]
        colours = ["#2563eb", *["#9ca3af"] * len(result.peers)]
        bars = panel.barh(list(series), medians, xerr=list(zip(*spans, strict=True)), color=colours)
        panel.bar_label(bars, [_number(median) for median in medians], padding=4)
        better = "more" if result.more_is_better else "less"
        panel.set_title(f"{result.measure}, {result.unit} ({better} is better)", loc="left", size=8)
        panel.set(xticks=[], xmargin=0.15)
        panel.invert_yaxis()
        panel.spines[["top", "right", "bottom"]].set_visible(False)
    figure.savefig(path, metadata={"Date": None, "Creator": None})


def _aim(result: Result) -> str:
    aims = []
    if (ratio := result.target_ratio) is not None:
        aims.append(f"{_number(ratio)}×" if ratio >= 1 else f"within {_number(1 / ratio)}×")
    if result.target is not None:
        aims.append(f"{'≥' if result.more_is_better else '≤'} {_number(result.target)}")
    return f"{', '.join(aims)}: {'met' if result.met else '**missed**'}" if aims else ""


def _spread(figures: Sequence[float]) -> str:
    low, median, high = map(_number, (min(figures), statistics.median(figures), max(figures)))
    return median if low == high else f"{median} ({low} to {high})"


def _number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
