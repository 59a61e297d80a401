"""Prints a replay's verdicts: each run of a few, or one of each cause for many."""

import sys
import time
from collections import Counter
from collections.abc import Mapping
from contextlib import redirect_stdout
from typing import Any

from runreel.cli.output import terminal
from runreel.replayer.reports.remarks import remarks
from runreel.replayer.reports.verdict_counts import Tally

_SHOWN = 200  # characters of an output
_FEW_RUNS, _SHOWN_CAUSES = 20, 20


class Printer:
    def __init__(self, expected: int, json: bool, every: bool, strict: bool = False) -> None:
        self._expected, self._json, self._every = expected, json, every
        self._tally, self._done = Tally(strict), 0
        self._out, self._redraws = sys.stdout, sys.stderr.isatty() and not (json or every)
        self._began = self._told_at = time.monotonic()

    def recall(self, row: Mapping[str, Any]) -> None:
        """A verdict from before a resume counts, but is not printed again."""
        self._tally.add(row)
        self._expected += 1

    def add(self, row: Mapping[str, Any]) -> None:
        self._tally.add(row)
        self._done += 1
        with redirect_stdout(self._out):
            if self._json:
                terminal.json_line(row)
            elif self._lists_runs:
                terminal.say(describe(row))
            if self._expected > _FEW_RUNS:
                self._show_progress()

    def finish(self) -> Tally:
        if self._redraws and self._told_at != self._began:
            sys.stderr.write("\r\x1b[K")
        groups = [] if self._json or self._lists_runs else self._tally.groups()
        for group in groups[:_SHOWN_CAUSES]:
            cause = f": {terminal.cell(group.cause)}" if group.cause else ""
            terminal.say(f"{group.runs:,} {group.verdict}{cause}")
            terminal.say("  such as " + describe(group.sample).replace("\n", "\n  ") + "\n")
        if len(groups) > _SHOWN_CAUSES:
            terminal.say(f"and {len(groups) - _SHOWN_CAUSES} more causes; --all prints every run")
        cost = self._tally.cost_usd
        spent = "" if cost is None else f"; live calls cost ${cost:.3g}"
        for caveat in self._tally.caveats():
            terminal.note(f"runreel: {caveat}")
        terminal.note(tally(self._tally.verdicts) + spent)
        return self._tally

    @property
    def _lists_runs(self) -> bool:
        return self._every or self._expected <= _FEW_RUNS

    def _show_progress(self) -> None:
        now, done = time.monotonic(), self._tally.verdicts.total()
        if now - self._told_at < (0.2 if self._redraws else 5):
            return
        self._told_at, rate = now, self._done / (now - self._began)
        line = f"{done:,} of {self._expected:,}, {(self._expected - done) / rate:.0f} s to go"
        if self._redraws:
            print(f"\r\x1b[K{line}", end="", file=sys.stderr, flush=True)
        else:
            terminal.note(f"{line}: {_counts(self._tally.verdicts)}")


def describe(row: Mapping[str, Any]) -> str:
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
    total = verdicts.total()
    told = f"{total:,} run{'s' * (total != 1)}: {_counts(verdicts)}"
    return told if total else "No run meets the condition."


def _counts(verdicts: Counter[str]) -> str:
    return ", ".join(f"{number:,} {verdict}" for verdict, number in verdicts.most_common())
