import json
import re

import pytest

import runreel
from runreel.examples import airline, stand_in
from tests.kit.commands import cli, eventually, runreel_process, sql

COUNTS = """
    select (select count(*) from runs), (select count(*) from steps where kind = 'model'),
           (select count(*) from steps where kind = 'tool'),
           (select count(*) from steps where kind = 'value'),
           (select count(*) from runs where labels['success'] = 'false')
"""


class Script:
    """Plays the customer, the tools and the model of one real conversation."""

    def __init__(self, messages):
        self.messages = iter(messages)

    def _next(self, role):
        message = next(self.messages)
        assert message["role"] == role
        return message

    def customer_says(self):
        return self._next("user")["content"]

    def call(self, tool, arguments):
        return self._next("tool")["content"]

    def reply(self):
        return self._next("assistant")


def test_importing_gives_the_known_counts_and_again_changes_nothing(tau_bench):
    assert cli("import", tau_bench).out == "Runs imported: 100 (100 new)\n"
    assert sql(COUNTS) == [(100, 1163, 577, 686, 51)]
    flagged = "select rule, count(*), sum(failed::int) from runs, unnest(flags) f(rule) group by 1"
    assert sql(flagged) == [("tool_error", 12, 8)]  # as docs/flags.md says
    assert sql("select count(distinct (tags['task_id'], tags['trial'])) from runs") == [(100,)]
    before = cli("status").out
    assert cli("import", tau_bench).out == "Runs imported: 100 (0 new)\n"
    assert cli("status").out == before  # the same metadata files


@pytest.mark.servers
@pytest.mark.long
def test_importing_through_kafka_gives_the_same(tau_bench, pipeline):
    _, sink = pipeline.start("stream", "sink")
    cli("import", tau_bench)
    eventually(lambda: sql(COUNTS), [(100, 1163, 577, 686, 51)])
    before = sql("from runs order by run_id")
    cli("import", tau_bench)
    eventually(lambda: sum(map(int, re.findall(r"from (\d+) messages", sink.log.read_text()))), 200)
    assert (sql(COUNTS), sql("from runs order by run_id")) == ([(100, 1163, 577, 686, 51)], before)


def test_all_100_conversations_replay_in_a_process_that_has_no_model_and_no_airline(
    tau_bench, monkeypatch
):
    runreel.init(service="airline")
    with stand_in.serving(lambda request: airline.airline.reply()):
        for record in json.loads(tau_bench.read_text()):
            policy, *messages = record["traj"]
            monkeypatch.setattr(airline, "airline", Script(messages))
            airline.converse(policy["content"])
    runreel.flush()
    assert sql(COUNTS) == [(100, 1163, 577, 686, 0)]
    # A tool that executed there would raise, and the verdict would change.
    done = runreel_process(
        "replay", "--where", "true", "--agent", "runreel.examples.airline:converse", "--json"
    )
    assert [row["verdict"] for row in done.rows] == ["reproduced"] * 100
