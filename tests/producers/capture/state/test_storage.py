"""Measures what a conversation takes in the tables. With `-s` it prints the figures."""

import json
import random
import string

import httpx
import pytest

import runreel
from runreel import settings
from runreel.sinks.iceberg.file_index import FileIndex
from runreel.sinks.maintenance import compaction
from runreel.warehouse.reader import Warehouse
from tests.kit.commands import cli, sql
from tests.kit.model_server import completion

chance = random.Random(1)
WORDS = ["".join(chance.choices(string.ascii_lowercase, k=2 + n % 7)) for n in range(5000)]


def prose():
    """About 500 characters, which compress about as well as English."""
    return " ".join(WORDS[int(len(WORDS) ** chance.random()) - 1] for _ in range(85))


class Chat:
    def __init__(self, client):
        self.client, self.history = client, [{"role": "system", "content": "Be brief."}]

    @runreel.agent
    def turn(self, text):
        self.history.append({"role": "user", "content": text})
        asked = {"model": "gpt-4o-mini", "messages": self.history}
        answer = self.client.post("http://127.0.0.1/v1/chat/completions", json=asked).json()
        self.history.append(answer["choices"][0]["message"])
        return self.history[-1]["content"]


def bytes_a_chat(home, monkeypatch, chats, turns):
    monkeypatch.setenv("RUNREEL_HOME", str(home / f"{chats}-{turns}"))
    runreel.init(service="chat")
    model = httpx.MockTransport(
        lambda _: httpx.Response(200, json=json.loads(completion(prose()).body))
    )
    client = httpx.Client(transport=model)
    everyone = [Chat(client) for _ in range(chats)]
    for _ in range(turns):
        for chat in everyone:
            chat.turn(prose())
        assert runreel.flush(300)
    assert sql("select count(*) from runs where status = 'ok'") == [(chats * turns,)]
    assert cli("maintain").status == 0
    lake = Warehouse(settings.load()).lake
    files = [file for name in ("runs", "steps") for file in FileIndex().live(lake.table(name))]
    return sum(file.file_size_in_bytes for file in files) // chats


@pytest.mark.long
@pytest.mark.parametrize(("chats", "most_growth"), [(1, 2.5), (60, 4.5)])
def test_a_chat_grows_with_its_length_alone_and_at_most_with_its_square_among_others(
    chats, most_growth, home, monkeypatch
):
    monkeypatch.setattr(compaction, "_SETTLED_SECONDS", -86_400)  # as on the next day
    sizes = [bytes_a_chat(home, monkeypatch, chats, turns) for turns in (10, 20, 40)]
    print(f"\n{chats} at once: {sizes} bytes a chat")
    assert sizes[2] < most_growth * sizes[1]
