"""`reflag` corrects what a release misread, and leaves every event as it was."""

import json

import pytest

from tests.kit.model_server import Response
from tests.promises.releases import TODAY

AGENT = """
import json, runreel, requests

@runreel.agent
def ask(url, model):
    said = [{"role": "user", "content": "Tell me a very long story, please."}]
    return requests.post(url, json={"model": model, "max_tokens": 9, "messages": said}).json()
"""
STORY = "Once upon a time there was a fleet of agents. " * 2000
CACHED = {
    "input_tokens": 0,
    "output_tokens": 0,
    "cache_creation_input_tokens": 100_000,
    "cache_creation": {"ephemeral_1h_input_tokens": 100_000},
}
REPLIES = {
    "/v1/messages": {"content": [{"type": "text", "text": STORY}], "usage": CACHED},
    "/api/chat": {
        "message": {"content": STORY},
        "done": True,
        "done_reason": "length",
        "prompt_eval_count": 12,
        "eval_count": 9,
    },
}
BILLS = """
select kind, runs.input_tokens as tokens, round(runs.cost_usd, 3) as cost, flags
from runs join steps using (run_id) order by runs.started_at"""


def test_reflag_corrects_a_releases_bills_and_keeps_its_events(release, server, tmp_path):
    server.answer = lambda path, _: Response(json.dumps(REPLIES[path]).encode())
    (tmp_path / "teller.py").write_text(AGENT)
    calls = [f"teller.ask('{server.url}{path}', 'claude-sonnet-4-5')" for path in REPLIES]
    done = release.python("-c", "; ".join(["import runreel, teller; runreel.init()", *calls]))
    assert done.status == 0, done.err

    def bills(user):
        return [tuple(row.values()) for row in user.sql(BILLS)]

    def events(user):
        tables = user.tables()
        in_runs = {key: row["events"] for key, row in tables["runs"].items()}
        return in_runs, {key: row["event"] for key, row in tables["steps"].items()}

    with release.user() as old, TODAY.user() as new:
        old.sql("from runs")
        old.command("maintain")
        assert len(old.sql("from steps where starts_with(hex(event), 'AB01')")) == 2
        assert bills(old) == [
            ("model", 100_000, pytest.approx(0.375), []),
            ("http", None, None, []),
        ]
        stored = events(old)
        for command in ("reflag", "maintain"):
            new.command(command)
            assert bills(new) == [("model", 100_000, 0.6, []), ("model", 12, None, ["truncated"])]
            assert events(new) == stored
        server.stop()
        cohort = "--where", "true", "--agent", "teller:ask", "--workers", "0"
        replayed = new.rows("replay", *cohort, statuses=[1])  # the truncated run still fails
        assert [row["verdict"] for row in replayed] == ["reproduced"] * 2
