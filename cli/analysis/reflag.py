"""`runreel reflag`: derives stored runs anew."""

from collections import Counter

from runreel.cli.options import Commands, Options, add_where, command, open_warehouse
from runreel.cli.output import tables, terminal
from runreel.cli.output.progress import Progress


def register(commands: Commands) -> None:
    """Adds the command and its options to the parser."""
    parser = command(commands, "reflag", reflag, json=True)
    add_where(parser)
    parser.add_argument("--dry-run", action="store_true", help="only say what would change")


def reflag(options: Options) -> None:
    """Apply today's rules, thresholds, detectors and prices to stored runs."""
    from runreel.warehouse import reflagging

    added: Counter[str] = Counter()
    removed: Counter[str] = Counter()
    seen = rewritten = failing = passing = 0
    batches = reflagging.reflag(open_warehouse(), options.where, options.dry_run)
    with Progress(bar=not options.json) as progress:
        for count, changed in batches:
            if seen:
                progress.update(seen + count, f"{seen + count:,} runs so far")
            seen, rewritten = seen + count, rewritten + len(changed)
            for run in changed:
                added.update(run.added)
                removed.update(run.removed)
                failing += run.failed > run.was_failed
                passing += run.failed < run.was_failed
                if options.json:
                    terminal.json_line(vars(run))
    if (added or removed) and not options.json:
        rules = sorted({*added, *removed})
        rows = [{"rule": rule, "added": added[rule], "removed": removed[rule]} for rule in rules]
        tables.table(["rule", "added", "removed"], rows)
    terminal.note(
        f"{rewritten:,} of {seen:,} runs {'would change' if options.dry_run else 'changed'}: "
        f"{failing:,} newly failed, {passing:,} no longer failed."
    )
