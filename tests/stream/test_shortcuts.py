"""Each shortcut on the way from Kafka to the tables gives what the long way does."""

import json
import random

import pytest

from runreel.schemas.deltas import DeltaWriter
from runreel.schemas.trajectory import Requests
from runreel.stream import derive
from tests.kit.runs import reply


def conversation(chance, turns):
    """Two threads of talk that mostly grow, and now and then are trimmed or edited inside."""
    threads = [[{"role": "system", "content": [name * 300]}] for name in "ab"]
    for seq in range(1, turns + 1):
        messages, change = threads[chance.random() < 0.2], chance.random()
        if change < 0.1:
            del messages[1:3]
        elif change < 0.2:
            messages[-1]["content"].append(f"part {seq}")
        else:
            messages.append({"role": "user", "content": [f"turn {seq}]"]})
        yield reply(seq, f"answer {seq}", history=json.loads(json.dumps(messages)))


@pytest.mark.parametrize("seed", range(20))
def test_reading_only_the_deltas_gives_what_reading_whole_requests_does(seed):
    whole = list(conversation(random.Random(seed), 40))
    shortened = list(map(DeltaWriter().shorten, whole))
    assert sum(each.delta is not None for each in shortened) > 30
    readings = [
        [s.reading for s in derive.trajectory("r", run).steps] for run in (whole, shortened)
    ]
    assert readings[0] == readings[1]


def test_a_conversation_that_only_grows_is_rebuilt_twice_however_long_it_is(monkeypatch):
    said = [{"role": "user", "content": f"{turn:300}"} for turn in range(60)]
    writer, rebuilt, of = DeltaWriter(), [], Requests.of
    steps = [writer.shorten(reply(seq, history=said[:seq])) for seq in range(1, 61)]
    monkeypatch.setattr(Requests, "of", lambda self, s: rebuilt.append(s.seq) or of(self, s))
    last = derive.trajectory("r", steps).steps[-1].reading
    assert (last.input, rebuilt) == (f"user: {59:300}", [1, 2])
