"""The alert on a jump in a service's failure rate."""

import itertools
import json
import random
import time

import pytest
from aiokafka.partitioner import DefaultPartitioner

from runreel.schemas import codec
from runreel.schemas.events import Error, Label
from runreel.schemas.messages import Alert
from runreel.settings import AlertSettings
from runreel.stream.alerts.failure_rates import FailureRates
from runreel.stream.alerts.outcomes import OutcomeBatcher, Outcomes
from tests.kit.commands import eventually
from tests.kit.runs import ended, started, step, whole
from tests.stream.test_partition import Log

BOOM = Error(type="KeyError", message="'price'")


class Fleet:
    """Feeds the rates as the agent does, with a list for the table's changelog."""

    def __init__(self, severity="failure", **settings):
        self._made = lambda: FailureRates(AlertSettings(**settings), lambda _: severity)
        self.now, self.chance, self.changelog, self.alerts = 1e6, random.Random(0), [], []
        self.restart()

    def restart(self):
        self.rates, self.table = self._made(), {}
        for record in self.changelog:
            self._store(*json.loads(record))

    def _store(self, number, slot):
        self.table[number] = slot
        self.rates.remember("shop", slot)

    def count(self, outcomes):
        step = self.rates.slot_seconds
        slot, alert = self.rates.count(outcomes, lambda at: self.table.get(at // step))
        if slot:
            self.changelog.append(json.dumps([outcomes.at // step, slot]))
            self._store(outcomes.at // step, slot)
        self.alerts += [alert] if alert else []

    def traffic(self, minutes, rate):
        for _ in range(minutes * 30):
            self.now += 2
            self.last = Outcomes(
                "shop", "1", self.now, {f"{self.now}": self.chance.random() < rate}
            )
            for _ in "12":  # as after a rebalance
                self.count(self.last)
        return self.alerts


def test_a_jump_is_told_once_and_noise_is_not():
    fleet = Fleet()
    assert fleet.traffic(60, 0.03) == []
    (alert,) = fleet.traffic(10, 0.4)
    assert (alert.service, alert.flag.rule) == ("shop", "failure_rate")
    assert int(alert.flag.evidence.split()[2]) <= 150  # each run counts once
    assert len(fleet.traffic(70, 0.03)) == 1
    assert len(fleet.traffic(5, 0.5)) == 2


def test_the_changelog_restores_the_counts_the_counted_runs_and_the_standing_alert():
    fleet = Fleet()
    fleet.traffic(30, 0.03)
    fleet.restart()
    assert len(fleet.traffic(5, 0.5)) == 1
    fleet.restart()
    fleet.count(fleet.last)
    assert sum(slot["runs"] for slot in fleet.table.values()) == 35 * 30
    assert len(fleet.traffic(2, 0.5)) == 1


def test_a_lagging_workers_old_runs_neither_end_an_alert_nor_raise_it_again():
    fleet = Fleet()
    fleet.traffic(30, 0.03)
    fleet.traffic(5, 0.5)
    fleet.count(Outcomes("shop", None, fleet.now - 900, {"late": False}))
    assert len(fleet.traffic(2, 0.5)) == 1


@pytest.mark.parametrize(("severity", "told"), [("warning", ["warning"]), ("off", [])])
def test_a_services_own_window_and_severity_apply(severity, told):
    fleet = Fleet(severity, services={"shop": {"spike_seconds": 600}})
    fleet.traffic(60, 0.03)
    alerts = fleet.traffic(10, 0.5)
    assert [each.flag.severity for each in alerts if "last 600 s" in each.flag.evidence] == told


def outcomes(log):
    sent = [Outcomes.decode(o.values[0]) for o in log.out if o.topic == "runreel.outcomes"]
    return [(batch.service, failed) for batch in sent for failed in batch.failed.values()]


@pytest.mark.parametrize(
    ("last", "failed"), [([ended(2)], False), ([ended(2, error=BOOM)], True), ([], True)]
)
def test_a_run_in_fragments_has_one_outcome(last, failed):
    log = Log(OutcomeBatcher(), fragment_seconds=1)
    for events in ([started()], [step(1)], [step(2), *last]):
        assert outcomes(log) == []
        log.add("r", *events)
        log.wait(3)
    log.wait(130)
    log.add("r", Label(source="b", name="success", value="false"))
    log.add("fork", started(attributes={"forked_from": "r"}), ended(0, error=BOOM))
    log.wait(3)
    assert len(log.runs) > 4
    assert outcomes(log) == [("shop", failed)]


def test_an_outcome_holds_the_offset_until_it_is_delivered():
    log = Log(OutcomeBatcher())
    log.add("r", *whole("r").events)
    assert (len(log.runs), log.partition.safe_offset()) == (1, 0)
    waiting = log.partition.send_outcomes()
    assert log.partition.safe_offset() == 0
    log.deliver(waiting)
    assert log.partition.safe_offset() == 1


@pytest.mark.servers
def test_two_workers_raise_one_alert_that_neither_could_alone_and_it_survives_a_restart(
    pipeline, server
):
    """Each worker has two of four partitions, and so 20 runs of baseline and 4 failures."""
    numbers, partitions = itertools.count(), list(range(4))

    def send(service, each, error=None):
        for partition in partitions * each:
            ids = (f"run-{n}" for n in numbers)
            run_id = next(
                i
                for i in ids
                if DefaultPartitioner()(i.encode(), partitions, partitions) == partition
            )
            batch = whole(run_id, 0, error=error)
            batch.events[0] = started(service=service)
            sent.append(batch)
            pipeline.send(batch)

    def jumps():
        alerts = [codec.decode(message.value(), Alert) for message in pipeline.read("flags")]
        return [(a.service, a.flag.evidence.split(" (")[0]) for a in alerts if a.run_id is None]

    def settled():
        """Every event is in the outcomes, and every outcome in the table."""
        for group, topic in (("stream", "events"), ("agents", "outcomes")):
            eventually(
                lambda g=group, t=topic: (
                    sum(pipeline.committed(g, t).values()) == len(pipeline.read(t))
                ),
                True,
            )

    def shares(job):
        return job.log.read_text().rpartition("assigned partitions [")[2].split("]")[0].count(",")

    sent = []
    variables = {
        "RUNREEL_SPIKE_SECONDS": "10",
        "RUNREEL_SPIKE_FAILURES": "8",
        "RUNREEL_WEBHOOK": server.url,
        "RUNREEL_WEBHOOK_RULES": "failure_rate",
    }
    workers = pipeline.start("stream", "stream", **variables)
    eventually(lambda: [shares(job) for job in workers], [1, 1])
    send("shop", 10)
    send("bank", 10)
    time.sleep(11)  # so that these are the baseline
    send("shop", 2, BOOM)
    eventually(lambda: [json.loads(body)["service"] for *_, body in server.requests], ["shop"])
    settled()
    for job in workers:
        job.terminate()
    assert [job.wait(60) for job in workers] == [0, 0]

    pipeline.start("stream", **variables)
    pipeline.send(*sent)  # every run again
    send("bank", 2, BOOM)  # its baseline was counted before the restart
    settled()
    assert sorted(jumps()) == [("bank", "8 of 8 runs"), ("shop", "8 of 8 runs")]
    eventually(lambda: [json.loads(b)["service"] for *_, b in server.requests], ["shop", "bank"])
