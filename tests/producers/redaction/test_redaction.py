import hashlib
import json
from pathlib import Path
from urllib.parse import quote, unquote_to_bytes

import openai
import pyarrow.parquet as pq
import pytest
import requests

import runreel
from runreel.schemas.events import REDACTED
from tests.kit.commands import cli, sql
from tests.kit.model_server import Response, completion, streamed
from tests.kit.runs import latest, record
from tests.matrix import clients, providers

KEY, CARD, EMAIL, NAME = (
    "sk-planted-0123456789",
    "4111-1111-1111-1111",
    "ada@example.com",
    "Lovelace",
)
PLANTED = [each.encode() for each in (KEY, CARD, CARD[:9], EMAIL, NAME, "hunter2")]
RULES = {
    "redact": [r"\d{4}(-\d{4}){3}"],
    "redact_paths": ["$..email"],
    "redact_function": lambda text: text.replace(NAME, "someone"),
}


@runreel.tool
def customer(card):
    return {"card": card, "profile": {"email": EMAIL, "name": NAME}, "scan": CARD.encode()}


def leaky_agent(server):
    """Puts each planted value in every kind of place that is recorded."""
    call = {"id": "1", "function": {"name": "mail", "arguments": json.dumps({"email": EMAIL})}}
    server.queue.extend(
        [
            completion(f"Hello {NAME}", [call], headers={"set-cookie": KEY, "x-card": CARD}),
            streamed("Card ", CARD[:9], CARD[9:], "."),
            providers.converse([], True, ["Card ", CARD[:9], CARD[9:]]),
            Response(json.dumps({"error": f"Incorrect API key: {KEY}"}).encode(), 401),
        ]
    )
    model = openai.OpenAI(base_url=server.url, api_key=KEY).chat.completions
    bedrock = clients.bedrock_client(server.url)

    @runreel.agent(tags={"card": CARD})
    def handle(ticket):
        found = customer(ticket.split()[-1])
        profile = found["profile"]
        text = f"{ticket} Write to {profile['email']} of {json.dumps(profile)}, {CARD}."
        ask = {"model": "m", "messages": [{"role": "user", "content": text}]}
        model.create(**ask)
        said = "".join(c.choices[0].delta.content or "" for c in model.create(**ask, stream=True))
        list(
            bedrock.converse_stream(
                modelId="m", messages=[{"role": "user", "content": [{"text": said}]}]
            )["stream"]
        )
        url = server.url.replace("//", "//me:hunter2@")
        requests.get(
            f"{url}/cards/{CARD}?api_key=hunter2", headers={"x-api-key": KEY}
        ).raise_for_status()

    return handle


def parquet_bytes(source):
    """Every value of every column, decompressed."""
    return repr(pq.read_table(source, partitioning=None).to_pylist()).encode()


def assert_clean(contents):
    everything = b"".join(contents)
    assert REDACTED.encode() in everything
    assert [secret for secret in PLANTED if secret in everything] == []


def test_nothing_planted_reaches_the_spool_or_the_tables_and_the_run_replays(server, home):
    runreel.init(**RULES)
    handle = leaky_agent(server)
    with pytest.raises(requests.HTTPError, match="hunter2"):  # the agent sees everything
        handle(f"{NAME} pays with {CARD}")
    runreel.flush()
    assert_clean(path.read_bytes() for path in home.rglob("*.spool"))
    server.stop()
    (result,) = runreel.replay_cohort("true", handle)
    assert result.verdict == "reproduced", result
    assert_clean(map(parquet_bytes, home.rglob("*.parquet")))
    assert sql("select output from steps where number in (3, 4)") == [
        (f"Card {REDACTED}.",),
        (f"Card {REDACTED}",),
    ]


def test_a_redacted_run_replays_without_the_rules_and_an_edit_still_diverges():
    runreel.init(**RULES)
    echo = runreel.tool(lambda text: text, name="echo")
    run = record(runreel.agent(lambda card: echo(f"Our card is {CARD}, yours {card}")), CARD)
    runreel.init()
    assert (
        runreel.replay(run, lambda card: echo(f"Our card is {CARD}, yours {card}")).verdict
        == "reproduced"
    )
    assert (
        runreel.replay(run, lambda card: echo(f"Our card is {CARD}, yours {card}!")).verdict
        == "diverged"
    )


def test_forms_queries_and_oauth_exchanges_are_redacted_and_replay(server, home):
    runreel.init(redact=[r"\w+@example\.com"], redact_paths=["$..name"])
    server.queue.append(Response(json.dumps({"access_token": KEY}).encode()))

    @runreel.agent
    def handle():
        token = requests.post(server.url, {"client_secret": "hunter2"}).json()["access_token"]
        url, headers = f"{server.url}/users/{quote(EMAIL)}", {"authorization": f"Bearer {token}"}
        form = {"customer[name]": NAME, "to": EMAIL}
        return requests.post(url, form, params={"cc": EMAIL}, headers=headers).status_code

    assert runreel.replay(record(handle), handle).verdict == "reproduced"
    stored = b"".join(map(parquet_bytes, home.rglob("*.parquet")))
    assert_clean([stored, unquote_to_bytes(stored)])


def test_a_generators_items_are_redacted_across_their_breaks():
    runreel.init(**RULES)
    handle = runreel.agent(lambda: (yield from ["Card ", CARD[:9], CARD[9:]]))
    run = record(lambda: list(handle()))
    assert "".join(run.output) == f"Card {REDACTED}"
    assert runreel.replay(run, handle).verdict == "reproduced"


@pytest.mark.parametrize(
    "rule", [{"redact": ["("]}, {"redact_function": hashlib.sha256}, {"redacts": "x"}]
)
def test_a_rule_that_is_broken_stores_nothing(rule, home):
    runreel.init(**rule)
    runreel.agent(lambda card: customer(card))(CARD)
    runreel.init()
    assert "redaction raised" in latest().unreplayable
    assert not any(CARD.encode() in parquet_bytes(path) for path in home.rglob("*.parquet"))


def test_imports_are_redacted_too(monkeypatch):
    monkeypatch.setenv("RUNREEL_REDACT", RULES["redact"][0])
    turns = [{"role": role, "content": f"{CARD} " * 30} for role in ("user", "assistant") * 3]
    Path("chat.json").write_text(json.dumps(turns))
    cli("import", "chat.json")
    run = runreel.reproduce(sql("select run_id from runs")[0][0])
    assert_clean([run.steps[-1].request, repr(run.events).encode()])
