"""Each parser raises only its own error, ends, and allocates by no size that its input declares."""

import collections
import dataclasses
import datetime as dt
import decimal
import gzip
import json
import random
import traceback
import uuid
from pathlib import Path

import pytest

from runreel import settings
from runreel.producers import importers
from runreel.producers.delivery import spool
from runreel.schemas import chunks, codec, deltas, framing, values
from runreel.schemas.events import Delta, Error, Http
from runreel.schemas.messages import Assembled, Batch
from runreel.schemas.run_files import bodies, run_file
from runreel.stream.trajectories import signatures, tracebacks
from tests.kit.fuzzing import INTEGERS, Unbounded, bounded, damaged, fuzz, mutated, reshaped
from tests.kit.runs import reply, whole
from tests.matrix import providers
from tests.schemas.test_codec import EVENTS, FLAG, MESSAGES


@pytest.fixture
def rounds(full):
    return 10_000 if full else 200


@dataclasses.dataclass
class Order:
    number: int


def test_the_fuzzer_finds_a_stray_error_and_a_declared_size():
    with pytest.raises(IndexError):
        fuzz(lambda data: data[3], [b"four"], 100, ValueError)
    with pytest.raises(Unbounded):
        fuzz(lambda data: bytes(int.from_bytes(data[:1]) << 20), [b"\x01"], 500)


@pytest.mark.parametrize("message", MESSAGES, ids=lambda message: type(message).__name__)
def test_a_damaged_message_is_refused_or_can_be_written_again(message, rounds):
    def parse(data):
        again = codec.encode(codec.decode(data, type(message)))
        assert codec.encode(codec.decode(again, type(message))) == again

    outcomes = fuzz(parse, [codec.encode(message)], rounds, codec.Undecodable, damaged)
    assert outcomes["read"] > 0 < outcomes["refused"]


def test_damaged_chunks_never_join_into_another_message(rounds):
    first, *others = chunks.split(whole("r", 30), 1000)

    def parse(data):
        joiner = chunks.Joiner()
        joined = [joiner.add(None, value, 0, 0) for value in [data, *others]]
        assert joined[-1] in (None, (codec.encode(whole("r", 30)), 0))
        joiner.give_up(1)
        assert joiner.held_bytes == 0

    assert fuzz(parse, [first], rounds, codec.Undecodable, damaged)["refused"]


def test_a_damaged_delta_never_rebuilds_other_bytes(rounds):
    base = random.Random(0).randbytes(3000)
    target = base[:1000] + b"new" + base[1500:2500] + b"end"
    literal, copies = deltas.difference(base, target)

    def mutate(copies, chance):
        copies = list(copies)
        at = chance.randrange(len(copies))
        copies[at : at + chance.choice([0, 1, 1, 1])] = [chance.choice(INTEGERS)]
        return copies

    def parse(copies):
        size = len(literal) + sum(copies[2::3])
        delta = Delta(base=1, size=size, digest=deltas.digest(target), copies=copies)
        assert deltas.rebuild(base, literal, delta) == target

    assert fuzz(parse, [copies], rounds, deltas.BrokenDelta, mutate)["refused"]


def test_a_delta_that_declares_a_huge_request_allocates_nothing():
    delta = Delta(base=1, size=200 << 20, digest=0, copies=[0, 0, 1 << 20] * 200)
    with pytest.raises(deltas.BrokenDelta), bounded():
        deltas.rebuild(bytes(1 << 20), b"", delta)


VALUES = [
    values.encode(value).data
    for value in (
        [Order(1), KeyError("a"), ExceptionGroup("both", [OSError(2, "gone")]), object()],
        [dt.datetime(2020, 1, 1, tzinfo=dt.UTC), dt.timedelta(1), decimal.Decimal("1.5"), 2**70],
        {(1, 2): {3}, "b": b"\xff", "u": uuid.UUID(int=1), "r": range(3), "f": float("nan")},
        [collections.deque([1], 2), collections.Counter("a"), collections.defaultdict(list)],
    )
]


def test_any_bytes_have_a_text_as_a_value(rounds):
    assert fuzz(lambda data: values.text(data).encode(), VALUES, rounds * 3)["read"]


@pytest.mark.parametrize("strict", [True, False])
def test_a_damaged_value_is_refused_as_one(strict, rounds):
    may_raise = (ValueError, values.UnknownClass)
    outcomes = fuzz(lambda data: values.decode(data, strict=strict), VALUES, rounds, may_raise)
    assert outcomes["read"] > 0 < outcomes["refused"]


@pytest.mark.parametrize("speak", [providers.chat, providers.converse])
def test_the_frames_of_any_stream_add_up_to_it(speak, rounds):
    response = speak([], True)
    http = Http(method="POST", url="", headers=["content-type", response.headers["content-type"]])

    def parse(data):
        assert b"".join(frame.raw for frame in framing.frames(data, http)) == data

    fuzz(parse, [b"".join(response.body)], rounds, mutate=damaged)


def test_any_body_comes_back_from_a_run_file(rounds):
    def parse(data):
        assert bodies.from_json(json.loads(json.dumps(bodies.to_json(data)))) == data

    fuzz(parse, [reply(1).response, b"".join(providers.chat([], True).body)], rounds)


def test_a_damaged_spool_file_gives_only_records_that_were_written(rounds):
    writer = spool.SpoolWriter(settings.load())
    written = [(b"key", b"value %d" % number * 5) for number in range(6)]
    writer.append(written)
    path = writer.path
    writer.close()
    kept = []

    def parse(data):
        path.write_bytes(data)
        if segment := spool.open_segment(path):
            try:
                records = [item for item in segment.read() if isinstance(item, spool.Record)]
            finally:
                segment.close()
            assert {(record.key, record.value) for record in records} <= set(written)
            kept.append(len(records))

    fuzz(parse, [path.read_bytes()], rounds, mutate=damaged)
    assert {5, 6} <= set(kept)


RUN_FILE = run_file.encode(run_file.RunFile(Assembled("r", [*EVENTS, reply(2)], [FLAG], 0.5)))


def with_checksum(data, chance):
    """Or the checksum would refuse everything that the reader lets by."""
    document = reshaped(json.loads(data), chance)
    if isinstance(document, dict):
        document = document | {"checksum": run_file.checksum(document)}
    return json.dumps(document).encode()


@pytest.mark.parametrize("mutate", [damaged, with_checksum])
def test_a_damaged_run_file_is_refused_as_one(mutate, rounds):
    assert fuzz(run_file.decode, [RUN_FILE], rounds, run_file.BadRunFile, mutate)["refused"]


def test_any_traceback_has_a_reading_and_any_message_a_mask(rounds):
    try:
        try:
            json.loads("{")
        except ValueError as error:
            raise ExceptionGroup("both", [error, KeyError("a 'b' [1] http://x/1")]) from error
    except ExceptionGroup as group:
        samples = [
            "".join(traceback.format_exception(e)).encode() for e in (group, group.__cause__)
        ]

    def parse(data):
        text = data.decode(errors="replace")
        raised = tracebacks.read(Error(type="E", message="", traceback=text))
        assert raised.culprit is None or raised.culprit.name
        signatures.masked(text)

    fuzz(parse, samples, rounds, mutate=damaged)


CALL = {"id": "c", "type": "function", "function": {"name": "find", "arguments": '{"n": 1}'}}
CHAT = [
    {"role": "user", "content": [{"type": "text", "text": "Hello"}]},
    {"role": "assistant", "content": None, "tool_calls": [CALL]},
    {"role": "tool", "tool_call_id": "c", "name": "find", "content": "found"},
]
DOCUMENTS = [
    json.dumps({"messages": CHAT, "model": "m", "success": True, "tags": {"a": 1}}).encode(),
    json.dumps([{"task_id": 1, "reward": 1.0, "traj": CHAT}] * 2, indent=1).encode(),
    "\n".join(map(json.dumps, CHAT)).encode(),
    json.dumps(CHAT).encode("utf-16"),
    gzip.compress(json.dumps(CHAT).encode(), mtime=0),
]


@pytest.mark.parametrize(("samples", "mutate"), [(DOCUMENTS, mutated), ([RUN_FILE], with_checksum)])
def test_any_document_imports_as_runs_that_can_be_sent_or_as_faults(samples, mutate, rounds):
    configured, seen = settings.load(), set()

    def parse(data):
        Path("runs.json").write_bytes(data)
        items = list(importers.read("runs.json", configured))
        assert items
        for item in items:
            seen.add(type(item))
            if isinstance(item, Batch):
                codec.decode(codec.encode(item), Batch)

    fuzz(parse, samples, rounds, mutate=mutate)
    assert seen == {Batch, importers.Fault}


@pytest.mark.parametrize("message", MESSAGES[:2], ids=["Batch", "Assembled"])
@pytest.mark.parametrize("size", [b"\xfe" * 8 + b"\x7f", b"\xff" * 8 + b"\x7f", b"\xff" * 12])
def test_a_false_size_or_count_anywhere_in_a_message_allocates_nothing(message, size):
    data, refused = codec.encode(message), 0
    with bounded():
        for at in range(10, len(data)):
            try:
                codec.decode(data[:at] + size + data[at + 1 :], type(message))
            except codec.Undecodable:
                refused += 1
    assert refused > len(data) // 2


def test_a_damaged_event_is_refused_as_one(rounds):
    samples = [codec.encode_event(event) for event in EVENTS]
    outcomes = fuzz(codec.decode_event, samples, rounds, codec.Undecodable, damaged)
    assert outcomes["read"] > 0 < outcomes["refused"]
