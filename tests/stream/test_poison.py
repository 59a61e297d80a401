"""No message may stop the stream job or the sink, which would meet it again after a restart."""

import json
from dataclasses import fields, is_dataclass, replace

import pyarrow as pa
import pytest

from runreel.errors import RunreelError
from runreel.schemas import chunks, codec
from runreel.schemas.events import Delta, Error, Heartbeat, Http, Label, Usage
from runreel.schemas.messages import Assembled, Batch, Chunk, DeadLetter
from runreel.settings import MIB, Settings
from runreel.sinks import merge, tables
from runreel.stream import derive, rules
from runreel.stream.detector import features, words
from runreel.stream.partition import Partition
from runreel.stream.trajectories import readings
from tests.faults.simulated import Tables
from tests.kit.fuzzing import FLOATS, INTEGERS, TEXTS, bounded, fuzz, mutated
from tests.kit.runs import ended, started, step, whole
from tests.matrix import providers
from tests.stream.test_partition import Log

SETTINGS = Settings(budget_steps=9, budget_tokens=99, budget_usd=0.01, budget_seconds=9)
SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
FUNCTION = {"name": "weather", "parameters": SCHEMA}
HELLO = {"role": "user", "content": "Hello"}
REQUESTS = {
    "/v1/chat/completions": {"messages": [HELLO], "tools": [{"function": FUNCTION}]},
    "/v1/responses": {"input": [HELLO], "tools": [FUNCTION]},
    "/v1/messages": {
        "max_tokens": 9,
        "messages": [HELLO],
        "tools": [{"name": "weather", "input_schema": SCHEMA}],
    },
    "/models/gemini-2.5-flash:generateContent": {
        "contents": [{"parts": [{"text": "Hello"}]}],
        "tools": [{"functionDeclarations": [FUNCTION]}],
    },
    "/model/amazon.nova-micro-v1:0/converse": {
        "messages": [{"role": "user", "content": [{"text": "Hello"}]}],
        "toolConfig": {
            "tools": [{"toolSpec": {"name": "weather", "inputSchema": {"json": SCHEMA}}}]
        },
    },
}
ERROR = Error(type="KeyError", message="'a'", traceback='  File "a.py", line 1, in f\n    x\n')
USAGE = Usage(input_tokens=9, output_tokens=3, cache_read_tokens=1, cost_usd=0.5)
TIMES = {"started_us": 1_700_000_000_000_000, "ended_us": 1_700_000_001_000_000}


def model_call(path, cities, stream):
    speak = next(each for key, each in providers.FORMATS.items() if key in path.lower())
    answer = speak(cities, stream)
    headers = ["content-type", answer.headers["content-type"]]
    return step(
        1,
        kind="http",
        format="http",
        http=Http(method="POST", url=f"http://gateway{path}", status=200, headers=headers),
        request=json.dumps(REQUESTS[path] | {"model": "gpt-4o-mini"}).encode(),
        response=answer.body if isinstance(answer.body, bytes) else b"".join(answer.body),
        **TIMES,
    )


CALLS = [model_call(p, c, s) for p in REQUESTS for c in ([], ["Oslo"]) for s in (False, True)]
OTHERS = [
    step(1, result={"error": {"code": 1}, "isError": False}, error=ERROR, **TIMES),
    step(1, format="values", response=b'"a"{"b":1}', pieces=[3], piece_us=[1]),
    step(1, delta=Delta(base=1, size=9, digest=1, copies=[0, 0, 2])),
    step(1, kind="model", usage=USAGE, attributes={"gen_ai.request.model": "gpt-4o"}, **TIMES),
    replace(CALLS[0], usage=replace(USAGE, cost_usd=None)),
    step(1, kind="model", format="chat", request=CALLS[0].request, response=b'{"role": "a"}'),
]


def odd(value, chance):
    """The record with one field at an extreme that its schema allows."""
    if is_dataclass(value):
        held = [f.name for f in fields(value) if getattr(value, f.name) is not None]
        name = chance.choice([n for n in held if n not in ("kind", "ending")])
        if isinstance(value, Http) and name == "status":
            return replace(value, status=chance.choice([-(2**31), 0, 429, 2**31 - 1]))
        return replace(value, **{name: odd(getattr(value, name), chance)})
    if isinstance(value, dict | list):
        keys = list(value) if isinstance(value, dict) else range(len(value))
        copy = value.copy()
        for key in chance.sample(keys, min(len(keys), 1)):
            copy[key] = odd(value[key], chance)
        return copy
    if isinstance(value, bytes):
        return mutated(value, chance)
    return chance.choice({int: INTEGERS, float: FLOATS, str: TEXTS, bool: [True]}[type(value)])


def run_around(middle):
    label = Label(source="b", at_us=1, name="success", value="false")
    opening = started(input=b'{"a": [1]}', tags={"a": "b"}, version="1")
    closing = ended(2, output=b'{"a": 1}', error=ERROR, at_us=TIMES["ended_us"])
    return [opening, middle, replace(middle, seq=2), label, closing]


def odd_bodies(events, chance):
    name = chance.choice(["request", "response", "response"])
    return run_around(replace(events[1], **{name: mutated(getattr(events[1], name), chance)}))


def odd_fields(events, chance):
    middle = events[1]
    for _ in range(chance.randint(0, 3)):
        middle = odd(middle, chance)
    return odd(run_around(middle), chance)


def through_the_pipeline(events):
    """Its end comes later, so that the run is also watched while it is open."""
    partition, out = Partition(0, SETTINGS), []
    for offset, some in enumerate([events[:-1], [Heartbeat()], events[-1:]]):
        out += partition.add(b"r", codec.encode(Batch("r", some)), offset, 1000.0 + 2 * offset)
    out += partition.finish(9000.0)
    sent = [each for each in out if isinstance(each.message, Assembled)]
    arrived = [codec.decode(each.values[0], Assembled) for each in sent]
    changes = merge.merge(arrived, {name: {} for name in merge.COMMIT_ORDER}, SETTINGS)
    for name, change in changes.items():
        pa.Table.from_pylist(change.append, tables.SCHEMAS[name]).validate(full=True)
    if len(sent) == sum(each.topic != "runreel.flags" for each in out):  # no dead letter
        (row,) = changes["runs"].append
        assert derive.UNJUDGED not in row["flags"], row["flag_details"]
        assert len(changes["steps"].append) == row["step_count"]
        assert row["cost_usd"] is None or 0 <= row["cost_usd"] < float("inf")
    for each in arrived:
        run = derive.trajectory("r", each.events)
        features.features(run)
        words.spelled(run, list(words.words(run))[:3])


@pytest.mark.parametrize(
    ("steps", "mutate"),
    [(CALLS, odd_bodies), (OTHERS, odd_bodies), (OTHERS + CALLS[:2], odd_fields)],
)
def test_whatever_decodes_is_judged_and_stored(steps, mutate, full, caplog):
    fuzz(through_the_pipeline, list(map(run_around, steps)), 10_000 if full else 150, (), mutate)
    assert caplog.messages == []


def raising(monkeypatch, module, name, times):
    real, left = getattr(module, name), iter(range(times))

    def faulty(*arguments):
        if next(left, None) is not None:
            raise ZeroDivisionError("a bug")
        return real(*arguments)

    monkeypatch.setattr(module, name, faulty)


def test_five_events_of_which_the_third_raises_once_are_all_stored(monkeypatch):
    log, stored = Log(), Tables()
    for number in range(5):
        if number == 2:
            raising(monkeypatch, derive, "flagged", 1)
        log.add(f"r{number}", *whole("", error=ERROR).events)
    arrived = log.on("runs", Assembled)
    assert [flag.rule for flag in arrived[2].flags] == ["exception", "unjudged"]
    assert "ZeroDivisionError: a bug" in arrived[2].flags[1].evidence
    assert log.partition.safe_offset() == 5
    stored.commit(arrived)
    assert [row["flags"] for (row,) in stored.held["runs"].values()] == [["exception"]] * 5
    assert [len(rows) for rows in stored.held["steps"].values()] == [3] * 5


def test_a_run_that_always_raises_is_stored_unjudged_with_every_event(monkeypatch):
    raising(monkeypatch, readings, "_read", 10**9)
    log, stored = Log(), Tables()
    log.add("r", started(), step(1))
    log.wait(3)
    log.add("r", ended(1))
    stored.commit(log.on("runs", Assembled))
    (row,), (step_row,) = stored.rows("r")
    assert (row["status"], row["failed"], row["flags"]) == ("ok", False, ["unjudged"])
    assert codec.decode_event(step_row["event"]) == step(1)
    monkeypatch.undo()
    stored.held["runs"]["r"][0]["stored_at"] = None  # the writer's column
    assert merge.rederive(stored.held, Settings())["runs"].append[0]["flags"] == []


def test_a_live_rule_that_raises_only_ends_the_watch(monkeypatch, caplog):
    raising(monkeypatch, rules, "graded", 1)
    log = Log()
    log.add("r", started(), step(1), step(2), step(3))  # one answer thrice is worth a look
    log.wait(3)
    log.add("r", ended(3))
    assert (log.runs, "cannot be watched" in caplog.text) == ([("r", 5, [])], True)


def test_a_fault_of_the_set_up_still_stops_the_job():
    with pytest.raises(RunreelError, match="no_such_module"):
        Log(rules=("no_such_module:rule",)).add("r", *whole("r").events)


def test_steps_past_max_steps_are_dead_letters_and_the_rest_is_stored():
    log = Log(max_steps=3)
    log.add("r", started(), step(1), step(2))
    log.add("r", step(2), step(3), step(4))
    log.add("r", step(3), step(5), ended(5))
    log.wait(6)
    letters = log.on("dead", DeadLetter)
    assert [codec.decode(each.value, Batch).events for each in letters] == [[step(4)], [step(5)]]
    assert "max_steps (3)" in letters[0].cause
    (run,) = log.on("runs", Assembled)
    assert derive.trajectory("r", run.events).gap == "only 3 of its 5 steps have arrived"


def test_a_message_past_the_limit_is_refused_at_its_first_chunk():
    log = Log()
    log.raw(first := codec.encode(Chunk(b"digest", 0, 2**31 - 1, b"x" * 1000)))
    (letter,) = log.on("dead", DeadLetter)
    assert ("max_payload_bytes" in letter.cause, letter.value) == (True, first)
    assert log.partition.safe_offset() == 1


def test_chunks_that_never_finish_take_bounded_memory_and_are_all_kept():
    partition, dead = Partition(0, Settings(max_payload_bytes=MIB, max_buffer_bytes=MIB)), []
    with bounded(memory=12 * MIB):
        for offset in range(200):
            value = codec.encode(Chunk(b"%d" % offset, 0, 2, bytes(200_000)))
            dead += [each.message.offset for each in partition.add(b"r", value, offset, 1000.0)]
    assert len(dead) > 150
    assert dead + [each.message.offset for each in partition.finish(2000.0)] == list(range(200))


def test_a_delta_may_not_describe_a_request_past_the_limit():
    log = Log()
    log.add("r", step(2, delta=Delta(base=1, size=512 * MIB, digest=0, copies=[])))
    assert "max_payload_bytes" in log.on("dead", DeadLetter)[0].cause


def test_a_message_of_millions_of_tiny_fields_is_refused(monkeypatch):
    monkeypatch.setattr(codec._FieldLimitedStream, "left", 1000)
    with pytest.raises(codec.Undecodable, match="fewer events"):
        codec.decode(codec.encode(Batch("r", [step(1, pieces=[1] * 2_000_000)])), Batch)
    assert codec.decode(codec.encode(Batch("r", [step(1, response=bytes(3 * MIB))])), Batch)


def test_a_status_that_could_not_be_written_again_is_refused():
    sent = codec.encode(Batch("r", [step(1, http=Http(method="GET", url="/", status=2**31 - 1))]))
    wider = sent.replace(b"\xfe\xff\xff\xff\x0f", b"\xfe\xff\xff\xff\x7f")
    with pytest.raises(codec.Undecodable, match="no Avro int"):
        codec.decode(wider, Batch)


def test_chunks_that_do_not_add_up_are_all_kept():
    log, sent = Log(), [codec.encode(Chunk(b"digest", n, 2, b"x")) for n in range(2)]
    for value in sent:
        log.raw(value)
    assert [letter.value for letter in log.on("dead", DeadLetter)] == sent


def test_a_repeated_chunk_and_a_restart_make_no_dead_letter():
    log, values = Log(), chunks.split(whole("big", 30), 1000)
    log.raw(values[0])
    log.add("open", started())
    for value in [*values[1:], values[0]]:
        log.raw(value)
    assert log.partition.safe_offset() == 0  # not 1, which is inside the chunked message
    log.wait(125)
    assert (log.on("dead", DeadLetter), log.partition.safe_offset()) == ([], log.offset)


def test_a_time_from_another_age_is_no_poison():
    partition = Partition(0, Settings())
    partition.add(b"r", codec.encode(Batch("r", [started()])), 0, 2.0**53)
    assert codec.decode(partition.finish(2.0**54)[0].values[0], Assembled).flags
