import atexit
import gc
import json
import re
from pathlib import Path

import pytest

import runreel
from runreel import settings
from runreel.cli.main import main, new_parser
from runreel.errors import RunreelError
from tests.kit.commands import cli, runreel_process, script, spawn, sql, unused_address
from tests.kit.runs import record

SHOP = """
    import runreel

    @runreel.tool
    def price(item):
        return {"tea": 3}.get(item)

    @runreel.agent
    def handle(item):
        print("working")
        return price(item) * 2

    def fixed(item):
        return (price(item) or 0) * 2

    if __name__ == "__main__":
        runreel.init(service="shop")
        handle("tea")
        handle("gold")
"""


def test_an_empty_warehouse_is_empty_tables():
    assert cli("runs", "--json").out == cli("failures", "--json").out == ""
    assert sql("select count(*) from runs, steps, replays") == [(0,)]


def test_a_script_is_recorded_listed_shown_and_replayed():
    spawn(*script("shop.py", SHOP))
    interval = {"low": pytest.approx(0.0945, abs=1e-4), "high": pytest.approx(0.9055, abs=1e-4)}
    assert cli("failures", "--json").rows == [
        {"service": "shop", "runs": 2, "failures": 1, "failure_rate": 0.5} | interval
    ]
    (row,) = cli("runs", "--json", "--where", "failed -- only these").rows
    assert (row["flags"], row["step_count"], row["tags"], row["cost_usd"]) == (
        ["exception"],
        1,
        {},
        None,
    )
    shown = cli("show", row["run_id"][-8:]).out
    assert all(text in shown for text in ("tool price", '{"item": "gold"}', "TypeError", "shop.py"))

    same = runreel_process("replay", "--where", "true", "--agent", "shop:handle", "--json")
    assert (same.status, [row["verdict"] for row in same.rows]) == (1, ["reproduced"] * 2)
    fixed = runreel_process("replay", row["run_id"], "--agent", "shop.py:fixed")
    assert (fixed.status, fixed.out) == (0, f"{row['run_id']}  fixed\n  output: 0\n")


def test_numbers_stay_numbers_and_columns_stay_apart():
    query = "select sum(2) a, 1.5 a, 'nan'::double n, timestamptz '2026-01-02 03:00:00+01' t"
    assert cli("sql", "--json", query).rows == [
        {"a": 2, "a_1": 1.5, "n": None, "t": "2026-01-02T02:00:00+00:00"}
    ]


def test_recorded_text_cannot_drive_the_terminal():
    hostile = "\x1b]0;title\x07\x1b[2J\r\x9b\u202e'; --"
    runreel.init(service=hostile)
    echo = runreel.tool(lambda text: text, name=hostile)
    run = record(runreel.agent(lambda text: echo(text), tags={hostile: hostile}), hostile)
    for command in (
        ["show", run.run_id],
        ["runs"],
        ["failures"],
        ["sql", "from steps"],
        ["runs", "--json"],
    ):
        out = cli(*command).out
        assert "title" in out
        assert not set(out) & set("\x1b\x07\r\x9b\u202e")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["import", "missing.json"], "missing.json: cannot read it"),
        (["import", "."], "empty.json: it holds no runs"),
        (["import", "empty.json"], "holds no runs"),
        (["sql", "selec 1"], "syntax error"),
        (["sql", ""], "empty"),
        (["sql", "select 'infinity'::timestamptz"], "the query failed"),
        (["sql", "select error('late') from range(9)"], "late"),
        (["runs", "--where", "colour = 1"], "colour"),
        (["failures", "--by", "colour"], "colour"),
        (["show", "nope"], "no run has the id 'nope'"),
        (["show", "-"], "several run ids"),
        (["replay"], "--where"),
        (["replay", "--where", "true"], "--agent"),
        (["replay", "--where", "true", "--agent", "nowhere:f"], "No module named 'nowhere'"),
        (["stream"], "no Kafka is set"),
    ],
    ids=lambda value: " ".join(value) if isinstance(value, list) else "",
)
def test_bad_input_gets_one_message_and_status_2(arguments, cause):
    Path("empty.json").touch()
    for _ in "12":
        runreel.agent(lambda: None)()
    runreel.flush()
    done = cli(*arguments)
    assert (done.status, done.out, done.err.count("runreel: ")) == (2, "", 1)
    assert cause in done.err


@pytest.mark.parametrize(
    "command", [["import", "chat.json"], ["stream"], ["sink"]], ids=lambda c: c[0]
)
def test_a_broker_that_is_down_gets_one_message(command, monkeypatch):
    Path("chat.json").write_text(json.dumps([{"role": "user", "content": "Hi"}]))
    monkeypatch.setenv("RUNREEL_KAFKA", unused_address())
    done = runreel_process(*command)
    assert (done.status, len(done.err.splitlines())) == (2, 1)
    assert "cannot reach Kafka" in done.err


def test_settings_come_from_arguments_then_variables_then_the_file(monkeypatch):
    Path("runreel.toml").write_text('service = "file"\nversion = "1"\n[catalog]\ns3.region = "a"')
    monkeypatch.setenv("RUNREEL_SERVICE", "variable")
    monkeypatch.setenv("RUNREEL_CATALOG_S3__ACCESS_KEY_ID", "b")
    loaded = settings.load()
    assert (loaded.service, loaded.version) == ("variable", "1")
    assert loaded.catalog == {"s3.region": "a", "s3.access-key-id": "b"}
    assert settings.load(service="argument").service == "argument"
    monkeypatch.setenv("RUNREEL_PARTITIONS", "-1")
    with pytest.raises(RunreelError, match="RUNREEL_PARTITIONS must be a whole number"):
        settings.load()


def test_only_the_entry_of_a_process_tunes_the_garbage_collector(monkeypatch):
    calls = []
    monkeypatch.setattr(gc, "set_threshold", lambda *_: calls.append("thresholds"))
    monkeypatch.setattr(atexit, "register", calls.append)
    monkeypatch.setattr("sys.argv", ["runreel", "flush"])
    assert main(["flush"]) == 2
    assert not {"thresholds", gc.freeze} & set(calls)
    assert main() == 2
    assert {"thresholds", gc.freeze} <= set(calls)


def test_every_command_has_help(capsys):
    def help_of(*command):
        with pytest.raises(SystemExit, match="0"):
            main([*command, "--help"])
        return capsys.readouterr().out

    commands = re.findall(r"^  (\w+)  ", help_of(), re.MULTILINE)
    assert commands == list(new_parser()._subparsers._group_actions[0].choices)
    assert re.search(r"^Replay, and check a fix:\n  verify .*\n(  .*\n)*  prove ", help_of(), re.M)
    assert all(f"usage: runreel {name}" in help_of(name) for name in commands)
