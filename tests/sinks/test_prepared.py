"""A run's rows are the same by every route, whether or not its columns came with it."""

import json
import os
import random
import subprocess
import sys
from contextlib import closing, suppress
from dataclasses import replace
from operator import itemgetter

import pyarrow as pa
import pytest

from runreel import settings
from runreel.kafka import clients
from runreel.producers.delivery import spool
from runreel.schemas import codec
from runreel.schemas.deltas import DeltaWriter
from runreel.schemas.events import Error, Label, Silence, Usage
from runreel.schemas.messages import Assembled, Batch
from runreel.sinks import embedded, merge, prepared, rows, tables
from runreel.sinks.iceberg.lake import Lake
from runreel.sinks.recovery.rebuilding import rebuild
from runreel.sinks.writer import Writer
from runreel.stream import derive, rows_header
from runreel.stream.partition import Partition
from runreel.stream.trajectories import columns, readings
from runreel.warehouse.reader import Warehouse
from tests.kit import spans
from tests.kit.commands import eventually
from tests.kit.fuzzing import damaged
from tests.kit.runs import background, ended, reply, started, step, whole


def chat():
    said = [{"role": "user", "content": f"{turn:300}é"} for turn in range(4)]
    times = {"started_us": 1_760_000_000_000_001, "ended_us": 1_760_000_000_123_456}
    calls = {"calls": {"find": '{"n": 1}', "other": "{"}, "tools": {"find": {"type": "object"}}}
    steps = [reply(seq, history=said[:seq], **times, **calls) for seq in (1, 2, 3)]
    return [started(tags={"b": "1", "a": "2"}), *map(DeltaWriter().shorten, steps), ended(3)]


ERROR = Error(type="KeyError", message="'days'")
CROSSING = {"uncaptured": json.dumps([{"kind": "read", "target": "/etc/hosts"}])}
RUNS = {
    "chat": chat(),
    "no steps": [started(at_us=None), ended(0, output=b'"done"', attributes=CROSSING)],
    "raised": [started(), step(1, error=ERROR), background(2), ended(2, error=ERROR)],
    "odd text": [started(), step(1, result="\0\ud800\U0001f600" * 20), ended(1)],
    "long text": [started(), step(1, result="x" * (readings.MAX_TEXT + 1)), ended(1)],
    "own usage": [started(), step(1, kind="model", usage=Usage(cost_usd=0.1 + 0.2)), ended(1)],
    "labelled": [Label(source="x", name="success", value="false"), *whole("").events],
    "child": [started(parent_run_id="chat", attributes={"forked_from": "raised"}), ended(0)],
    spans.TRACE: [
        *spans.events_of(
            spans.request(
                spans.span(1), spans.span(2, 1, spans.chat(5)), spans.span(3, 1, spans.tool())
            )
        ),
        Silence(at_us=1_760_000_009_000_000),
    ],
}


def in_order(steps):
    return sorted(steps, key=lambda row: row["number"])


def expected(chosen):
    """Straight from the events, with no message, header or table between."""
    runs = (derive.judged(run_id, events, chosen) for run_id, events in RUNS.items())
    return {run.run_id: rows.to_rows(run, chosen.prices) for run in runs}


def stored(chosen):
    def derived(row):
        return {column: row[column] for column in row.keys() - {"stored_at", "shard"}}

    warehouse = Warehouse(chosen)
    runs, steps = (warehouse.stored(name, list(RUNS)) for name in ("runs", "steps"))
    return {
        run_id: (derived(row), [derived(each) for each in in_order(steps.get(run_id, ()))])
        for run_id, (row,) in runs.items()
    }


def sent(chosen, batches):
    """Each value and its headers, as the stream job puts them on the runs topic."""
    partition = Partition(0, chosen)
    values = [codec.encode(batch) for batch in batches]
    out = [each for at, value in enumerate(values) for each in partition.add(b"", value, at, 1.0)]
    out += partition.finish(1.0)
    return [(o.values[0], o.headers) for o in out if isinstance(o.message, Assembled)]


def batches():
    return [Batch(run_id, events) for run_id, events in RUNS.items()]


def commit(chosen, messages):
    arrived = [prepared.read(value, headers, chosen.prices) for value, headers in messages]
    return Writer(Lake(chosen), chosen).commit(arrived)


def with_headers(chosen, monkeypatch):
    messages = sent(chosen, batches())
    with monkeypatch.context() as patch:  # and so the sink neither decodes nor derives
        patch.delattr(codec, "decode")
        patch.delattr(derive, "trajectory")
        assert commit(chosen, messages) == len(RUNS)
    assert commit(chosen, messages) == 0


def without_headers(chosen, _):
    commit(chosen, [(value, None) for value, _ in sent(chosen, batches())])


def twice_in_a_batch(chosen, _):
    commit(chosen, sent(chosen, batches()) * 2)


def with_the_labels_first(chosen, _):
    label, *others = RUNS["labelled"]
    commit(chosen, sent(chosen, [Batch("labelled", [label])]))
    changed = RUNS | {"labelled": others}
    commit(chosen, sent(chosen, [Batch(*each) for each in changed.items()]))


def merged_late(chosen, _):
    late = {run_id: random.Random(1).choice(events) for run_id, events in RUNS.items()}
    early = [Batch(i, [e for e in events if e is not late[i]]) for i, events in RUNS.items()]
    commit(chosen, sent(chosen, early))
    commit(chosen, sent(chosen, [Batch(run_id, [event]) for run_id, event in late.items()]))


def from_a_job_with_other_prices(chosen, _):
    commit(chosen, sent(replace(chosen, prices={"gpt-4o-mini.input": "900"}), batches()))


def retag(run):
    run.tags["a"] = "changed"
    run.labels.clear()
    run.steps.clear()


def past_a_rule_that_changes_its_run(chosen, _):
    commit(chosen, sent(replace(chosen, rules=(f"{__name__}:retag",)), batches()))


def from_the_spool(chosen, _):
    with closing(spool.SpoolWriter(chosen)) as writer:
        writer.append([(batch.run_id.encode(), codec.encode(batch)) for batch in batches()])
    embedded.ingest(chosen, Writer(Lake(chosen), chosen))


@pytest.mark.parametrize(
    "route",
    [
        *(with_headers, without_headers, twice_in_a_batch, with_the_labels_first, merged_late),
        *(from_a_job_with_other_prices, past_a_rule_that_changes_its_run, from_the_spool),
    ],
)
def test_every_route_ends_in_the_same_rows(route, monkeypatch):
    chosen = settings.load()
    route(chosen, monkeypatch)
    assert stored(chosen) == expected(chosen)
    assert expected(chosen)["chat"][0]["cost_usd"] > 0


@pytest.mark.servers
@pytest.mark.long
def test_kafka_and_a_rebuild_end_in_those_rows_too(pipeline):
    chosen = pipeline.settings
    _, sink = pipeline.start("stream", "sink", RUNREEL_TRACE_SECONDS="1")
    pipeline.send_raw("events", [(b.run_id.encode(), codec.encode(b)) for b in batches()])
    eventually(lambda: len(stored(chosen)), len(RUNS))
    assert stored(chosen) == expected(chosen)
    arrived = [prepared.read(m.value(), m.headers(), {}) for m in pipeline.read("runs")]
    assert {type(each) for each in arrived} == {prepared.Prepared}
    assert "derived again" not in sink.log.read_text()

    other = replace(chosen, namespace="rebuilt", trace_seconds=0.001)
    rebuild(Lake(other), other, set, lambda _: None)
    assert stored(other) == expected(chosen)

    # Headers whose hashes are right and whose columns are not stop nothing.
    producer = clients.new_producer(chosen)
    for run_id, change in (("no list", lambda _: 5), ("no text", spoiled)):
        ((value, ((name, header),)),) = sent(chosen, [whole(run_id)])
        text = json.dumps(change(json.loads(header[16:]))).encode()
        header = header[:8] + rows_header._digest(value, text) + text
        producer.produce(chosen.topic("runs"), value, b"", headers=[(name, header)])
        producer.flush()
        eventually(lambda wanted=run_id: list(Warehouse(chosen).known([wanted])), [run_id])
        assert Warehouse(chosen).stored("runs", [run_id])[run_id][0]["status"] == "ok"
    assert sink.log.read_text().count("a batch failed") == 2


def spoiled(derived):
    return [derived[0] | {"status": 5}, *derived[1:]]


def test_descendants_of_an_erased_run_are_dropped_though_their_columns_came():
    chosen = settings.load()
    Writer(Lake(chosen), chosen).append("erased", [{"run_id": "raised"}])
    grandchild = Batch("no steps", [started(parent_run_id="child"), ended(0)])
    others = [Batch(run_id, RUNS[run_id]) for run_id in ("raised", "child", "chat")]
    commit(chosen, sent(chosen, [grandchild, *others]))
    assert list(stored(chosen)) == ["chat"]


def test_a_header_is_believed_only_of_its_own_message_and_version(caplog):
    rows_header._report_once.cache_clear()
    (value, headers), (other, _) = sent(settings.load(), [whole("a"), whole("b")])
    ((name, header),) = headers
    assert isinstance(prepared.read(value, headers, {}), prepared.Prepared)
    assert prepared.read(other, headers, {}) == codec.decode(other, Assembled)
    for broken in (None, b"", b"x", header[:-1], header + b" ", bytes(8) + header[8:]):
        assert prepared.read(value, [(name, broken)], {}) == codec.decode(value, Assembled)
    assert caplog.text.count("does not match") == caplog.text.count("another version") == 1


def test_a_header_is_not_believed_of_a_job_with_another_schema(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(codec, "schemas", lambda: {"Trajectory": '"with one more field"'})
        patch.setattr(rows_header, "_stamp", rows_header._stamp.__wrapped__)
        ((value, headers),) = sent(settings.load(), [whole("r")])
    assert headers
    assert prepared.read(value, headers, {}) == codec.decode(value, Assembled)


@pytest.mark.parametrize("seed", ["1", "2"])
def test_every_process_has_the_same_stamp(seed):
    code = "from runreel.stream import rows_header; print(rows_header._stamp(()).hex())"
    environment = os.environ | {"PYTHONHASHSEED": seed}
    said = subprocess.check_output([sys.executable, "-c", code], env=environment, text=True)
    assert said.strip() == rows_header._stamp(()).hex()


def test_damaged_events_give_the_same_rows_with_and_without_the_header(full):
    def as_arrow(arrived):
        changes = prepared.changes([arrived], {name: {} for name in merge.COMMIT_ORDER}, chosen)
        steps, schema = changes["steps"], tables.SCHEMAS["steps"]
        listed = steps.columns.to_pylist() if steps.columns else steps.append
        runs = pa.Table.from_pylist(changes["runs"].append, tables.SCHEMAS["runs"])
        return runs.to_pylist(), pa.Table.from_pylist(listed, schema).to_pylist()

    chosen, chance, compared = settings.load(), random.Random(0), 0
    values = [codec.encode(each) for each in batches() if each.run_id != "long text"]
    for _ in range(20_000 if full else 600):
        with suppress(codec.Undecodable):
            batch = codec.decode(damaged(chance.choice(values), chance), Batch)
            for value, headers in filter(itemgetter(1), sent(chosen, [batch])):
                with_it, without = (prepared.read(value, each, {}) for each in (headers, None))
                assert as_arrow(with_it) == as_arrow(without)
                compared += 1
    assert compared > 20


def test_a_message_with_its_header_stays_within_the_limit():
    chosen = replace(settings.load(), max_message_bytes=20_000)
    runs = [Batch("r", [started(), step(1, result="é" * n), ended(1)]) for n in range(0, 9000, 40)]
    messages = sent(chosen, runs)
    sizes = [len(value) + len(headers[0][1]) for value, headers in messages if headers]
    assert 15_000 < max(sizes) <= 20_000 - 512
    assert len(sizes) < len(messages)


def test_a_run_whose_columns_cannot_be_derived_still_leaves_the_stream_job(monkeypatch):
    monkeypatch.setattr(columns, "signature", lambda run: 1 / 0)
    ((value, headers),) = sent(settings.load(), [whole("r")])
    assert (codec.decode(value, Assembled).events, headers) == (whole("r").events, ())
