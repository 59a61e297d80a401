"""`init` never raises, and settings that cannot be read store no payloads."""

import os
from pathlib import Path

import pytest

import runreel
from runreel.producers.patching import libraries
from tests.kit.commands import cli, script, spawn, sql

AGENT = """
import runreel
runreel.init({arguments})
find = runreel.tool(lambda account: account + " found", name="find")
print(runreel.agent(lambda account: find(account))("ACCT-1234"))
runreel.flush()
print(*runreel.faults().causes, sep="\\n")
"""


def run_agent(arguments="", before="", **variables):
    done = spawn(
        *script("agent.py", before + AGENT.format(arguments=arguments)), env=os.environ | variables
    )
    assert (done.status, done.out.splitlines()[0]) == (0, "ACCT-1234 found"), done.err
    return done


def spooled(home):
    return b"".join(path.read_bytes() for path in home.rglob("spool/**/*") if path.is_file())


@pytest.mark.parametrize(
    ("file", "variables", "cause"),
    [
        ('redact = ["ACCT-\\d+"]', {}, "cannot read runreel.toml"),
        ("redact = ['ACCT-\\d+']".encode("utf-16"), {}, "cannot read runreel.toml"),
        ('redact = ["\\bACCT"]', {}, "no backspace"),
        ("redcat = ['ACCT']", {}, "redcat in runreel.toml is not a setting"),
        ("[runreel]\nredact = ['ACCT']", {}, "runreel in runreel.toml is not a setting"),
        ("[catalog]\ntype = 'sql'\nredact = ['ACCT']", {}, "belongs above the first [table]"),
        ("ignore_hosts = 7", {}, "ignore_hosts in runreel.toml must be"),
        ("", {"RUNREEL_CONFIG": "missing.toml"}, "cannot read missing.toml"),
        ("", {"RUNREEL_REDACTS": "ACCT"}, "is RUNREEL_REDACT meant?"),
        ("", {"runreel_redact": "ACCT"}, "is RUNREEL_REDACT meant?"),
    ],
)
def test_a_rule_that_may_have_been_lost_stores_no_payload_and_says_so(file, variables, cause, home):
    Path("runreel.toml").write_bytes(file if isinstance(file, bytes) else file.encode())
    done = run_agent(**variables)
    Path("runreel.toml").unlink()
    assert spooled(home) and b"ACCT-1234" not in spooled(home)
    for said in (done.out, done.err):
        assert any(cause in line and "no payloads are stored" in line for line in said.splitlines())
    ((status, steps, unreplayable),) = sql("select status, step_count, unreplayable from runs")
    assert (status, steps, cause in unreplayable) == ("ok", 1, True)


def test_another_mistake_is_warned_of_and_costs_no_payload(home):
    done = run_agent("flush_seconds='soon'", RUNREEL_SERVISE="shop", RUNREEL_MY_OWN_SWITCH="1")
    assert b"ACCT-1234" in spooled(home)
    assert [line.endswith("; it is ignored") for line in done.out.splitlines()[1:]] == [True] * 2
    assert "is RUNREEL_SERVICE meant?" in done.err


def test_a_command_only_warns_of_a_misspelt_variable(monkeypatch, caplog):
    monkeypatch.setenv("RUNREEL_WAREHOUS", "elsewhere")
    assert cli("runs").status == 0
    assert "is RUNREEL_WAREHOUSE meant?" in caplog.text


NO_HOME = """
import os, pwd
for name in [name for name in os.environ if name == "HOME" or name.startswith("XDG_")]:
    del os.environ[name]
def nobody(uid): raise KeyError(uid)
pwd.getpwuid = nobody
"""


def test_a_user_with_no_home_records(home, tmp_path):
    assert run_agent(before=NO_HOME).err == ""
    assert b"ACCT-1234" in spooled(home)
    run_agent(before=NO_HOME, RUNREEL_HOME="", TMPDIR=str(tmp_path))
    assert b"ACCT-1234" in spooled(tmp_path / f"runreel-{os.getuid()}")
    assert not Path("~").exists()


@pytest.mark.parametrize(
    "arguments",
    [
        {"home": "~nobody-here/x"},
        {"home": "a\0b"},
        {"service": object()},
        {"on_fault": 1},
        {"redact": "a{99999999999999999999}"},
        {"services": {"shop": 7}, "prices": [], "partitions": float("nan")},
    ],
)
def test_init_never_raises_and_the_agent_runs(arguments):
    runreel.init(**arguments)
    assert runreel.agent(lambda: runreel.tool(lambda: 42)())() == 42
    runreel.flush(1)
    assert runreel.faults().causes


def test_nor_does_it_when_capture_cannot_be_installed(monkeypatch):
    monkeypatch.setattr(libraries, "install", lambda chance: 1 / 0)
    runreel.init()
    assert "init failed" in next(iter(runreel.faults().causes))
