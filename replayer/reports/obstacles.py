"""Says why unchanged code did not reproduce a run, and which line to change. Pure."""

from typing import NamedTuple

from runreel.replayer.results import Result
from runreel.schemas import code
from runreel.schemas.crossings import Crossing
from runreel.schemas.trajectory import Trajectory
from runreel.stream.trajectories.signatures import masked

_UNSEEN = (
    "look there for what a run keeps from earlier ones (a global, `self`, a cache), or takes from "
    "`secrets`, `os.urandom` or native code, and read it through runreel.value"
)


class Obstacle(NamedTuple):
    """One reason why a run did not reproduce. Runs with the same one are counted together."""

    cause: str
    site: str | None
    remedy: str


def obstacles(result: Result, run: Trajectory) -> list[Obstacle]:
    """List all that is known to keep a run from reproducing.

    For a run that did reproduce, they are what it took from today's world.
    """
    if result.verdict == "reproduced":
        return _of(result.live_reads)
    if result.changes:
        cause = f"it was recorded with other code: {', '.join(result.changes[:3])}"
        return [
            Obstacle(
                cause, None, "check out the version that recorded it, or choose runs with --where"
            )
        ]
    # A replay ends at its first attempt, but the watch has seen the later ones too.
    if found := _of([*result.stopped, *result.live_reads, *(run.uncaptured or ())]):
        return found
    if run.imported and not result.divergence:
        return [Obstacle(result.cause or "", None, "docs/exchange.md says which imports replay")]
    if run.unreplayable and not run.imported:
        return [
            Obstacle(
                masked(run.unreplayable), None, "docs/recording.md has the limits of a recording"
            )
        ]
    if result.divergence:
        return [Obstacle(result.cause or result.divergence.reason, result.divergence.site, _UNSEEN)]
    if (result.reason or "").startswith("the agent takes"):
        remedy = "name a function that takes this input, such as a bound method: module:bot.handle"
        return [Obstacle(result.reason or "", None, remedy)]
    other = None if result.verdict in ("fixed", "cleared") else result.cause
    return [Obstacle(other or "it no longer fails", _first_line(run), _UNSEEN)]


def function_of(run: Trajectory) -> str | None:
    """Name the function that recorded a run, as module:name. It is never to be imported."""
    recorded = code.of_run(run.ended)
    return recorded and recorded.function


def _of(crossings: list[Crossing] | tuple[Crossing, ...]) -> list[Obstacle]:
    """Make one obstacle for each line, since its paths and hosts differ from run to run."""
    by_line: dict[str, Obstacle] = {}
    for each in crossings:
        by_line.setdefault(each.site or each.what, Obstacle(each.what, each.site, each.remedy))
    return list(by_line.values())


def _first_line(run: Trajectory) -> str | None:
    recorded = code.of_run(run.ended)
    if recorded is None:
        return None
    return f"{recorded.function.partition(':')[0].replace('.', '/')}.py:{recorded.body}"
