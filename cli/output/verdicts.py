"""Prints a replay's verdicts: each run of a few, or one of each cause for many."""

import sys
import time
from collections import Counter
from collections.abc import Mapping
from contextlib import redirect_stdout
from typing import Any

from runreel.cli.output import terminal
from runreel.cli.output.progress import Progress
from runreel.replayer.reports.remarks import remarks
from runreel.replayer.reports.verdict_counts import VerdictCounts

_SHOWN = 200  # characters of an output
_FEW_RUNS, _SHOWN_CAUSES = 20, 20


class VerdictPrinter:
    """Prints verdicts as they come, or only the progress and then one run of each cause.

    Args:
        expected: How many verdicts are to come. Up to 20 are each printed.
        json: Print each verdict as a line of JSON.
        every: Print each verdict, however many there are.
        strict: Count `cleared` and skipped runs as failures.
    """

    def __init__(self, expected: int, json: bool, every: bool, strict: bool = False) -> None:
        self._expected, self._json, self._every = expected, json, every
        self._tally, self._done = VerdictCounts(strict), 0
        self._out, self._began = sys.stdout, time.monotonic()
        self._progress = Progress(expected, bar=not (json or every), line_seconds=5)

    def recall(self, row: Mapping[str, Any]) -> None:
        """A verdict from before a resume counts, but is not printed again."""
        self._tally.add(row)
        self._expected += 1

    def add(self, row: Mapping[str, Any]) -> None:
        """Counts a new verdict, and prints it or the progress."""
        self._tally.add(row)
        self._done += 1
        with redirect_stdout(self._out):
            if self._json:
                terminal.json_line(row)
            elif self._lists_runs:
                terminal.say(describe(row))
            if self._expected > _FEW_RUNS:
                self._show_progress()

    def finish(self) -> VerdictCounts:
        """Prints the causes, the caveats and the totals, and returns the counts."""
        self.close()
        groups = [] if self._json or self._lists_runs else self._tally.groups()
        for group in groups[:_SHOWN_CAUSES]:
            cause = f": {terminal.cell(group.cause)}" if group.cause else ""
            terminal.say(f"{group.runs:,} {group.verdict}{cause}")
            terminal.say("  such as " + describe(group.sample).replace("\n", "\n  ") + "\n")
        if len(groups) > _SHOWN_CAUSES:
            terminal.say(f"and {len(groups) - _SHOWN_CAUSES} more causes; --all prints every run")
        cost = self._tally.cost_usd
        spent = "" if cost is None else f"; live calls cost ${cost:.3g}"
        if unpriced := self._tally.unpriced_forks:
            spent = f"; the cost of live calls is unknown, since {unpriced:,} forks have no price"
        for caveat in self._tally.caveats():
            terminal.note(f"runreel: {caveat}")
        terminal.note(tally(self._tally.verdicts) + spent)
        return self._tally

    def close(self) -> None:
        """Takes the progress bar away."""
        self._progress.close()

    @property
    def _lists_runs(self) -> bool:
        return self._every or self._expected <= _FEW_RUNS

    def _show_progress(self) -> None:
        verdicts = self._tally.verdicts
        done = verdicts.total()
        left = (self._expected - done) * (time.monotonic() - self._began) / self._done
        text = f"{done:,} of {self._expected:,}, {left:.0f} s to go: {_counts(verdicts)}"
        self._progress.update(self._done, text)


def describe(row: Mapping[str, Any]) -> str:
    """One verdict in a few lines, with the run's error or output cut short."""
    reason = row["reason"]
    lines = [f"{row['run_id']}  {row['verdict']}"]
    if row["divergence"]:
        lines[0] += f" {row['divergence']}"
    elif reason:
        lines[0] += f": {terminal.cell(reason)}"
    elif row["failed"] and not row["error"]:
        lines[0] += ": a failed run, as recorded"
    for label, text in (("raised", row["error"]), ("output", row["output"])):
        if text is not None and not (reason and text in reason):
            cut = "…" if len(text) > _SHOWN else ""
            lines.append(f"  {label}: {terminal.cell(text[:_SHOWN])}{cut}")
    lines += [f"  {terminal.cell(line)}" for line in remarks(row)]
    if row["fork_run_id"]:
        lines.append(f"  fork: {row['fork_run_id']}")
    return "\n".join(lines)


def tally(verdicts: Counter[str]) -> str:
    """The totals in a line, such as "3 runs: 2 fixed, 1 diverged"."""
    total = verdicts.total()
    told = f"{terminal.counted(total, 'run')}: {_counts(verdicts)}"
    return told if total else "No run meets the condition."


def _counts(verdicts: Counter[str]) -> str:
    return ", ".join(f"{number:,} {verdict}" for verdict, number in verdicts.most_common())
