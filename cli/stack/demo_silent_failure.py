"""The end of the demo's story: a silent failure is found and explained, and its fix proved."""

from typing import Any

import runreel
from runreel.cli.output import explanations
from runreel.cli.output.terminal import say
from runreel.examples import returns, stand_in, world
from runreel.replayer.proofs import report
from runreel.warehouse import loading
from runreel.warehouse.reader import Warehouse

_RUNS, _GOOD_RUNS, _SEED = 40, 10, 0
_PRICES = {"stand-in": {"input": 0, "output": 0}}


def tell(warehouse: Warehouse, version: str, chosen: dict[str, Any]) -> str:
    """Tells it with the settings `chosen`, and gives the id of the run that it explained.

    The runs and their forks are in the tables when it returns.
    """
    ours = f"version = '{version}' AND service = 'returns'"
    recorded = f"{ours} AND forked_from IS NULL"
    runreel.init("returns", version, prices=_PRICES, **chosen)
    with stand_in.serving(stand_in.returns_model(_SEED)):
        for number in range(_RUNS):
            returns.handle(f"How long do I have to return order C-{1000 + number}?")
        _wait_for(warehouse, recorded, _RUNS)
        run_id, calls = _find(warehouse, recorded), world.calls

        say("\n6. `why` forks that run from chosen steps, to see where it was lost:\n")
        found = runreel.why(run_id, returns.handle, check=returns.is_right)
        say("\n".join(explanations.lines(found)))

        say(f"\n7. The prompt gets one more sentence: {returns.FIX!r}")
        say("   Asking again often helps by luck, so `prove` forks the old prompt as often:\n")
        proof = runreel.prove(
            f"{recorded} AND failed",
            returns.handle_fixed,
            baseline=returns.handle,
            check=returns.is_right,
            good=_GOOD_RUNS,
        )
        say(report.as_text(proof))
    say(f"The model is a seeded stand-in. Tools executed in forks: {world.calls - calls}.")
    _wait_for(warehouse, ours, _RUNS + found.forks + proof.forks)
    return run_id


def _find(warehouse: Warehouse, recorded: str) -> str:
    """Labels the runs that the check rejects, and gives the first."""
    runs = list(warehouse.trajectories(warehouse.cohort(recorded)))
    flagged = sum(run.failed for run in runs)
    wrong = sorted((r for r in runs if not returns.is_right(r.output, r)), key=lambda r: r.run_id)
    for run in wrong:
        runreel.label(run.run_id, "success", False)
    _wait_for(warehouse, f"{recorded} AND failed", len(wrong))
    say(f"\n5. A fourth service answers {_RUNS} requests, and the rules flag {flagged} of them.")
    say(f"   But a check of the stored runs finds {len(wrong)} wrong answers, and labels them:")
    say(f"   {wrong[0].input['ticket']!r} got {wrong[0].output!r}")
    return wrong[0].run_id


def _wait_for(warehouse: Warehouse, where: str, runs: int) -> None:
    runreel.flush(60)
    whole = f"{where} AND status != 'incomplete'"
    loading.wait_for(warehouse, lambda: runs - len(warehouse.cohort(whole)))
