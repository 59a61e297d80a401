from hypothesis import given, settings
from hypothesis import strategies as st

from runreel.schemas import chunks, codec
from runreel.schemas.events import Delta, Error, Http, Label, RunEnded, RunStarted, Step, Usage
from runreel.schemas.messages import Assembled, Batch, Flag

TEXT, BYTES = st.text(max_size=8), st.none() | st.binary(max_size=600)
LONG = st.integers(-(2**63), 2**63 - 1)
TIME = st.none() | st.integers(0, 253_402_300_799_999_999)
TABLE, LONGS = st.dictionaries(TEXT, TEXT, max_size=2), st.lists(LONG, max_size=3)
REAL = st.none() | st.floats(allow_nan=False)
ERROR = st.none() | st.builds(Error, type=TEXT, message=TEXT, value=BYTES)
NAMED = {"source": TEXT, "seq": LONG}
EVENT = st.one_of(
    st.builds(RunStarted, **NAMED, at_us=TIME, service=TEXT, input=BYTES, tags=TABLE),
    st.builds(
        Step,
        **NAMED,
        name=TEXT,
        started_us=TIME,
        request=BYTES,
        response=BYTES,
        pieces=LONGS,
        delta=st.none() | st.builds(Delta, base=LONG, size=LONG, digest=LONG, copies=LONGS),
        http=st.none() | st.builds(Http, method=TEXT, url=TEXT, headers=st.lists(TEXT, max_size=3)),
        usage=st.none() | st.builds(Usage, input_tokens=st.none() | LONG, cost_usd=REAL),
        error=ERROR,
    ),
    st.builds(RunEnded, **NAMED, error=ERROR, step_counts=st.dictionaries(TEXT, LONG, max_size=2)),
    st.builds(Label, **NAMED, at_us=TIME, name=TEXT, value=TEXT),
)
RUN_ID = st.text(st.characters(categories=["L", "N", "P"]), min_size=1, max_size=9)
EVENTS = st.lists(EVENT, max_size=4)
FLAGS = st.lists(st.builds(Flag, step=st.none() | st.integers(0, 2**31 - 1)), max_size=2)


@settings(max_examples=40)
@given(
    st.builds(Batch, RUN_ID, EVENTS) | st.builds(Assembled, RUN_ID, EVENTS, FLAGS, REAL), st.data()
)
def test_any_message_comes_back_through_chunks_in_any_order(message, data):
    values = data.draw(st.permutations(chunks.split(message, 1024)))
    assert max(map(len, values)) <= 1024
    joiner = chunks.Joiner()
    *early, (whole, _) = [joiner.add(None, value, 0, 0) for value in values]
    assert not any(early)
    assert codec.decode(whole, type(message)) == message


@settings(max_examples=40)
@given(EVENT)
def test_any_event_comes_back_and_encodes_the_same_again(event):
    encoded = codec.encode_event(event)
    assert codec.decode_event(encoded) == event
    assert codec.encode_event(codec.decode_event(encoded)) == encoded
