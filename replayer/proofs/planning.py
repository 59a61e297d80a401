"""Says what a proof is to try next, from what it has tried so far. Pure."""

from collections.abc import Iterator, Sequence

from runreel.replayer.proofs.trials import EXACT, FIRST, LAST, VERSIONS, Tally, Task


def next_tasks(tally: Tally) -> list[Task]:
    """List what is missing from the earliest round that is not whole. Empty once all are.

    The versions take turns, so that whatever befalls the model meanwhile meets both alike.
    """
    for round in range(EXACT, LAST + 1):
        if missing := [task for task in _tasks(tally, round) if not tally.has(task)]:
            return missing
    return []


def runs_in(tally: Tally, round: int) -> Sequence[str]:
    """List the runs that take part in a round, given that the rounds before it are whole."""
    design = tally.design
    if round == EXACT:
        return design.run_ids
    if round == FIRST:
        return [run_id for run_id in design.run_ids if tally.fork_step(run_id)]
    good = set(design.good)
    before = (run_id for run_id in runs_in(tally, round - 1) if run_id in good)
    failures = {run_id: tally.pair(run_id, round - 1).at_worst() for run_id in before}
    return [run_id for run_id, (old, new) in failures.items() if new > old]


def _tasks(tally: Tally, round: int) -> Iterator[Task]:
    for place, run_id in enumerate(runs_in(tally, round)):
        if round == EXACT:
            yield Task(run_id)
            continue
        for number in range(1, tally.design.forks_in(round) + 1):
            for version in VERSIONS[:: 1 if (place + number) % 2 else -1]:
                yield Task(run_id, round, version, number, tally.fork_step(run_id))
