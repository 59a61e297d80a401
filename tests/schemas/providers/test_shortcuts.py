"""The quick ways to a cost, a usage and a message give what the thorough ways do."""

import datetime as dt
import itertools
import random

import genai_prices
import pytest
from genai_prices.data_snapshot import get_snapshot

from runreel.schemas.providers import messages, usage
from runreel.schemas.providers.formats import PROVIDERS
from runreel.schemas.providers.provider import Reply
from runreel.schemas.providers.tariffs import Tariff

NOW = dt.datetime(2026, 12, 1, tzinfo=dt.UTC)


def some_counts(given, chance):
    counts = {"input_tokens": given, "output_tokens": chance.randrange(50, 100_000)}
    parts = chance.choice(
        [
            {},
            {"cache_read_tokens": given},
            {"cache_read_tokens": given // 3, "output_reasoning_tokens": 7},
            {"cache_write_tokens": given // 2, "cache_write_1h_tokens": given // 4},
            {"cache_write_tokens": given // 2, "cache_write_5m_tokens": given // 2},
        ]
    )
    return {unit: count for unit, count in (counts | parts).items() if count}


def test_a_tariff_costs_exactly_what_the_price_list_does_on_each_side_of_a_tier(full):
    chance, compared, tiered = random.Random(0), 0, 0
    listed = [model.get_prices(NOW) for each in get_snapshot().providers for model in each.models]
    for price in listed:
        starts = {t.start for each in vars(price).values() for t in getattr(each, "tiers", ())}
        if not full and chance.random() > (0.2 if starts else 0.02):
            continue
        tariff, tiered = Tariff(price), tiered + bool(starts)
        for given in (1, 999, 5_000_000, *starts, *(start + 1 for start in starts)):
            counts = some_counts(given, chance)
            if (cost := tariff.cost_usd(counts)) is not None:
                assert cost == float(price.calc_price(genai_prices.Usage(**counts))["total_price"])
                compared += 1
    assert compared > 100
    assert tiered > 3


@pytest.mark.parametrize(
    "counts",
    [
        {"input_tokens": 5, "cache_read_tokens": 6},
        {"input_tokens": 5, "input_audio_tokens": 1},
        {"input_tokens": 5, "service_tier": "flex"},
    ],
)
def test_a_tariff_leaves_unusual_counts_to_the_price_list(counts):
    price = genai_prices.calc_price(genai_prices.Usage(), "gpt-4o").model_price
    assert Tariff(price).cost_usd({"input_tokens": 5}) > 0
    assert Tariff(price).cost_usd(counts) is None


def put(tree, path, count):
    """Adds a count at one of genai-prices' paths, whose `ArrayMatch` picks from a list."""
    key, *rest = path
    if not rest:
        tree[key] = count
    elif isinstance(rest[0], str):
        put(tree.setdefault(key, {}), rest, count)
    else:
        item = {rest[0].field: rest[0].match.equals}
        tree.setdefault(key, []).append(item)
        put(item, rest[1:], count)


@pytest.mark.parametrize("provider", [p for p in PROVIDERS if p.extractor], ids=lambda p: p.name)
def test_counts_are_read_as_the_price_list_reads_them(provider):
    seller, flavour = provider.extractor
    extractors = get_snapshot().find_provider(None, seller, None).extractors
    (extractor,) = [each for each in extractors if each.api_flavor == flavour]
    chance = random.Random(0)
    for _ in range(20):
        counts, reply = dict.fromkeys(provider.count_names, 10_000), {}
        for mapping in extractor.mappings:
            path = [mapping.path] if isinstance(mapping.path, str) else mapping.path
            if path[0] not in provider.count_names and chance.random() < 0.6:
                put(counts, path, chance.randrange(1, 99))
        put(reply, [extractor.root] if isinstance(extractor.root, str) else extractor.root, counts)
        theirs = genai_prices.extract_usage(reply, provider_id=seller, api_flavor=flavour).usage
        assert usage._extracted(provider, counts) == vars(theirs)


def test_a_message_of_only_text_is_read_as_any_other():
    others = [{}, {"name": "n"}, {"tool_calls": []}, {"tool_call_id": "c"}, {"refusal": "no"}]
    for role, content, more in itertools.product((*messages.ROLES, "x"), ("", "é", None), others):
        raw = {"role": role, "content": content, **more}
        assert messages.read_message(raw) == [*map(messages.as_text, messages.to_chat(raw, True))]
        said = messages.reply_message(Reply([raw]), as_sent=True)
        assert messages.read_reply(Reply([raw])) == (said and messages.as_text(said))
