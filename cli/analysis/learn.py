"""`runreel learn`: fits detectors of silent failures."""

from collections.abc import Iterator
from dataclasses import asdict
from typing import TYPE_CHECKING

from runreel.cli.options import Commands, Options, add_where, command, count, open_warehouse
from runreel.cli.output import terminal
from runreel.errors import RunreelError

if TYPE_CHECKING:
    from runreel.warehouse.learning.training import Learned


def register(commands: Commands) -> None:
    """Adds the command and its options to the parser."""
    parser = command(commands, "learn", learn, json=True)
    parser.add_argument("--service", metavar="S", help="default: each service that has labels")
    add_where(parser)
    parser.add_argument(
        "--group",
        metavar="COLUMN",
        help="runs that share this column, tags.NAME or labels.NAME are never split between "
        "fitting and testing (default: the conversation, or else the input)",
    )
    parser.add_argument("--limit", type=count, metavar="N", help="only a service's newest N runs")
    parser.add_argument("--dry-run", action="store_true", help="report, and store nothing")


def learn(options: Options) -> None:
    """Learn to spot silent failures from runs that have a `success` label."""
    from runreel.warehouse.learning import training
    from runreel.warehouse.learning.fitting import TooFewLabels

    warehouse = open_warehouse()
    choice = training.Choice(options.where, options.group, options.limit)
    services = training.labelled_services(warehouse, options.service, options.where)
    skipped = []
    for service in services:
        try:
            learned = training.learn(warehouse, service, choice, not options.dry_run, terminal.note)
        except TooFewLabels as error:
            skipped.append(f"nothing was learned for {service}: {error}")
            continue
        if options.json:
            terminal.json_line(_row(learned))
            terminal.note("\n".join(_outcome(learned)))
        else:
            terminal.say("\n".join([*_figures(learned), *_outcome(learned)]))
    if len(skipped) == len(services):
        raise RunreelError("\n".join(skipped))
    for message in skipped:
        terminal.note(f"runreel: {message}")


def _row(learned: "Learned") -> dict[str, object]:
    return {
        "service": learned.service,
        **asdict(learned.quality),
        "beats_baseline": not learned.quality.shortfall,
        "stored": learned.stored,
        "path": learned.path,
        "earlier": learned.earlier,
        "judged": learned.judged,
        "counts": list(learned.detector.terms),
    }


def _figures(learned: "Learned") -> Iterator[str]:
    from runreel.warehouse.learning.fitting import FOLDS

    got = learned.quality
    yield (
        f"{learned.service}: {got.runs:,} labelled runs in {got.groups:,} groups, "
        f"{got.failures:,} failed"
    )
    if learned.judged:
        yield f"  A judge gave {learned.judged:,} of the labels, so its errors count as true here"
    yield f"  Beside the agent's words and tools it counts: {'; '.join(learned.detector.terms)}"
    yield (
        f"  AUROC, learned     {got.auroc:.2f} ± {got.auroc_sd:.2f} over {got.repeats} repeats of "
        f"{FOLDS} folds; 95% interval {got.auroc_low:.2f} to {got.auroc_high:.2f}"
    )
    yield f"  AUROC, run length  {got.baseline_auroc:.2f}"
    yield (
        f"  At a score of {got.threshold:.2f} or more: "
        f"precision {got.precision:.2f}, recall {got.recall:.2f}"
    )


def _outcome(learned: "Learned") -> Iterator[str]:
    if learned.stored:
        yield f"Stored in {learned.path}"
        if learned.earlier:
            yield f"The detector that it replaces is kept as {learned.earlier.name}"
        yield "New runs get a score and may be flagged `suspect`; `runreel reflag` scores history."
        return
    if shortfall := learned.quality.shortfall:
        yield f"The model is not stored and flags nothing: {shortfall}."
    else:
        yield "The model beats run length. This is a dry run, so it is not stored."
    if learned.earlier:
        yield f"The earlier detector stays in use; to stop it, delete {learned.earlier}"
