"""Many runs at once: isolation, resuming, reports and exit statuses."""

import os
import signal
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import psutil
import pytest

import runreel
from tests.kit.commands import cli, eventually, runreel_process, script, spawn, sql

SHOP = """
import contextlib, ctypes, os, pathlib, re, subprocess, sys, threading, runreel

@runreel.tool
def find(order):
    return {"price": 5} if order % 5 else {}

@runreel.agent
def handle(order):
    return find(order)["price"]

def fixed(order):
    print("looking")
    return find(order).get("price", 0)

def careless(order):
    return 30 // (order - 7) and fixed(order)

def renumbered(order):
    return find(order + 100)

def hostile(order):
    raise ValueError("\\x00<&>\\x1b")

def wild(order):
    if order == 1:
        child = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)"])
        pathlib.Path("child").write_text(str(child.pid))
        re.match("(a+)+$", "a" * 99 + "!")
    if order == 2:
        ctypes.string_at(0)
    if order == 3:
        os._exit(3)
    return fixed(order)

def slow(order):
    if order == 20 and not os.path.exists("go"):
        pathlib.Path("waiting").write_text(str(os.getpid()))
        threading.Event().wait()
    return handle(order)

if __name__ == "__main__":
    for order in range(30):
        with contextlib.suppress(KeyError):
            handle(order)
"""


@pytest.fixture(autouse=True)
def shop():
    assert spawn(*script("shop.py", SHOP)).status == 0


def test_a_run_that_hangs_or_crashes_takes_no_other_along():
    ask = "replay", "--where", "true", "--agent", "shop:wild", "--allow", "./child"
    done = cli(*ask, "--timeout", 1, "--json")
    found = {row["verdict"] for row in done.rows}, len(done.rows), done.status
    assert found == ({"fixed", "reproduced", "hung", "crashed"}, 30, 1)
    assert sql("select cause from replays where verdict in ('hung', 'crashed') order by 1") == [
        ("no end within 1 s, at shop.py:29 in wild",),
        ("the process died (Segmentation fault), at shop.py:31 in wild",),
        ("the process died (exit status 3)",),
    ]
    eventually(lambda: is_running(Path("child").read_text()), False)


def is_running(pid):
    try:
        return psutil.Process(int(pid)).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def test_the_python_interface_gives_back_the_values_from_its_workers():
    results = runreel.replay_cohort("true", "shop:handle")
    assert (type(results[0].exception), results[1].output, len(results)) == (KeyError, 5, 30)
    with pytest.raises(runreel.RunreelError, match="cannot import"):
        runreel.replay_cohort("true", lambda order: 5, workers=2)


def test_divergences_are_grouped_by_cause():
    done = cli("replay", "--where", "true", "--agent", "shop:renumbered")
    assert done.out.splitlines()[0] == (
        "30 diverged: tool find, shop.py:20: the call differs from the recorded one in order"
    )
    assert done.out.count("such as") == 1


def test_good_runs_beside_the_failures_show_a_regression_in_the_junit_report():
    ask = "replay", "--where", "failed", "--agent", "shop:careless", "--junit", "out/report.xml"
    assert cli(*ask).status == 0
    done = cli(*ask, "--good", 100)
    assert (done.status, done.err) == (1, "30 runs: 23 reproduced, 6 fixed, 1 regressed\n")
    assert done.out.startswith("1 regressed: exception: ZeroDivisionError")
    suite = ElementTree.parse("out/report.xml").find("testsuite")
    assert (suite.get("tests"), suite.get("failures"), len(suite)) == ("30", "1", 30)
    assert "ZeroDivisionError" in suite.find("testcase/failure").get("message")
    assert len(cli(*ask, "--good", 4, "--json").rows) == 10

    cli("replay", "--where", "failed", "--agent", "shop:hostile", "--junit", "hostile.xml")
    assert "\\x00<&>\\x1b" in ElementTree.parse("hostile.xml").find(".//failure").text


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_a_stopped_replay_leaves_no_worker_and_resumes_on_request(how):
    ask = ["replay", "--where", "true", "--agent", "shop:slow", "--workers", "1", "--json"]
    ask += ["--allow", "./waiting"]
    assert "no earlier replay" in cli(*ask, "--resume").err
    with subprocess.Popen([sys.executable, "-m", "runreel", *ask], stdout=subprocess.PIPE) as job:
        eventually(lambda: Path("waiting").exists() and bool(Path("waiting").read_text()), True)
        job.send_signal(how)
    eventually(lambda: is_running(Path("waiting").read_text()), False)
    if how == signal.SIGINT:
        Path("go").touch()
        ((stored,),) = sql("select count(*) from replays")
        done = cli(*ask, "--resume")
        assert 0 < stored < 30
        assert (len(done.rows), done.err.splitlines()[-1]) == (
            30 - stored,
            "30 runs: 30 reproduced",
        )
        query = "select count(*), count(distinct run_id), count(distinct replay_id) from replays"
        assert sql(query) == [(30, 30, 1)]
        assert cli(*ask, "--resume").status == 1  # the failures from before still count


@pytest.mark.parametrize("workers", ["0", "1"])
def test_sigterm_leaves_no_temporary_folder_and_keeps_the_verdicts_so_far(workers):
    temporary = Path("temporary").absolute()
    temporary.mkdir()
    ask = ["replay", "--where", "true", "--agent", "shop:slow", "--workers", workers]
    command = [sys.executable, "-m", "runreel", *ask, "--allow", "./waiting"]
    environment = os.environ | {"TMPDIR": str(temporary)}
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, env=environment) as job:
        try:
            eventually(lambda: Path("waiting").exists(), True)
            assert list(temporary.glob("runreel-*"))
        finally:
            job.terminate()
    assert list(temporary.iterdir()) == []
    assert job.returncode == 143
    assert 0 < sql("select count(*) from replays")[0][0] < 30


def test_each_services_agent_comes_from_the_settings():
    Path("runreel.toml").write_text('[services.default]\nagent = "shop:fixed"')
    assert cli("replay", "--where", "failed").status == 0
    assert sql("select distinct agent, verdict from replays") == [("shop:fixed", "fixed")]


def test_a_failure_by_a_rule_that_is_unknown_here_is_not_called_fixed(monkeypatch):
    Path("house.py").write_text("def pricey(run): return run.output == 5")
    ask = "replay", "--where", "failed and error is null", "--agent", "shop:free", "--json"
    Path("shop.py").write_text(SHOP + "def free(order): return 0 * fixed(order)")
    monkeypatch.setenv("RUNREEL_RULES", "house:pricey")
    assert runreel_process("reflag").status == 0
    assert {row["verdict"] for row in runreel_process(*ask).rows} == {"fixed"}
    monkeypatch.delenv("RUNREEL_RULES")
    assert {(row["verdict"], row["failed"]) for row in cli(*ask).rows} == {("changed", True)}


@pytest.mark.long
def test_git_bisect_finds_the_bad_commit_and_skips_one_that_cannot_be_judged():
    def git(*arguments):
        done = spawn("git", "-c", "user.name=t", "-c", "user.email=t@example.com", *arguments)
        assert done.status == 0, done.out + done.err
        return done.out

    assert cli("export", "--where", "failed", "--to", "cohort").status == 0
    git("init", "-q")
    good = SHOP.replace('find(order)["price"]', 'find(order).get("price")')
    versions = [good] * 3 + [
        "def broken(",
        good.replace("(order).get", "(-1).get"),
        good,
        SHOP,
        SHOP,
    ]
    for number, source in enumerate(versions):
        Path("shop.py").write_text(f"{source}# {number}\n")
        git("add", "shop.py")
        git("commit", "-qm", f"version {number}")
    git("bisect", "start", "HEAD", "HEAD~7")
    command = [sys.executable, "-m", "runreel", "replay", "--from", "cohort", "--agent"]
    git("bisect", "run", *command, "shop:handle")
    log = git("bisect", "log").splitlines()
    assert log[-1].startswith("# first bad commit") and log[-1].endswith("version 6")
    assert any(line.startswith("# skip") for line in log)

    git("bisect", "reset", "HEAD")
    ask = [*command[3:], "shop:handle", "--bisect"]
    for source, status in zip(versions[2:7], (0, 125, 125, 0, 1), strict=True):
        Path("shop.py").write_text(source)
        assert runreel_process(*ask).status == status
    assert runreel_process(*ask, "--from", "nowhere").status == 128
