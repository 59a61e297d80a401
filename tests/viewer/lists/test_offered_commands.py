"""The replay commands that pages offer, run as they stand in a shell."""

import importlib
import json
import os
import shlex
import sys
from contextlib import closing
from pathlib import Path

import pytest

import runreel
from runreel import settings
from runreel.viewer import filters
from runreel.viewer.site import Site
from tests.kit.commands import cli, script, spawn, sql
from tests.viewer.scenes import order, store

AGENTS = """
    import runreel

    @runreel.agent
    def shop(question):
        return f"shop: {question}"

    @runreel.agent
    def bank(question):
        return f"bank: {question}"

    @runreel.agent
    def desk(question):
        return f"desk: {question}"
"""
EACH = '[services.shop]\nagent = "offered:shop"\n[services.bank]\nagent = "offered:bank"\n'


@pytest.fixture
def recorded(monkeypatch):
    script("offered.py", AGENTS)
    monkeypatch.syspath_prepend(".")
    agents = importlib.import_module("offered")
    for service in ("shop", "bank", "desk"):
        runreel.init(service=service)
        agent = getattr(agents, service)
        agent('-5 of Bob\'s "$HOME" kettles!')
        agent("a teapot")
    runreel.flush()
    yield
    del sys.modules["offered"]


def listed(config, query):
    Path("runreel.toml").write_text(config)
    with closing(Site(settings.load())) as site:
        return site.answer("runs", query)


def verdicts(command):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    done = spawn("sh", "-c", f"{command} --json --workers 0", env=os.environ | {"PATH": path})
    assert done.status == 0, done.err
    return {row["run_id"]: row["verdict"] for row in map(json.loads, done.out.splitlines())}


@pytest.mark.long
def test_a_search_over_several_services_replays_each_through_its_own_agent(recorded):
    found = listed(EACH, {"q": '-5 "$HOME"\nbob\'s kettles!', "steps": "1", "outcome": "good"})
    assert found["count"] == 3 and found["left_out"] == ["desk"]
    ready = [run["run_id"] for run in found["runs"] if run["service"] != "desk"]
    assert verdicts(found["command"]) == dict.fromkeys(ready, "reproduced")
    ((cohort,),) = sql("SELECT DISTINCT cohort FROM replays")
    assert "--search" in cohort and "regexp" not in cohort


@pytest.mark.long
@pytest.mark.parametrize("config", [EACH, 'agent = "offered:shop"'])
def test_the_command_for_one_service_or_run_names_its_agent(recorded, config):
    found = listed(config, {"service": "shop"})
    first, second = (run["run_id"] for run in found["runs"])
    one = filters.replay_run_command(first, "shop", settings.load())
    assert one == f"runreel replay {first} --agent offered:shop"
    Path("runreel.toml").unlink()
    assert verdicts(found["command"]) == {first: "reproduced", second: "reproduced"}
    assert verdicts(one) == {first: "reproduced"}


def test_with_no_agent_in_the_settings_the_command_has_a_placeholder():
    store({"a": order(0, "Hi")})
    assert listed("", {})["command"].endswith("--agent MODULE:FUNCTION")
    assert (
        listed('agent = "a:b"', {"q": "hi"})["command"] == "runreel replay --search hi --agent a:b"
    )
    odd = filters.replay_run_command("-x $(y)", "shop", settings.load())
    assert odd.startswith("runreel replay --where \"run_id = concat('-x ', chr(36), '(y)') AND")
    assert "goes alone" in cli("replay", "a", "--search", "hi").err


@pytest.mark.long
def test_forks_are_listed_only_if_asked_for_and_the_command_agrees(site):
    store(
        {
            "a": order(0, "forked_from"),
            "b": order(1, "forked_from", attributes={"forked_from": "a"}),
        }
    )
    for query, expected in [
        ({"q": "forked_from"}, ["a"]),
        ({"where": "run_id IN ('a', 'b')"}, ["a"]),
        ({"where": "run_id IN ('a', 'b')", "forks": "1"}, ["b", "a"]),
        ({"q": "forked", "forked_from": "a"}, ["b"]),
    ]:
        found = site.answer("runs", query)
        assert [run["run_id"] for run in found["runs"]] == expected
        words = shlex.split(found["command"])[1:-1]
        replayed = cli(*words, "json:loads", "--json", "--workers", "0").rows
        assert sorted(row["run_id"] for row in replayed) == sorted(expected)
