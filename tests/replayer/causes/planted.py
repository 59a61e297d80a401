"""An agent with a chosen number of steps, and a stand-in model that goes wrong at one of them."""

import json
import random
import textwrap
import threading
from importlib import import_module
from pathlib import Path

from tests.kit.model_server import completion
from tests.kit.runs import record

SOURCE = """
    import json, os
    import openai, runreel

    runreel.init(service="planner")
    client = openai.OpenAI(base_url="{url}", api_key="key", max_retries=0)

    @runreel.tool
    def read_ledger(page):
        return "stale" if os.path.exists("stale") else "fine"

    @runreel.tool
    def look_up(page):
        return read_ledger(page)  # a step inside a tool, which a fork lacks

    def ask(messages):
        reply = client.chat.completions.create(model="gpt-4o-mini", messages=messages)
        return reply.choices[0].message.content

    @runreel.agent
    def handle(turns, slip=False):
        messages = [{{"role": "user", "content": f"Take {{turns}} turns."}}]
        while (said := ask(messages)).startswith("page"):
            print("thinking")
            found = look_up(int(said.split()[1]))
            messages += [{{"role": "assistant", "content": said}}]
            messages += [{{"role": "user", "content": found}}]
        return said[::-1] if slip else said

    def is_right(output):
        return output.endswith("right")
"""


class Planted:
    """Records a failed run of `planner:handle`, and then answers its forks.

    The model's turn number `fault` gave a careless answer. A fork that keeps that answer succeeds
    with the chance `after`, and any other with the chance `before`.
    """

    def __init__(self, server, monkeypatch):
        Path("planner.py").write_text(textwrap.dedent(SOURCE.format(url=server.url)))
        monkeypatch.syspath_prepend(Path.cwd())
        self.module, self.server = import_module("planner"), server
        self.good_page = None
        """What a careful answer asks for at the fault, if that differs from the recording."""
        self._lock = threading.Lock()
        server.answer = self._answer

    def record(self, turns, fault, before=1.0, after=0.0, seed=0, **arguments):
        self._fault, self._rates, self._is_recording = fault, (before, after), True
        self._chance = random.Random(seed)
        run = record(self.module.handle, turns, **arguments)
        self._is_recording = False
        self.server.requests.clear()
        return run

    def _answer(self, path, body):
        said = [message["content"] for message in json.loads(body)["messages"]]
        turn, turns = len(said) // 2 + 1, int(said[0].split()[1])
        is_careless = self._is_recording and turn == self._fault
        manner = "careless" if is_careless else "careful"
        if turn < turns:
            page = self.good_page if turn == self._fault and not is_careless else None
            return completion(f"page {page or turn} {manner}")
        with self._lock:
            is_lucky = self._chance.random() < self._rates["careless" in " ".join(said)]
        is_right = is_lucky and "stale" not in said and not (self._is_recording and self._fault)
        return completion(f"{manner} and {'right' if is_right else 'wrong'}")
