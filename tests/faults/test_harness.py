"""Nothing lost, nothing twice, nothing altered, while every part is made to fail.

`pytest --full -n0 -s tests/faults/test_harness.py` runs it long. FAULT_SEED chooses the faults and
their order; the operating system still has a say in the timing.
"""

import os
import random
import time
import traceback
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.faults import checker, neighbours
from tests.faults.faults import LANES, duplicate_stored
from tests.faults.world import World
from tests.kit.commands import eventually

pytestmark = pytest.mark.servers
SEED = int(os.environ.get("FAULT_SEED", "1"))
KINDS = {kind: fault for lane in LANES.values() for kind, fault in lane.items()}
KINDS |= {"duplicate what is stored": duplicate_stored, **neighbours.FAULTS}


def trial(home, lanes, runs, rate, gap=0, broken="", shared=False):
    """Inject each lane's faults in turn, under a load of at least so many runs."""
    injected, unfinished = Counter(), []

    def follow(number):
        chance = random.Random(f"{SEED}-{number}")
        for kind in chance.sample(lanes[number], len(lanes[number])):
            try:
                KINDS[kind](world, chance)
                injected[kind] += 1
            except Exception as error:  # the rows are still worth checking
                unfinished.append(f"{kind}: {error!r:.500}")
                traceback.print_exc()
            time.sleep(chance.uniform(0, gap) * (1 if len(lanes[number]) > 30 else 2))

    with World(home, rate, broken, shared) as world:
        for role in world.wanted:
            world.working(role, random.Random(SEED))
        with neighbours.late_labels(world, random.Random(SEED)):
            with ThreadPoolExecutor(len(lanes)) as pool:
                list(pool.map(follow, range(len(lanes))))
            eventually(lambda: len(world.flushed) >= runs, True, 120 + 3 * runs / rate)
        world.drain(180 + runs / 50)
        found, steps = checker.findings(world)
    found |= {"a fault did not finish": unfinished} if unfinished else {}
    print(f"seed {SEED}: {len(world.flushed):,} runs, {steps:,} steps, {injected.total()} faults")
    print(f"{len(world.labels):,} runs labelled late, {len(world.deleted):,} deleted")
    print(
        f"faults: {dict(injected)}\nprocesses that gave up and were restarted: {dict(world.exits)}"
    )
    findings = {kind: (len(cases), cases[:3]) for kind, cases in found.items()}
    print(f"findings: {findings}")
    assert world.exits["agent"] == 0
    return findings


def test_nothing_is_lost_twice_or_altered_under_a_few_faults(home):
    lanes = [
        ["kill agent", "fill_disk agent", "pause agent"],
        ["kill stream", "leave_and_join stream"],
        ["wake a stale sink", "lose a commit's answer", "kill between tables"],
        ["kill kafka"],
        ["erase", *LANES["events"]],
    ]
    assert trial(home, lanes, runs=300, rate=20) == {}


@pytest.mark.long
def test_nor_on_three_brokers_with_a_failing_network_and_spark_at_work_on_the_tables(home):
    lanes = [[*LANES["network"], "kill kafka"], list(neighbours.FAULTS), ["kill sink", "duplicate"]]
    assert trial(home, lanes, runs=600, rate=10, shared=True) == {}


@pytest.mark.long
def test_nor_over_a_hundred_thousand_runs_and_two_hundred_faults_of_every_kind(home):
    rounds = {"agents": 17, "stream": 12, "sinks": 5, "events": 14}
    lanes = [list(LANES[lane]) * times for lane, times in rounds.items()]
    lanes += [[*LANES["servers"], *LANES["network"]] * 2, list(neighbours.FAULTS) * 2]
    assert sum(map(len, lanes)) >= 200
    assert trial(home, lanes, runs=100_000, rate=110, gap=16, shared=True) == {}


def test_the_harness_notices_a_merge_that_ignores_stored_rows(home):
    assert "twice" in trial(home, [["duplicate what is stored"]], runs=20, rate=10, broken="merge")


@pytest.mark.long
@pytest.mark.parametrize(
    ("safeguard", "faults", "finding"),
    [
        ("sink offsets", ["wake a stale sink"] * 2, "offset went back"),
        ("stream offsets", ["kill stream"] * 3, "lost"),
    ],
)
def test_the_harness_notices_a_safeguard_that_is_taken_out(home, safeguard, faults, finding):
    assert finding in trial(home, [faults], runs=300, rate=40, gap=3, broken=safeguard)
