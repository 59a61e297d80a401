"""The story that `runreel demo` tells."""

import os
import time
from collections import Counter
from contextlib import ExitStack
from typing import Any

import runreel
from runreel import settings
from runreel.cli.output import tables, terminal
from runreel.cli.output.terminal import say
from runreel.cli.output.verdicts import describe, tally
from runreel.cli.stack import demo_silent_failure
from runreel.errors import RunreelError
from runreel.examples import fleet, stand_in, support, world
from runreel.replayer.reports.rows import as_row
from runreel.warehouse import loading
from runreel.warehouse.analysis import reports
from runreel.warehouse.reader import Warehouse

_RERUNS = 50
_AGENT = "runreel.examples.support:handle"


def tell(embedded: bool) -> None:
    """Records the fleet, and finds and fixes its failures. Stops any servers that it started."""
    local: dict[str, Any] = {"kafka": settings.EMBEDDED}
    plain = settings.load()
    if not plain.on_stack and (plain.kafka or plain.warehouse or plain.catalog):
        raise RunreelError(
            "the demo would add made-up runs to your own Kafka or warehouse; unset them"
        )
    with ExitStack() as cleanup:
        started = not embedded and _start_stack(plain, cleanup)
        chosen = local if embedded or not settings.load().on_stack else {}
        warehouse = Warehouse(settings.load(**chosen))
        version = time.strftime("demo-%Y%m%d-%H%M%S") + f"-{os.getpid()}"
        ours = f"version = '{version}'"
        _record(warehouse, version, ours, chosen)
        _replay(warehouse, f"{ours} AND failed AND service = 'support'")
        explained = demo_silent_failure.tell(warehouse, version, chosen)
        if started:
            loading.copy_runs(warehouse, Warehouse(settings.load(**local)), warehouse.cohort(ours))
        example = warehouse.cohort(f"{ours} AND failed AND service = 'support'", 1)[0][-12:]
    say(f"""
Try next:
  runreel ui
  runreel runs --where failed
  runreel show {example}
  runreel failures --by service,signature
  runreel sql "select name, count(*), avg(duration_ms) from steps group by name"
  runreel replay --where "failed and service = 'support'" --agent {_AGENT}_fixed
  runreel show {explained[-12:]}
  runreel sql "select step, reason from explanations order by explained_at desc limit 1"
  runreel up        # keep Kafka, S3, the stream job and the sink running for your own agents""")
    if embedded and plain.on_stack:
        say("The local stack is up: set RUNREEL_KAFKA=embedded for those to see these runs.")


def _start_stack(plain: settings.Settings, cleanup: ExitStack) -> bool:
    """Whether the stack is ours to stop."""
    from runreel.infra.stack import Stack

    stack = Stack(plain, lambda text: terminal.note(f"  {text}"))
    say("Starting Kafka, S3, the stream job and the sink")
    try:
        stack.up()
    except RunreelError as error:
        if plain.on_stack:
            raise
        terminal.note(f"runreel: {error}\nGoing on embedded, without Kafka and S3.")
        return False
    if not plain.on_stack:
        cleanup.callback(stack.down)
        cleanup.callback(
            say, "\nStopping the servers. The embedded warehouse has a copy of the runs."
        )
    say()
    return not plain.on_stack


def _record(warehouse: Warehouse, version: str, ours: str, chosen: dict[str, Any]) -> None:
    path = (
        "Kafka, Faust and Iceberg on S3" if warehouse.settings.kafka else "the embedded warehouse"
    )
    say(f"1. Three services answer {fleet.RUNS} requests, recorded through {path}.\n")
    with stand_in.serving():
        fleet.run_fleet(version, **chosen)
    loading.wait_for(
        warehouse, lambda: fleet.RUNS - len(warehouse.cohort(f"{ours} AND status != 'incomplete'"))
    )
    columns, rows = warehouse.query(reports.failures(["service"], ours))
    tables.table(columns, tables.with_rate_in_percent(rows))
    say()
    causes = f"SELECT service, count(*) AS runs, signature FROM runs WHERE failed AND {ours}"
    tables.table(*warehouse.query(f"{causes} GROUP BY ALL ORDER BY runs DESC"))


def _replay(warehouse: Warehouse, cohort: str) -> None:
    run = runreel.reproduce(warehouse.cohort(f"{cohort} AND error LIKE 'KeyError%'", 1)[0])
    assert run.error
    ticket = run.input["ticket"]
    say(f"\n2. One of them, {ticket!r}, raised {run.error}.")
    with stand_in.serving():
        again = fleet.rerun(ticket, run.error.type, _RERUNS)
    say(f"   Run again {_RERUNS} times, it fails that way {again} times: the world has moved on.")

    calls = world.calls
    say("\n3. Replayed, with the model server stopped:\n")
    say(describe(as_row(runreel.replay(run, support.handle))))

    say("\n4. Every failed support run, replayed against the fixed agent:\n")
    results = runreel.replay_cohort(cohort, support.handle_fixed, code_version="demo-fix")
    for example in {result.verdict: result for result in results}.values():
        say(describe(as_row(example)))
    say(f"\n{tally(Counter(result.verdict for result in results))}.")
    say("`fixed` ran to a good end on recorded answers. `cleared` got past the failure, and then")
    say(f"needed a call that was never recorded. Tools executed in replay: {world.calls - calls}.")
