"""What the spool does with a message that Kafka refuses, and with bytes that it cannot read."""

import os
import random
from contextlib import closing
from dataclasses import replace

import pytest

from runreel import settings
from runreel.errors import RunreelError
from runreel.infra.doctor import disk
from runreel.producers.delivery import spool, spool_dead
from runreel.producers.delivery.kafka_sender import SpoolSender
from runreel.producers.delivery.packing import Packer
from runreel.schemas import chunks, codec
from runreel.schemas.messages import Batch
from tests.kit.commands import eventually
from tests.kit.runs import ended, started, step, whole


def large(run_id, size):
    return Batch(run_id, [started(), step(1, response=random.Random(1).randbytes(size)), ended(1)])


def spooled(to, *batches):
    messages = [m for batch in batches for m in Packer(batch.run_id, to).pack(batch.events)]
    with closing(spool.SpoolWriter(to)) as writer:
        writer.append(messages)
    return messages


def test_chunks_that_were_cut_again_join_in_any_order_and_hold_their_first_offset():
    data = codec.encode(large("r", 9000))
    first, *rest = chunks.split_encoded(data, 4000)
    second, *inner = chunks.split_encoded(first, 2000)
    for seed in range(20):
        values, joiner = [*rest, *inner, *chunks.split_encoded(second, 0)], chunks.Joiner()
        random.Random(seed).shuffle(values)
        for offset, value in enumerate(values[:-1]):
            assert joiner.add(b"r", value, offset, 0) is None
            assert min(joiner.held_offsets()) == 0
        assert joiner.add(b"r", values[-1], len(values), 0) == (data, 0)
        assert joiner.held_bytes == 0


@pytest.mark.servers
def test_a_run_too_large_for_the_events_topic_arrives_in_smaller_chunks(pipeline, caplog):
    pipeline.configure("events", {"max.message.bytes": "100000"})
    ours = pipeline.settings
    batches = [large("large", 600_000), large("chunked", 950_000)]
    sent = spooled(ours, *batches, *(whole(f"small-{n}") for n in range(50)))
    SpoolSender(ours).deliver()
    assert spool.segment_paths(spool.folder_of(ours)) == []
    assert f"{ours.topic('events')} refused" in caplog.text
    assert "of run 'chunked'" in caplog.text

    def joined(messages):
        joiner = chunks.Joiner()
        wholes = [joiner.add(key, value, 0, 0) for key, value in messages]
        return sorted(each[0] for each in wholes if each), joiner.held_bytes

    assert joined((m.key(), m.value()) for m in pipeline.read("events")) == joined(sent)


@pytest.mark.servers
def test_a_topic_that_takes_nothing_is_named_and_the_events_wait_for_it(pipeline):
    pipeline.configure("events", {"max.message.bytes": "100"})
    spooled(pipeline.settings, large("r", 3000))
    sender = SpoolSender(pipeline.settings)
    with pytest.raises(RunreelError, match=r"events refuses .* raise its max\.message\.bytes"):
        sender.deliver()
    pipeline.configure("events", {"max.message.bytes": "1000000"})
    eventually(sender.deliver, 1)


def test_what_is_set_aside_is_bounded_and_doctor_says_when_some_is_gone(home, caplog):
    ours, folder = replace(settings.load(), max_spool_bytes=16_000), home / "spool/dead"
    folder.parent.mkdir(parents=True)

    def kept_after(name, size):
        spool_dead.keep(folder / f"{name}.bin", bytes(size), ours.max_spool_bytes)
        os.utime(folder / f"{name}.bin", (name, name))
        return {int(path.stem): path.stat().st_size for path in folder.glob("*.bin")}

    def overflowed():
        return any("has been full" in each.detail for each in disk.of_spool(ours, 0))

    kept_after(1, 400)
    assert (kept_after(2, 400), kept_after(2, 400)) == ({1: 400, 2: 400},) * 2
    assert (overflowed(), caplog.text) == (False, "")
    assert kept_after(3, 400) == {2: 400, 3: 400}
    assert (overflowed(), "is full" in caplog.text) == (True, True)
    assert kept_after(4, 5000) == {4: 1000}
    for name in range(5, 1100):
        (folder / f"{name}.bin").touch()
    assert len(kept_after(1100, 0)) == 1000
