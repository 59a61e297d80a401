"""`replay`."""

import sys
from collections import Counter
from contextlib import closing, redirect_stdout
from typing import TYPE_CHECKING

from runreel.cli import terminal
from runreel.cli.options import Commands, Options, add_where, command, count, open_warehouse
from runreel.errors import RunreelError

if TYPE_CHECKING:
    from runreel.replayer.results import Result
    from runreel.warehouse.reader import Warehouse

_SHOWN = 200  # characters of an output


def register(commands: Commands) -> None:
    parser = command(commands, "replay", replay, json=True)
    parser.add_argument("run_ids", nargs="*", metavar="RUN_ID")
    add_where(parser)
    parser.add_argument("--agent", metavar="MODULE:FUNCTION", help="the code to replay through")
    parser.add_argument("--check", metavar="MODULE:FUNCTION", help="says whether an output is good")
    parser.add_argument("--limit", type=count, metavar="N", help="replay at most N of the cohort")
    parser.add_argument("--code-version", help="stored with the verdicts (default: the version)")


def replay(options: Options) -> int:
    """Replay runs through your code, with no model or tool call."""
    from runreel import references
    from runreel.replayer import api, cohort

    if bool(options.run_ids) == (options.where is not None):
        raise RunreelError("give either run ids or --where, such as --where failed")
    warehouse = open_warehouse()
    run_ids = list(dict.fromkeys(map(warehouse.resolve, options.run_ids)))
    run_ids = run_ids or warehouse.cohort(options.where, options.limit)
    _warn_of_several_agents(warehouse, run_ids)
    verdicts: Counter[str] = Counter()
    passed, out = True, sys.stdout
    # What the agent prints must not come between the lines that a script reads.
    with redirect_stdout(sys.stderr if options.json else out):
        agent = api.resolve(options.agent, warehouse.settings)
        check = references.load(options.check) if options.check else None
        with closing(
            cohort.replay_runs(warehouse, run_ids, agent, check, options.code_version)
        ) as results:
            for result in results:
                verdicts[result.verdict] += 1
                passed = passed and result.passed
                with redirect_stdout(out):
                    if options.json:
                        terminal.json_line(cohort.as_row(result))
                    else:
                        terminal.say(describe(result))
    terminal.note(tally(verdicts))
    return 0 if passed else 1


def _warn_of_several_agents(warehouse: "Warehouse", run_ids: list[str]) -> None:
    rows = warehouse.stored("runs", run_ids, ["run_id", "service", "agent"]).values()
    agents = sorted({f"{row['service']}/{row['agent']}" for row, *_ in rows})
    if len(agents) > 1:
        terminal.note(
            f"runreel: these runs come from several agents ({', '.join(agents[:5])}), and a "
            "verdict means little unless --agent is a version of the run's own"
        )


def describe(result: "Result") -> str:
    lines = [f"{result.run_id}  {result.verdict}"]
    if result.divergence:
        lines[0] += f" {result.divergence}"
    elif result.reason:
        lines[0] += f": {terminal.cell(result.reason)}"
    elif result.failed and not result.error:
        lines[0] += ": a failed run, as recorded"
    for label, text in (("raised", result.error), ("output", result.output_text)):
        if text is not None and not (result.reason and text in result.reason):
            cut = "…" if len(text) > _SHOWN else ""
            lines.append(f"  {label}: {terminal.cell(text[:_SHOWN])}{cut}")
    return "\n".join(lines)


def tally(verdicts: Counter[str]) -> str:
    counts = ", ".join(f"{number} {verdict}" for verdict, number in verdicts.most_common())
    total = verdicts.total()
    return f"{total} run{'s' * (total != 1)}: {counts}" if total else "No run meets the condition."
