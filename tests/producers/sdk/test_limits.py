import json
import random
import sys
from pathlib import Path

import brotli
import httpx2
import pytest
import zstandard
from hypothesis import given
from hypothesis import strategies as st

import runreel
from runreel import settings
from runreel.producers import importers
from runreel.producers.delivery import content_encoding
from runreel.producers.importers import extent
from runreel.schemas import values
from runreel.schemas.events import Http
from tests.kit.commands import eventually, spawn, sql
from tests.kit.model_server import completion
from tests.kit.runs import step

PAYLOAD = "max_payload_bytes (67,108,864)"
TEXT = st.text('[]{}"\\aé\n', max_size=6)
JSON = st.recursive(
    st.none() | st.integers() | st.floats() | TEXT,
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(TEXT, inner, max_size=3),
)


def test_input_past_each_limit_is_refused_by_name_under_a_1_gib_cap(full):
    done = spawn(sys.executable, Path(__file__).with_name("past_limits.py"), *["--full"] * full)
    assert done.status == 0, done.err
    outcomes = json.loads(done.out)
    print("wall and CPU seconds:", {name: seconds for name, (_, _, seconds) in outcomes.items()})
    payloads = ("text", "escapes", "bytes", "list", "doubling", "gzip", "zstd", "brotli")
    expected = {
        **dict.fromkeys(payloads, (PAYLOAD, 1)),
        "nesting": ("max_depth (200)", 1),
        "steps": (f"max_steps ({100_000 if full else 500:,})", 1),
        "spool": ("max_spool_bytes (1,073,741,824)", 0),
        **dict.fromkeys(("import text", "import lists", "import messages"), (PAYLOAD, 0)),
        **dict.fromkeys(("import nesting", "import brackets"), ("max_depth (200)", 0)),
        **dict.fromkeys(("import steps", "import lines"), ("max_steps (100,000)", 0)),
        "import run file": ("max_buffer_bytes (268,435,456)", 0),
    }
    assert outcomes.keys() == expected.keys()
    for name, (limit, count) in expected.items():
        said, counted, _ = outcomes[name]
        assert (limit in said, counted) == (True, count), (name, said)


@given(JSON | st.binary() | st.just([10**6] * 5000) | st.just([[["x" * 5000]] * 2] * 2))
def test_a_value_of_exactly_the_limit_is_kept_and_one_byte_more_is_not(value):
    data = values.encode(value).data
    assert values.encode(value, max_bytes=len(data)) == (data, None)
    assert "max_payload_bytes" in values.encode(value, max_bytes=len(data) - 1).inexact


@given(st.lists(JSON, max_size=4), st.integers(1, 9))
def test_the_end_of_a_record_is_found_without_parsing_it(value, block):
    text = json.dumps(value, ensure_ascii=False)
    with pytest.MonkeyPatch.context() as patched:
        patched.setattr(extent, "_BLOCK", block)
        assert extent.ends_within(text + "\n[[", 0, len(text) + 3)
        assert not extent.ends_within(text, 0, len(text) - 1)


@pytest.mark.parametrize("limit", [1000, 3 << 20])
def test_an_imported_record_just_past_the_limit_is_refused_and_its_neighbours_go_in(limit):
    def record(size):
        return json.dumps({"messages": [{"role": "user", "content": "x" * (size - 47)}]})

    Path("in.jsonl").write_text("\n".join(map(record, (limit, limit + 1, 100))))
    first, fault, last = importers.read("in.jsonl", settings.load(max_payload_bytes=limit))
    assert str(fault) == f"in.jsonl, line 2: larger than max_payload_bytes ({limit:,})"
    assert first.run_id != last.run_id


@pytest.mark.parametrize(("encoding", "library"), [("br", brotli), ("zstd", zstandard)])
def test_a_compressed_body_within_the_limit_is_stored_plain(encoding, library):
    plain = random.Random(1).randbytes(100_000).hex().encode()
    http = Http(method="GET", url="/", headers=["Content-Encoding", encoding])
    sent = step(1, http=http, response=library.compress(plain), pieces=[50_000])
    assert content_encoding.decoded(sent, len(plain)).response == plain
    with pytest.raises(content_encoding.TooLarge):
        content_encoding.decoded(sent, len(plain) - 1)


@pytest.mark.servers
@pytest.mark.long
def test_a_long_run_and_a_large_result_pass_a_default_broker_and_replay(pipeline, server, full):
    turns, size = (5000, 50 << 20) if full else (150, 3 << 20)
    pipeline.start("stream", "sink")
    runreel.init()
    server.answer = lambda *_: completion("Go on.")
    large = random.Random(1).randbytes(size // 2).hex()
    executed = []

    @runreel.tool
    def fetch(turn):
        executed.append(turn)
        return large if turn is None else f"page {turn}"

    @runreel.agent
    def converse():
        messages = []
        with httpx2.Client() as client:
            for turn in range(turns):
                messages.append({"role": "user", "content": fetch(turn)})
                asked = {"model": "m", "messages": messages}
                answer = client.post(f"{server.url}/v1/chat/completions", json=asked).json()
                messages.append(answer["choices"][0]["message"])
                server.requests.clear()
        return len(messages)

    @runreel.agent
    def download():
        return fetch(None) == large

    assert (converse(), download()) == (2 * turns, True)
    assert (runreel.flush(300), runreel.faults()) == (True, runreel.Faults())
    query = "select step_count, status from runs order by 1"
    eventually(lambda: sql(query), [(1, "ok"), (2 * turns, "ok")], 300)
    executed.clear()
    ids = dict(sql("select step_count, run_id from runs"))
    for count, agent, output in ((2 * turns, converse, 2 * turns), (1, download, True)):
        result = runreel.replay(ids[count], agent)
        print(f"{count} steps replayed in {result.duration_ms:.0f} ms")
        assert (result.verdict, result.output, result.unused) == ("reproduced", output, ())
    assert (executed, server.requests) == ([], [])
