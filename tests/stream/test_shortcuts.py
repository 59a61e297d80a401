"""Each shortcut on the way from Kafka to the tables gives what the long way does."""

import datetime as dt
import json
import random

import genai_prices
import pytest
from genai_prices.data_snapshot import get_snapshot

from runreel.schemas.deltas import DeltaWriter
from runreel.schemas.events import Http, Usage
from runreel.schemas.providers import prices
from runreel.schemas.trajectory import Requests
from runreel.stream import derive
from tests.kit.runs import reply, step


def test_cached_rates_price_every_model_as_the_library_does():
    when, chance, compared = dt.datetime(2026, 6, 1, 12, tzinfo=dt.UTC), random.Random(1), 0
    providers = [p for p in get_snapshot().providers if p.id in ("openai", "anthropic", "google")]
    for provider, model in ((p, m) for p in providers for m in p.models):
        price = model.get_prices(when)
        tariff = prices._Tariff(price)
        for given in {max(floor + more, 1) for floor in tariff._floors for more in (0, 1, 777)}:
            counts = (given, chance.randrange(999), given // 2, given // 4)
            if rates := tariff.rates(given):
                ours = sum(rate * n for rate, n in zip(rates, (1, *counts), strict=True))
                assert ours == pytest.approx(float(tariff._cost(*counts))), (provider.id, model.id)
                compared += 1
    assert compared > 300

    usage, http = {"input_tokens": 300_000, "output_tokens": 9}, Http(method="POST", url="/")
    call = step(1, http=http, started_us=int(when.timestamp() * 1e6))
    theirs = genai_prices.calc_price(
        genai_prices.Usage(**usage), "gemini-2.5-pro", genai_request_timestamp=when
    )
    assert prices.cost_usd(Usage(**usage), "gemini-2.5-pro", call, {}) == pytest.approx(
        float(theirs.total_price)
    )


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
