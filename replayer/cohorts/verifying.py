"""Replays a sample of each agent's recent runs through unchanged code, and counts the outcomes."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace

from runreel.replayer.cohorts.engines import Engine
from runreel.replayer.cohorts.stored_cohorts import Cohort, CohortReplay
from runreel.replayer.plans import Plan
from runreel.replayer.reports.obstacles import Obstacle, function_of, obstacles
from runreel.replayer.reports.rows import as_row
from runreel.replayer.reports.verdict_counts import VerdictCounts
from runreel.warehouse.reader import Warehouse, condition, without_forks


@dataclass(frozen=True)
class Sample:
    """The latest runs of one agent, in its latest version."""

    service: str
    agent: str | None
    run_ids: Sequence[str]
    function: str | None
    """The one that recorded the newest of them, if it says."""
    is_nested: bool


@dataclass
class Finding:
    """One obstacle to reproducing an agent's runs, and the runs that met it."""

    obstacle: Obstacle
    blocks: bool
    """False for what the replay took from today's world, and still reproduced."""
    run_ids: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Verified:
    """How many of a sample's runs reproduced, and what stood in the way of the others."""

    runs: int
    reproduced: int
    findings: Sequence[Finding]
    caveats: Sequence[str]
    """As a replay's report gives them."""


def samples(warehouse: Warehouse, where: str | None, size: int) -> Iterator[Sample]:
    """Pick each agent's latest `size` runs, leaving out forks and runs that are still open."""
    chosen = condition(without_forks(where or "true"))
    sql = f"""
        SELECT service, agent, list(run_id ORDER BY started_at DESC, run_id) AS run_ids,
               bool_and(parent_run_id IS NOT NULL) AS is_nested
        FROM (
            FROM (
                FROM runs WHERE {chosen} AND status != 'incomplete'
                QUALIFY version IS NOT DISTINCT FROM
                    first(version) OVER (PARTITION BY service, agent ORDER BY started_at DESC)
            )
            QUALIFY row_number() OVER (PARTITION BY service, agent ORDER BY started_at DESC) <= ?
        )
        GROUP BY ALL ORDER BY service, agent
    """
    for row in warehouse.rows(sql, [size]):
        yield Sample(**row, function=function_of(warehouse.fetch(row["run_ids"][0]).opened()))


def code_for(sample: Sample, offered: Sequence[str], others: Sequence[Sample]) -> str | None:
    """Choose this sample's agent among those that the user has named. None if none fits.

    One is taken by its name. One whose name fits no sample is taken for a lone outermost agent.
    """
    if fitting := [each for each in offered if _fits(each, sample)]:
        return next((each for each in fitting if each == sample.function), fitting[0])
    unclaimed = [each for each in offered if not any(_fits(each, other) for other in others)]
    candidates = [o for o in others if not (o.is_nested or any(_fits(e, o) for e in offered))]
    return unclaimed[0] if len(unclaimed) == 1 and candidates == [sample] else None


def verify(warehouse: Warehouse, sample: Sample, plan: Plan, engine: Engine) -> Verified:
    """Replay a sample, and group what keeps its runs from reproducing.

    The verdicts are stored like any others. Findings come with the most runs first.
    """
    cohort = CohortReplay(warehouse, Cohort(run_ids=sample.run_ids))
    with closing(cohort.results(replace(plan, checks=False), engine)) as replaying:
        results = sorted(replaying, key=lambda result: result.run_id)
    runs = warehouse.trajectories(result.run_id for result in results)
    findings: dict[tuple[str, bool], Finding] = {}
    counts = VerdictCounts()
    for result, run in zip(results, runs, strict=True):
        counts.add(as_row(result))
        blocks = result.verdict != "reproduced"
        for each in obstacles(result, run):
            finding = findings.setdefault((each.site or each.cause, blocks), Finding(each, blocks))
            finding.run_ids.append(result.run_id)
    return Verified(
        runs=len(results),
        reproduced=sum(result.verdict == "reproduced" for result in results),
        findings=sorted(findings.values(), key=lambda each: (not each.blocks, -len(each.run_ids))),
        caveats=counts.caveats(),
    )


def _fits(reference: str, sample: Sample) -> bool:
    module, _, name = reference.rpartition(":")
    recorded_module, _, recorded_name = (sample.function or "").rpartition(":")
    stems = (
        each.removesuffix(".py").replace("/", ".").rpartition(".")[2]
        for each in (module, recorded_module)
    )
    if sample.function and len(set(stems)) > 1:
        return False
    return name.rpartition(".")[2] in (
        each.rpartition(".")[2] for each in (recorded_name, sample.agent or "")
    )
