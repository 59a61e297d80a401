import json
import random
from urllib.parse import quote
from xml.sax.saxutils import escape

import pytest

import runreel
from runreel.producers.redaction import credential_text, credentials, event_redaction
from runreel.producers.redaction.credential_prefilter import CredentialPrefilter
from runreel.producers.redaction.redactor import Redactor
from runreel.producers.sdk import process
from runreel.schemas.events import REDACTED, Http, Step
from runreel.settings import Settings
from tests.producers.redaction import planted

KNOWN = 'sk-"quoted"-0123456789'
BEFORE, AFTER = (b'{"messages":[' + b'"some words",' * 3000 + b'"', b'"' + b',"more"' * 100 + b"]}")
SECRETS = [
    KNOWN,
    "https://shop.example/a?page=2&api_key=hunter2",
    f"postgres://{'u' * 300}:{'p' * 300}@db",
    'x","refresh_token":"y',
    'x",{"client_secret":{"value":"y',
    r"https:\/\/shop.example\/a?page=2\u0026sig=hunter2",
    planted.SHAPES["github"],
]


@pytest.mark.parametrize("secret", SECRETS)
def test_a_secret_is_caught_however_little_of_it_is_new(secret):
    secret, tried = secret.encode(), 0
    places = range(len(secret))
    earlier = [secret[:at] + b" " + secret[at + 1 :] for at in places]  # one byte changes
    earlier += [secret[:at] + b" gap " + secret[at:] for at in places]  # a cut joins its halves
    earlier += [part for at in places for part in (secret[:at], secret[at + 1 :])]
    for text in earlier:
        prefilter = CredentialPrefilter([KNOWN])
        if not prefilter.may_hold_credential(BEFORE + text + AFTER):
            tried += 1
            assert prefilter.may_hold_credential(BEFORE + secret + AFTER), text
    assert tried >= len(secret) // 2


def test_a_secret_is_caught_again_in_each_prompt_that_repeats_it():
    prefilter = CredentialPrefilter([KNOWN])
    assert not prefilter.may_hold_credential(BEFORE + AFTER)
    assert all(
        prefilter.may_hold_credential(BEFORE + KNOWN.encode() + b"!" * n + AFTER) for n in range(3)
    )


def test_only_what_a_prompt_adds_is_searched(monkeypatch):
    searched, prefilter = [], CredentialPrefilter(["a secret that no other run has"])
    monkeypatch.setattr(credential_text, "may_be_in", lambda data, _: searched.append(len(data)))
    for turns in range(3):
        assert not prefilter.may_hold_credential(BEFORE + b'again","' * turns + AFTER)
    assert searched[0] > len(BEFORE) > 400 > max(searched[1:])


WORDS = [
    *("password", "api_key", "API Key", "token", "key", "value", "name", "auth", "headers", "sig"),
    *("Authorization", "cookie", "secret", "SecretString", "pwd", "next_token", "MY_KEY", "type"),
    *("--token", "Bearer ", "://", "string", "hunter22", "<Password>", "</Password>", "?", "&"),
    *("data_sources", "parameters", "credentials", "X-Signature", "access token", KNOWN),
    *"\"'\\=:@/[]{}<>;,% \n\té.-",
    *(": ", '": "', "='", planted.letters(1, 24)),
]
SPELLINGS = [
    lambda text: json.dumps(text)[1:-1],
    lambda text: json.dumps(text)[1:-1].replace("/", "\\/").replace("&", "\\u0026"),
    lambda text: quote(text, safe=""),
    escape,
]


def some_text(chance):
    words = chance.choices(WORDS, k=chance.choice([1, 1, 3, 4, 6]))
    if chance.random() < 0.1:
        words.insert(chance.randrange(2), chance.choice([*planted.SHAPES.values()]))
    elif chance.random() < 0.1:
        words.insert(chance.randrange(2), chance.choice(planted.TEXTS).replace("@@", "hunter22"))
    text = "".join(words)
    for _ in range(chance.choice([0, 0, 0, 1, 2])):
        text = chance.choice(SPELLINGS)(text)
    return text


def some_json(chance, depth=3):
    kind = chance.randrange(6) if depth else 0
    if kind < 2:
        return chance.choice([some_text(chance), some_text(chance), planted.letters(2, 24), 7])
    if kind == 2:
        return [some_json(chance, depth - 1) for _ in range(2)]
    fields = {chance.choice(WORDS): some_json(chance, depth - 1) for _ in range(kind - 2)}
    return json.dumps(fields, indent=chance.choice([None, 1])) if kind == 4 else fields


def test_the_quick_look_never_misses_what_redaction_would_change(full, monkeypatch):
    chance, prefilter, changed = random.Random(0), CredentialPrefilter([KNOWN]), 0
    monkeypatch.setattr(Redactor, "_is_suspect", lambda self, text: True)
    rounds = 150_000 if full else 2_000
    for _ in range(rounds):
        tree = some_json(chance)
        data = json.dumps(tree, ensure_ascii=chance.random() < 0.5).encode()
        caught = prefilter.may_hold_credential(BEFORE[-3000:-1] + data + AFTER[1:])
        if Redactor(Settings(), [KNOWN]).tree(tree) != tree:
            changed += 1
            assert caught, data
    assert rounds / 10 < changed < rounds * 0.7


@pytest.mark.parametrize("rules", [{}, {"redact": ("never",)}])
def test_text_that_passed_is_searched_again_once_a_secret_becomes_known(rules, monkeypatch):
    monkeypatch.setattr(credentials, "_seen", {})
    redactor, prompt = Redactor(Settings(**rules)), BEFORE + b"tok-0123456789" + AFTER
    assert event_redaction.body(prompt, redactor) == prompt
    credentials.remember("Bearer tok-0123456789")
    assert event_redaction.body(prompt, redactor) == BEFORE + REDACTED.encode() + AFTER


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
    kept = repr(event_redaction.redact_event(step, Redactor(Settings(), ["k" * 20])))
    assert REDACTED in kept and "kkkkk" not in kept


def test_a_key_is_known_before_the_call_that_carries_it_returns(home):
    import httpx

    key = "fetched-by-a-tool-0123456789"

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
