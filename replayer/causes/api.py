"""The function that users call to find the step at fault."""

from collections.abc import Sequence

from runreel.replayer.agents import Function
from runreel.replayer.causes.explaining import explain
from runreel.replayer.causes.explanations import Explanation
from runreel.replayer.causes.forking import Request
from runreel.replayer.causes.inquiry import MAX_FORKS
from runreel.replayer.cohorts.engines import Engine
from runreel.replayer.forks.checks import PaidCheck
from runreel.replayer.forks.fork_plan import MAX_COST, ForkPlan
from runreel.replayer.forks.judge_check import plain_or_paid
from runreel.replayer.plans import Plan
from runreel.replayer.proofs.proving import TIMEOUT_SECONDS
from runreel.warehouse.api import open_warehouse, reproduce
from runreel.warehouse.judging.judges import Judge


def why(
    run_id: str,
    agent: Function | str | None = None,
    *,
    check: Function | Judge | PaidCheck | str | None = None,
    max_cost: float = MAX_COST,
    max_forks: int = MAX_FORKS,
    max_calls: int | None = None,
    live_tools: Sequence[str] = (),
    allow: Sequence[str] = (),
    workers: int | None = None,
    timeout: float = TIMEOUT_SECONDS,
    isolate: bool = False,
) -> Explanation:
    """Find the step after which a run's failure was settled, by forking it from chosen steps.

    The forks call the real model. Each is stored as a run, and the finding in `explanations`.

    Args:
        run_id: The id of a stored run that failed, or whose output the check rejects.
        agent: The code that recorded it, as a function or as "module:function". By default it is
            the setting `agent` of the run's service.
        check: Says whether an output is good, as `check(output)` or `check(output, trajectory)`.
            It may be a `Judge`, whose yes means good. By default it is the setting `check`. A run
            that failed by its label needs one.
        max_cost: Dollars that all forks and checks together may spend.
        max_forks: The most forks to make.
        max_calls: The most live calls in one fork, by default 100. Giving it also allows a model
            that has no price.
        live_tools: Names or glob patterns of the tools and other calls that may really execute.
            Only such a call, or a model's, can be found at fault.
        allow: Hosts, paths or programs to let through the seal, or "all" for everything.
        workers: How many sealed processes to fork in, four at most. With 0 the forks run in this
            process, as they do by default if any code is given as a function.
        timeout: Seconds after which a fork in a worker is undecided.
        isolate: Give each fork a new worker.

    Returns:
        The step, or why none can be named, with the success rate from each step that was tried.

    Raises:
        RunreelError: The run or the code cannot be found, the check raised, or neither a rule nor
            the check sees a failure in the run.
    """
    run, warehouse = reproduce(run_id), open_warehouse()
    plain, paid_check = plain_or_paid(check, warehouse.settings, max_calls)
    stays = workers is None and (callable(agent) or callable(plain)) and not isolate
    request = Request(
        run,
        Plan(warehouse.settings, agent, plain, timeout).allowing(allow),
        ForkPlan(
            live_tools=[live_tools] if isinstance(live_tools, str) else live_tools,
            max_cost=max_cost,
            max_calls=max_calls,
        ),
        Engine(0 if stays else workers, isolate=isolate),
        max_forks,
        paid_check,
    )
    return explain(warehouse, request)
