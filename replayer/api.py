"""`replay` and `replay_cohort`."""

from runreel import references, settings
from runreel.errors import RunreelError
from runreel.producers import process
from runreel.replayer.agents import Function
from runreel.replayer.cohort import replay_runs
from runreel.replayer.results import Result
from runreel.replayer.runner import replay_run
from runreel.schemas.trajectory import Trajectory
from runreel.warehouse.api import open_warehouse, reproduce


def replay(
    run_id: str | Trajectory, agent: Function | str | None = None, *, check: Function | None = None
) -> Result:
    """Call the agent with a run's recorded input, and answer its calls from the recording.

    No tool executes, the network is closed, and nothing is written. `check(output)` or
    `check(output, trajectory)` says whether a new output is good.
    """
    run = run_id if isinstance(run_id, Trajectory) else reproduce(run_id)
    configured = settings.load(**process.arguments())
    return replay_run(run, resolve(agent, configured), configured, reproduce, check)


def replay_cohort(
    where: str,
    agent: Function | str | None = None,
    *,
    check: Function | None = None,
    limit: int | None = None,
    code_version: str | None = None,
) -> list[Result]:
    """Replay every run that meets a SQL condition on `runs`, and store the verdicts."""
    warehouse = open_warehouse()
    function = resolve(agent, warehouse.settings)
    return list(
        replay_runs(warehouse, warehouse.cohort(where, limit), function, check, code_version)
    )


def resolve(agent: Function | str | None, configured: settings.Settings) -> Function:
    agent = agent or configured.agent
    if agent is None:
        raise RunreelError(
            "name the agent to replay: --agent module:function, or the setting `agent`"
        )
    return references.load(agent) if isinstance(agent, str) else agent
