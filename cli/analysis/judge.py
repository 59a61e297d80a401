"""`runreel judge`: has a model label runs."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict
from typing import TYPE_CHECKING

from runreel.cli import judge_options
from runreel.cli.options import Commands, Options, add_where, command, count, open_warehouse
from runreel.cli.output import tables, terminal
from runreel.cli.output.progress import Progress
from runreel.cli.output.terminal import counted
from runreel.errors import RunreelError
from runreel.warehouse.judging.judges import MAX_COST, WORKERS, Answer

if TYPE_CHECKING:
    from runreel.warehouse.judging.cohorts import JudgeReport

_LISTED = 20
_PROGRESS_SECONDS = 10
_PROBLEMS = {
    "too long": "too long for the judge (--judge-max-chars sets our limit)",
    "not whole": "not stored whole",
    "malformed": "with a malformed reply",
    "no reply": "with no reply",
    "cap": "left by the cap; the same command goes on from here",
}


def register(commands: Commands) -> None:
    """Adds the command and its options to the parser."""
    parser = command(commands, "judge", judge, json=True)
    add = parser.add_argument
    add("question", help="one that yes or no answers")
    add("--label", required=True, metavar="NAME", help="with `success`, a no fails the run")
    add_where(parser)
    add("--cluster", metavar="ID", help="only the runs of this cluster")
    add("--limit", type=count, metavar="N", help="at most this many runs")
    judge_options.add_model(parser)
    add("--max-cost", type=float, default=MAX_COST, metavar="USD", help="default: %(default)g")
    add("--max-calls", type=count, metavar="N", help="also allows a model that has no price")
    add("--workers", type=count, default=WORKERS, metavar="N", help="default: %(default)s at once")
    add("--dry-run", action="store_true", help="ask and report, and store nothing")


def judge(options: Options) -> int:
    """Ask a model a question about each run, and store its answers as labels."""
    from runreel.warehouse.analysis import clusters
    from runreel.warehouse.judging.cohorts import JudgePlan, judge_cohort
    from runreel.warehouse.reader import condition

    asked = judge_options.chosen(options.question, options)
    plan = JudgePlan(
        options.label, options.max_cost, options.max_calls, options.workers, options.dry_run
    )
    where = condition(options.where)
    if options.cluster is not None:
        where = f"{clusters.condition(options.cluster)} AND {where}"
    heard = 0

    def hear(answer: Answer, total: int) -> None:
        nonlocal heard
        heard += 1
        if options.json:
            terminal.json_line(asdict(answer))
        progress.update(heard, f"{heard:,} of {total:,} runs")

    with Progress(bar=not options.json, line_seconds=_PROGRESS_SECONDS) as progress:
        report = judge_cohort(open_warehouse(), where, options.limit, asked, plan, hear)
    if not report.answers:
        raise RunreelError("no run is in this cohort; `runreel runs` lists those stored")
    if not options.json:
        _list(report.answers)
    show = terminal.note if options.json else terminal.say
    show("\n".join([*_counts(report), *_agreement(report, plan.label), *_stored(report, options)]))
    return int(any(answer.problem for answer in report.answers))


def _list(answers: list[Answer]) -> None:
    """Shows first the runs that a person should read: disagreements, then problems, then noes."""

    def rank(each: Answer) -> tuple[bool, bool, bool]:
        disagrees = None not in (each.answer, each.person) and each.answer != each.person
        return not disagrees, not each.problem, bool(each.answer)

    words = {True: "yes", False: "no", None: None}
    shown = sorted((each for each in answers if each.problem != "cap"), key=rank)
    rows = [
        vars(each) | {"judge": each.problem or words[each.answer], "person": words[each.person]}
        for each in shown[:_LISTED]
    ]
    if rows:
        tables.table(["run_id", "judge", "person"], rows, under="reason")
        rest = len(shown) - len(rows)
        terminal.say(f"… and {rest:,} more, which --json lists\n" if rest else "")


def _counts(report: "JudgeReport") -> Iterator[str]:
    said = Counter(answer.answer for answer in report.answers)
    reused = sum(answer.reused for answer in report.answers)
    cost = "an unknown cost" if report.cost_usd is None else f"${report.cost_usd:.4f}"
    yield (
        f"{report.model} answered for {said[True] + said[False]:,} of "
        f"{counted(len(report.answers), 'run')}, at {cost}: {said[True]:,} yes, {said[False]:,} no"
        + f" ({reused:,} from an earlier command)"
        * bool(reused)
    )
    for problem, number in Counter(each.problem for each in report.answers).items():
        if problem:
            yield f"No label for {counted(number, 'run')} {_PROBLEMS[problem]}"


def _agreement(report: "JudgeReport", label: str) -> Iterator[str]:
    if not (found := report.agreement):
        yield f"No answered run has a person's `{label}` label, so the judge is unchecked."
        return
    kappa = "" if found.kappa is None else f"; kappa {found.kappa:.2f}"
    yield (
        f"It agrees with persons on {found.agreed:,} of {counted(found.runs, 'run')} "
        f"({found.agreed / found.runs:.0%}; 95% interval {found.low:.0%} to {found.high:.0%}"
        f"{kappa})"
    )
    if found.agreed < found.runs:
        yield f"Against them it said yes to {found.wrong_yes:,}, and no to {found.wrong_no:,}"


def _stored(report: "JudgeReport", options: Options) -> Iterator[str]:
    if options.dry_run:
        yield "This is a dry run, so no label is stored."
    elif report.pending:
        yield "Kafka has not taken all the labels yet; `runreel flush` sends them from the spool."
