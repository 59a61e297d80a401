import json

from hypothesis import given
from hypothesis import strategies as st

from runreel.schemas import codec
from runreel.schemas.events import Http
from runreel.sinks import rows
from runreel.sinks.writer import _to_arrow
from runreel.stream import derive
from runreel.stream.trajectories.readings import read_steps
from tests.kit.model_server import chunk, completion, events
from tests.kit.runs import started, step

CHAT = Http(method="POST", url="https://any.host/openai/chat/completions", status=200)


def model_step(seq, messages, response, http=CHAT):
    request = json.dumps({"model": "m", "messages": messages}).encode()
    return step(seq, kind="http", format="http", http=http, request=request, response=response)


def test_a_step_shows_only_what_it_added():
    call = {"id": "1", "function": {"name": "find", "arguments": '{"n": 2}'}}
    first = [{"role": "user", "content": [{"type": "text", "text": "Hi"}, {"type": "image_url"}]}]
    second = [
        *first,
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "content": '{"a":1}'},
        {"role": "user", "content": "Hurry."},
    ]
    steps = [
        model_step(1, first, completion(None, [call]).body),
        step(2, result={"a": 1}),
        model_step(3, second, completion("Done.").body),
    ]
    assert [(r.input, r.output) for r in read_steps(derive.trajectory("r", steps))] == [
        ("user: Hi\n[image]", '→ find({"n": 2})'),
        ('{"n": 2}', '{"a": 1}'),
        ("user: Hurry.", "Done."),
    ]


def test_streamed_tool_calls_are_joined():
    parts = [(0, "f", '{"a"'), (1, "g", "{}"), (0, None, ": 1}")]
    deltas = [
        {"tool_calls": [{"index": i, "function": {"name": n, "arguments": a}}]} for i, n, a in parts
    ]
    stream = b"".join(events(map(chunk, deltas)).body)
    (reading,) = read_steps(derive.trajectory("r", [model_step(1, [], stream)]))
    assert reading.output == '→ f({"a": 1})\n→ g({})'


KEYS = st.sampled_from(
    [
        "model",
        "messages",
        "choices",
        "message",
        "delta",
        "content",
        "tool_calls",
        "function",
        "name",
        "arguments",
        "usage",
        "role",
        "prompt_tokens",
        "finish_reason",
        "index",
        "error",
        "type",
        "text",
        "$",
        "v",
    ]
)
shapes = st.recursive(
    st.none() | st.integers() | st.text(max_size=2) | st.just("\ud800"),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner, max_size=4),
).map(lambda value: json.dumps(value).encode())


@given(
    shapes | st.binary(), shapes | st.binary(), st.sampled_from(["http", "chat", "value", "values"])
)
def test_no_content_can_stop_a_run_from_being_stored(request_body, response, form):
    odd = step(1, format=form, http=CHAT, request=request_body, response=response)
    run_row, step_rows = rows.to_rows(derive.trajectory("r", [started(input=response), odd]))
    assert _to_arrow("runs", [run_row]).num_rows == 1
    assert codec.decode_event(_to_arrow("steps", step_rows)["event"][0].as_py()) == odd
