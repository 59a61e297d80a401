import json

import pytest

import runreel
from runreel.producers import credentials, process, scrubbing
from runreel.producers.redaction import Redactor
from runreel.producers.sieve import Sieve
from runreel.schemas.events import REDACTED, Http, Step
from runreel.settings import Settings

KNOWN = 'sk-"quoted"-0123456789'
BEFORE, AFTER = (b'{"messages":[' + b'"some words",' * 3000 + b'"', b'"' + b',"more"' * 100 + b"]}")
SECRETS = [
    KNOWN,
    "https://shop.example/a?page=2&api_key=hunter2",
    f"postgres://{'u' * 300}:{'p' * 300}@db",
    "refresh_token",
    "client_secret",
]


@pytest.mark.parametrize("secret", SECRETS)
def test_a_secret_is_caught_however_little_of_it_is_new(secret):
    secret, tried = secret.encode(), 0
    places = range(len(secret))
    earlier = [secret[:at] + b" " + secret[at + 1 :] for at in places]  # one byte changes
    earlier += [secret[:at] + b" gap " + secret[at:] for at in places]  # a cut joins its halves
    earlier += [part for at in places for part in (secret[:at], secret[at + 1 :])]
    for text in earlier:
        sieve = Sieve([KNOWN])
        if not sieve.catches(BEFORE + text + AFTER):
            tried += 1
            assert sieve.catches(BEFORE + secret + AFTER), text
    assert tried >= len(secret)


def test_a_secret_is_caught_again_in_each_prompt_that_repeats_it():
    sieve = Sieve([KNOWN])
    assert not sieve.catches(BEFORE + AFTER)
    assert all(sieve.catches(BEFORE + KNOWN.encode() + b"!" * n + AFTER) for n in range(3))


def test_only_what_a_prompt_adds_is_searched(monkeypatch):
    searched, sieve = [], Sieve([KNOWN])
    monkeypatch.setattr(credentials, "may_be_in", lambda data: searched.append(len(data)))
    for turns in range(3):
        assert not sieve.catches(BEFORE + b'again","' * turns + AFTER)
    assert searched[0] > len(BEFORE) > 100 > max(searched[1:])


@pytest.mark.parametrize("rules", [{}, {"redact": ("never",)}])
def test_text_that_passed_is_searched_again_once_a_secret_becomes_known(rules, monkeypatch):
    monkeypatch.setattr(credentials, "_seen", {})
    redactor, prompt = Redactor(Settings(**rules)), BEFORE + b"tok-0123456789" + AFTER
    assert scrubbing.body(prompt, redactor) == prompt
    credentials.remember("Bearer tok-0123456789")
    assert scrubbing.body(prompt, redactor) == BEFORE + REDACTED.encode() + AFTER


def test_text_that_passed_is_searched_again_once_a_path_has_taught_a_value():
    redactor, said = Redactor(Settings(redact_paths=("$..email",))), "write to ada@example.com"
    assert redactor.tree(said) == said
    redactor.tree(json.dumps({"email": "ada@example.com"}))
    assert redactor.tree(said) == f"write to {REDACTED}"


def test_a_rule_sees_each_message_of_a_growing_conversation_once():
    seen = []
    redactor = Redactor(Settings(redact_function=lambda text: seen.append(text) or text))
    for turns in range(1, 30):
        redactor.tree({"messages": [{"content": f"turn {n}"} for n in range(turns)]})
    assert len(seen) == len(set(seen)) == 31


@pytest.mark.parametrize(
    "http",
    [
        {"url": f"https://shop.example/{'k' * 20}"},
        {"url": "https://shop.example/?filter[token]=" + "k" * 5},
        {"headers": ["location", "https://shop.example/?sig=" + "k" * 5]},
        {"headers": ["x-echo", "k" * 20]},
    ],
)
def test_a_secret_outside_the_bodies_is_hidden_with_no_rules(http):
    http = Http(**{"method": "GET", "url": "https://shop.example/", **http})
    step = Step(source="a", seq=1, kind="http", name="GET shop.example/", http=http)
    kept = repr(scrubbing.scrubbed(step, Redactor(Settings(), ["k" * 20])))
    assert REDACTED in kept and "kkkkk" not in kept


def test_a_key_is_known_before_the_call_that_carries_it_returns(home):
    import httpx

    key = "sk-fetched-by-a-tool-0123456789"

    def respond(_):
        process.outbox().write()
        return httpx.Response(200)

    @runreel.agent
    def handle():
        with process.outbox().writing, httpx.Client(transport=httpx.MockTransport(respond)) as http:
            http.get(
                "http://shop.example", headers={"x-api-key": runreel.value("key", lambda: key)}
            )

    runreel.init()
    handle()
    runreel.flush()
    spooled = b"".join(path.read_bytes() for path in home.rglob("*.spool"))
    assert REDACTED.encode() in spooled and key.encode() not in spooled
