import json
import shutil
from pathlib import Path

import pytest

import runreel
from runreel import references
from tests.kit.commands import sql
from tests.kit.model_server import completion


class Quiz:
    """Records runs of quiz.py. The stand-in model answers by `reply(prompt, number)`."""

    def __init__(self, server):
        self.server, self.reply = server, None
        server.answer = self._answer

    def record(self, wrong, right):
        """The first runs get a wrong answer, and a label that says so."""
        handle = references.load("quiz:handle")
        self.reply = lambda prompt, number: "wrong" if number < wrong else "right"
        for number in range(wrong + right):
            handle(number)
        assert runreel.flush()
        for (run_id,) in sql("select run_id from runs where output like '%wrong%'"):
            runreel.label(run_id, "success", False)
        assert runreel.flush()
        self.server.requests.clear()
        Path("executed").unlink()

    def _answer(self, path, body):
        prompt, text = (message["content"] for message in json.loads(body)["messages"])
        said = "Words" if "topic" in prompt else self.reply(prompt, int(text.split()[-1]))
        return completion(said) if isinstance(said, str) else said


@pytest.fixture
def quiz(server, monkeypatch):
    shutil.copy(Path(__file__).with_name("quiz.py"), "quiz.py")
    monkeypatch.setenv("MODEL_URL", server.url)
    return Quiz(server)
