import random

from runreel.schemas import chunks, codec
from runreel.schemas.events import Heartbeat, Label
from runreel.schemas.messages import Assembled, Batch, DeadLetter
from runreel.settings import Settings
from runreel.stream.assembler import Assembler
from runreel.stream.partition import Partition
from tests.kit.runs import ended, started, step, whole


class Log:
    """Feeds a partition, and delivers whatever comes out."""

    def __init__(self, outcomes=None, **settings):
        self.partition = Partition(0, Settings(**settings), outcomes)
        self.offset, self.now, self.out = 0, 1000.0, []

    def add(self, run_id, *events):
        self.raw(codec.encode(Batch(run_id, events)))

    def raw(self, value):
        self.deliver(self.partition.add(b"key", value, self.offset, self.now))
        self.offset += 1

    def wait(self, seconds):
        for _ in range(seconds):
            self.now += 1
            self.deliver(self.partition.tick(self.now))

    def deliver(self, out):
        for outgoing in out:
            self.partition.delivered(outgoing)
        self.out += out

    def on(self, topic, kind):
        return [codec.decode(o.values[0], kind) for o in self.out if o.topic == f"runreel.{topic}"]

    @property
    def runs(self):
        return [
            (r.run_id, len(r.events), [f.rule for f in r.flags]) for r in self.on("runs", Assembled)
        ]


def test_a_run_leaves_once_whole_in_any_order_and_with_repeats():
    for seed in range(50):
        events = list(whole("r", 4).events)
        random.Random(seed).shuffle(events)
        log = Log()
        for event in [*events[:-1], *events[:2]]:
            log.add("r", event)
        assert log.runs == []
        log.add("r", events[-1])
        assert log.on("runs", Assembled)[0].events == whole("r", 4).events


def test_the_safe_offset_never_passes_an_open_or_undelivered_run():
    log = Log()
    log.add("a", started())
    log.add("b", *whole("b").events)
    assert log.partition.safe_offset() == 0
    out = log.partition.add(b"a", codec.encode(Batch("a", [ended(0)])), 2, log.now)
    assert log.partition.safe_offset() == 0
    log.deliver(out)
    assert log.partition.safe_offset() == 3


def test_a_silent_run_is_abandoned_and_a_heartbeat_prevents_that():
    log = Log()
    log.add("dead", started(), step(1))
    log.add("idle", started())
    for _ in range(5):
        log.wait(30)
        log.add("idle", Heartbeat())
    assert log.runs == [("dead", 3, ["abandoned"])]
    assert [outgoing.topic for outgoing in log.out] == ["runreel.runs", "runreel.flags"]


def test_silence_is_judged_by_time_though_spool_segments_are_read_one_after_another():
    assembler = Assembler(Settings())
    assembler.add(Batch("live", [started()]), 0, 1, now=1000)
    assembler.add(Batch("dead", [started()]), 0, 1, now=500)
    assert [piece.run_id for piece in assembler.expire(1001, 0)] == ["dead"]


def test_an_outage_abandons_nothing_until_agents_have_had_time_to_deliver():
    log = Log()
    log.add("alive", started())
    log.add("dead", started())
    log.now += 300
    log.wait(60)
    log.add("alive", ended(0))
    assert log.runs == [("alive", 2, [])]
    log.wait(70)
    assert log.runs[1:] == [("dead", 2, ["abandoned"])]


def test_the_tail_of_a_run_raises_no_alert():
    log = Log()
    log.add("ended", step(2), ended(2))
    log.add("open", step(2))
    log.wait(130)
    assert log.runs == [("ended", 2, []), ("open", 2, [])]


def test_an_old_or_large_run_leaves_in_fragments_and_frees_its_offset():
    log = Log(fragment_seconds=10)
    log.add("r", started(), step(1))
    log.add("r", Heartbeat())
    log.wait(11)
    assert log.partition.safe_offset() == 1
    log.add("r", step(2))
    log.deliver(log.partition.shed(0))
    log.add("r", ended(2))
    assert log.runs == [("r", 2, []), ("r", 1, []), ("r", 1, [])]
    assert log.partition.assembler.held_bytes == 0


def test_a_label_for_a_run_that_is_not_open_passes_straight_on():
    log = Log()
    log.add("r", Label(source="x", name="success", value="false"))
    assert log.runs == [("r", 1, [])]


def test_what_cannot_be_read_is_a_dead_letter_with_its_cause():
    log = Log()
    log.raw(b"nonsense")
    log.raw(chunks.split(whole("r", 100), 1200)[0])
    assert log.partition.safe_offset() == 1
    log.wait(125)
    nonsense, partial = log.on("dead", DeadLetter)
    assert (nonsense.offset, nonsense.value, "not Avro" in nonsense.cause) == (0, b"nonsense", True)
    assert "only 1 of" in partial.cause
    assert log.partition.safe_offset() == 2
