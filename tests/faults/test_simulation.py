"""Thousands of crash and delivery orders end in the rows of one clean delivery."""

from collections import Counter

import pytest

from runreel.sinks import merge
from runreel.stream import derive
from runreel.stream.assembler import Assembler
from runreel.stream.partition import Partition
from tests.faults import simulated
from tests.faults.simulated import Simulation

FAULTS = {
    *("duplicated", "reordered", "corrupt", "chunked", "heartbeat", "fragment", "days pass"),
    *("abandoned", "stream killed", "send lost", "sink killed between tables"),
    "letters sent again",
}


def test_every_order_of_faults_ends_in_the_same_rows(full):
    happened = Counter()
    for seed in range(20_000 if full else 1_000):
        simulation = Simulation(seed)
        assert simulation.play() == [], f"seed {seed}"
        happened += simulation.happened
    assert {fault for fault, times in happened.items() if times >= 5} == FAULTS


def test_a_seed_always_plays_the_same():
    first, second = Simulation(7), Simulation(7)
    first.play(), second.play()
    assert first.runs
    assert (first.events, first.runs) == (second.events, second.runs)


def forgetting(table, real=merge.merge):
    return lambda arrived, stored, settings: real(arrived, stored | {table: {}}, settings)


def only_held_events(assembler):
    return min((run.offset for run in assembler._holding.values()), default=None)


def delivered_at_once(partition, real=Partition.safe_offset):
    sent, partition._undelivered = partition._undelivered, Counter()
    safe = real(partition)
    partition._undelivered = sent
    return safe


BREAKAGES = {
    "commits what was read": (Partition, "safe_offset", lambda self: self.next_offset),
    "commits past open runs": (Assembler, "oldest_offset", lambda self: None),
    "commits past a fragment's open run": (Assembler, "oldest_offset", only_held_events),
    "commits past undelivered sends": (Partition, "safe_offset", delivered_at_once),
    "merges without stored steps": (merge, "merge", forgetting("steps")),
    "merges without stored runs": (merge, "merge", forgetting("runs")),
    "merges without waiting labels": (merge, "merge", forgetting("pending_labels")),
    "commits runs before steps": (merge, "COMMIT_ORDER", merge.COMMIT_ORDER[::-1]),
    "flags nothing again": (derive, "flagged", lambda run, settings: run),
}


@pytest.mark.parametrize("breakage", BREAKAGES)
def test_the_simulation_finds_a_pipeline_that(breakage, monkeypatch):
    for number in range(simulated.PLOTS):  # the right rows, from before the breakage
        simulated.plot(number)
    monkeypatch.setattr(*BREAKAGES[breakage])
    assert any(Simulation(seed).play() for seed in range(2_000))
