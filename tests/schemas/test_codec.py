import contextlib
import copy
import io
import pickle
import random
from dataclasses import replace
from pathlib import Path

import fastavro
import pytest
from hypothesis import given
from hypothesis import strategies as st

from runreel.schemas import chunks, codec
from runreel.schemas.events import Delta, Error, Heartbeat, Http, Label, Silence, Usage
from runreel.schemas.messages import Alert, Assembled, Batch, Chunk, DeadLetter, Flag
from tests.kit.runs import ended, started, step

ERROR = Error(type="KeyError", message="'é'", traceback="…", value=b"{}")
EVENTS = [
    started(version="1", agent="f", input=b"{}", tags={"a": "b"}, conversation_id="c"),
    step(
        1,
        kind="http",
        delta=Delta(base=3, size=9, digest=-5, copies=[0, 0, 4]),
        http=Http(method="POST", url="http://x/", status=200, headers=["a", "b"]),
        usage=Usage(input_tokens=3, cost_usd=0.5),
        pieces=[1, 2],
        error=ERROR,
        ending="cut_short",
    ),
    ended(1, error=ERROR),
    Label(source="b", name="success", value="false"),
    Heartbeat(at_us=5),
    Silence(at_us=6),
]
MOST = 2**31 - 1
FLAG = Flag("loop", "failure", "again", 2)
MESSAGES = [
    Batch("r", EVENTS),
    Assembled("r", EVENTS, [FLAG]),
    Chunk(b"d", 0, 2, b"x"),
    Alert("r", "shop", None, FLAG),
    DeadLetter("t", 1, 2, "why", None, b"\xff"),
]


@pytest.mark.parametrize("message", MESSAGES, ids=lambda message: type(message).__name__)
def test_every_message_round_trips(message):
    assert codec.decode(codec.encode(message), type(message)) == message


def test_released_schemas_never_change():
    """To change a schema, copy it to the next folder in avro/: stored events name these."""
    written = [codec.encode(message) for message in MESSAGES] + [codec.encode_event(EVENTS[0])]
    assert [data[:10].hex() for data in written] == [
        "c30166cd1bb2c541c143",
        "c301184152f30b7e0467",
        "c3016ec4a54984da234c",
        "c3014a9f1935ef234014",
        "c301ee3e5fcc67011aa3",
        "c30182d02ef9b7ccda50",
    ]


def test_a_trajectory_of_format_1_is_still_read():
    scoreless = codec.encode(MESSAGES[1])[10:-1]
    assert codec.decode(bytes.fromhex("c301eeea69b54d4687cb") + scoreless, Assembled) == MESSAGES[1]


def test_a_message_is_plain_avro():
    schema = fastavro.schema.load_schema(
        str(Path(codec.__file__).parent / "avro/v1/runreel.Batch.avsc")
    )
    record = fastavro.schemaless_reader(io.BytesIO(codec.encode(MESSAGES[0])[10:]), schema)
    assert record["events"][0]["body"]["service"] == "shop"


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "not Avro"),
        (b'{"json": 1}', "not Avro"),
        (b"\xc3\x01" + bytes(20), "fingerprint"),
        (codec.encode(MESSAGES[0])[:-3], "damaged"),
        (codec.encode(MESSAGES[0]) + b"x", "follow"),
        (codec.encode(Batch("", [])), "run id"),
        (codec.encode(Batch("r", [started(at_us=2**62)])), "microseconds"),
    ],
)
def test_bad_bytes_are_refused_with_their_cause(data, cause):
    with pytest.raises(codec.Undecodable, match=cause):
        codec.decode(data, Batch)


@given(st.lists(st.tuples(st.integers(10, 250), st.integers(0, 255)), min_size=1, max_size=4))
def test_damage_raises_nothing_but_undecodable(changes):
    data = bytearray(codec.encode(MESSAGES[0]))
    for position, byte in changes:
        data[position % len(data)] = byte
    with contextlib.suppress(codec.Undecodable):
        assert isinstance(codec.decode(bytes(data), Batch), Batch)


def test_chunks_join_when_shuffled_repeated_and_interleaved():
    batches = [
        Batch(name, [step(1, response=random.Random(name).randbytes(9000))]) for name in "ab"
    ]
    values = [value for batch in batches for value in chunks.split(batch, 2000)]
    assert len(values) > 10
    assert max(map(len, values)) <= 2000
    values += values[:2]
    random.Random(1).shuffle(values)
    joiner = chunks.Joiner()
    joined = [joiner.add(None, value, offset, 0) for offset, value in enumerate(values)]
    decoded = [codec.decode(whole[0], Batch) for whole in joined if whole]
    assert sorted(decoded, key=lambda batch: batch.run_id) == batches


def test_chunks_that_do_not_add_up_are_refused():
    joiner = chunks.Joiner()
    joiner.add(None, codec.encode(Chunk(b"digest", 0, 2, b"x")), 7, 0)
    assert joiner.held_offsets() == [7]
    with pytest.raises(codec.Undecodable, match="digest"):
        joiner.add(None, codec.encode(Chunk(b"digest", 1, 2, b"y")), 8, 0)


@pytest.mark.parametrize(
    "message",
    [Chunk(b"", MOST, 1, b""), Chunk(b"", 1, MOST, b""), DeadLetter("", MOST, 0, "", None, None)],
)
def test_an_int_that_could_not_be_written_again_is_refused(message):
    wider = codec.encode(message).replace(b"\xfe\xff\xff\xff\x0f", b"\xfe\xff\xff\xff\x7f")
    assert codec.decode(codec.encode(message), type(message)) == message
    with pytest.raises(codec.Undecodable, match="no Avro int"):
        codec.decode(wider, type(message))


def test_events_may_come_in_several_blocks_with_or_without_their_sizes():
    first, second, third = (codec.encode_event(event)[10:] for event in EVENTS[3:])
    head = codec.encode(Batch("r", []))[:-1]
    sized = b"\x03" + bytes([2 * len(second + third)])  # a count of -2, and then the size
    data = head + b"\x02" + first + sized + second + third + b"\0"
    assert codec.decode(data, Batch) == Batch("r", EVENTS[3:])


def test_an_event_that_was_read_is_copied_out_and_a_changed_one_is_written(monkeypatch):
    read = codec.decode(codec.encode(MESSAGES[0]), Batch).events
    copies = [replace(read[1]), copy.copy(read[1]), pickle.loads(pickle.dumps(read[1]))]
    for each in copies:
        vars(each)["name"] = "changed"
        assert codec.decode_event(codec.encode_event(each)).name == "changed"
    expected = list(map(codec.encode_event, EVENTS))
    message = Assembled("r", read, [FLAG])
    assert codec.cut_events(codec.encode(message), codec.event_bounds(message)) == expected
    monkeypatch.delattr(fastavro, "schemaless_writer")
    assert list(map(codec.encode_event, read)) == expected
