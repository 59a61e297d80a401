"""A child process is recorded, and in replay is answered without being started."""

import asyncio
import os
import select
import signal
import subprocess
import sys
import tempfile
from pathlib import Path
from subprocess import PIPE

import openai
import pytest
import uvloop

import runreel
from tests.kit.commands import runreel_process, script, spawn
from tests.kit.model_server import completion
from tests.kit.runs import latest, record


def stored(run):
    return b"".join((step.request or b"") + (step.event.response or b"") for step in run.steps)


def replays(function, *arguments):
    """The output of a run that has nothing uncaptured, and reproduces."""
    run = record(agent := runreel.agent(function), *arguments)
    result = runreel.replay(run, agent)
    assert (result.verdict, result.reason, result.error) == ("reproduced", None, None)
    assert run.uncaptured == []
    return result.output


def test_a_command_is_not_run_again_and_a_changed_one_diverges_with_a_diff():
    def mail(word="sent"):
        return subprocess.run(["sh", "-c", f"echo {word} >> mail.log; exit 4"]).returncode

    assert (replays(mail), Path("mail.log").read_text()) == (4, "sent\n")
    assert runreel.replay(latest(), lambda: mail("lost")).divergence.diff == (
        '- command[2]: "echo sent >> mail.log; exit 4"',
        '+ command[2]: "echo lost >> mail.log; exit 4"',
    )


def test_a_timeout_a_killed_group_and_a_pipeline_replay():
    def handle():
        with pytest.raises(subprocess.TimeoutExpired):
            subprocess.run(["sleep", "30"], timeout=0.01, capture_output=True)
        child = subprocess.Popen("echo up; sleep 30", shell=True, stdout=PIPE, process_group=0)
        up = child.stdout.readline()
        os.killpg(os.getpgid(child.pid), signal.SIGKILL)
        with subprocess.Popen(["echo", "piped"], stdout=PIPE) as first:
            piped = subprocess.check_output(["tr", "a-z", "A-Z"], stdin=first.stdout, text=True)
        return up, child.communicate(), child.returncode, piped

    assert replays(handle) == (b"up\n", (b"", None), -9, "PIPED\n")


@pytest.mark.parametrize("run_loop", [asyncio.run, uvloop.run])
def test_an_event_loops_children_replay_with_their_timeouts(run_loop):
    async def one(word):
        child = await asyncio.create_subprocess_exec("tee", "-a", "log", stdin=PIPE, stdout=PIPE)
        child.stdin.write(word.encode() + b"\n")
        line = await child.stdout.readline()
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(child.wait(), 0.02)
        child.terminate()
        return line, await child.wait(), await child.stdout.read()

    async def handle(words="ab"):
        return await asyncio.gather(*map(one, words))

    run_loop(runreel.agent(handle)())
    run = latest()
    result = runreel.replay(run, handle)
    assert (result.verdict, run.uncaptured) == ("reproduced", [])
    assert result.output == [(b"a\n", -15, b""), (b"b\n", -15, b"")]
    assert sorted(Path("log").read_text().split()) == ["a", "b"]

    async def other():
        return await handle("ac")

    assert '+ input: "c\\n"' in runreel.replay(run, other).divergence.diff


def test_secrets_in_the_environment_and_key_files_are_never_stored(monkeypatch):
    monkeypatch.setenv("UNRELATED", "inherited-value")
    Path(".env").write_text("COLOUR=heliotrope")

    def handle(level="1", password="correct-horse-battery"):
        given = {"LEVEL": level, "DB_PASS": password, "UNRELATED": "inherited-value"}
        return subprocess.check_output("echo $LEVEL $DB_PASS", shell=True, env=given).split()[0]

    run = record(runreel.agent(handle))
    assert b"horse" not in stored(run) and b"inherited" not in stored(run)
    assert runreel.replay(run, lambda: handle(password="another")).verdict == "reproduced"
    assert '+ env.LEVEL: "2"' in runreel.replay(run, lambda: handle("2")).divergence.diff
    run = record(runreel.agent(lambda: len(subprocess.getoutput("cat .env"))))
    assert (stored(run), run.uncaptured[0].what) == (b"", "the program cat")


def test_temporary_files_are_part_of_the_command_and_what_the_child_left_is_read_back():
    def handle(text="echo made > result"):
        with tempfile.TemporaryDirectory() as folder, tempfile.NamedTemporaryFile() as file:
            Path(folder, "job.sh").write_text(text + "; echo more > $1")
            subprocess.run(["sh", f"{folder}/job.sh", file.name], cwd=folder, check=True)
            return Path(folder, "result").read_text(), file.read()

    assert replays(handle) == ("made\n", b"more\n")
    other = runreel.replay(latest(), lambda: handle("echo other > result"))
    assert "echo other" in other.divergence.diff[1]


def test_what_goes_past_the_capture_is_named():
    def by_descriptor():
        with subprocess.Popen(["echo", "x"], stdout=PIPE) as child:
            select.select([child.stdout], [], [])

    def own_pipe():
        reading, writing = os.pipe()
        subprocess.run(["echo"], stdout=writing)
        os.close(reading), os.close(writing)

    assert "the descriptor of a child's pipe" in record(runreel.agent(by_descriptor)).unreplayable
    run = record(runreel.agent(own_pipe))
    assert run.uncaptured[0].what == "the program echo"
    assert runreel.replay(run, own_pipe).stopped[0].target == "echo"


def test_a_recording_without_these_kinds_does_not_diverge_for_them(monkeypatch):
    Path("data").write_text("there")
    agent = runreel.agent(lambda: (Path("data").read_text(), os.getenv("REGION")))
    runreel.init(skip_capture=["files", "processes", "variables"])
    run, child = record(agent), record(runreel.agent(lambda: os.system("true")))
    runreel.init()
    result = runreel.replay(run, agent)
    assert (result.verdict, len(result.live_reads), run.steps) == ("reproduced", 2, [])
    assert runreel.replay(child, lambda: os.system("true")).verdict == "unreplayable"


def shell(command):
    return subprocess.getoutput(command)


def test_an_undecorated_tool_in_a_plain_loop_replays_with_no_warning(server, caplog):
    client = openai.OpenAI(base_url=server.url, api_key="key")
    function = {"name": "shell", "arguments": '{"command": "echo x >> log; wc -l < log"}'}
    server.queue.append(completion(None, [{"id": "1", "type": "function", "function": function}]))

    def handle():
        ask = {"model": "gpt-4o-mini", "tools": [{"type": "function", "function": function}]}
        messages = [{"role": "user", "content": "Count"}]
        messages.append(client.chat.completions.create(messages=messages, **ask).choices[0].message)
        result = shell("echo x >> log; wc -l < log")
        messages.append({"role": "tool", "tool_call_id": "1", "content": result})
        return client.chat.completions.create(messages=messages, **ask).choices[0].message.content

    assert (replays(handle), Path("log").read_text(), caplog.messages) == ("Hello.", "x\n", [])


MOVED = """
import os, pathlib, subprocess, sys, runreel
runreel.init()
HERE = pathlib.Path(__file__).resolve().parent

@runreel.agent
def handle(given):
    subprocess.run([sys.executable, "-Sc", "open('out', 'a').write('made')"], cwd=HERE)
    (HERE / "note").write_text(os.environ["REGION"])
    return (HERE / "out").read_text(), open(given).read(), (HERE / "rules.cfg").read_text()

if __name__ == "__main__":
    handle(str(HERE / "note"))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="the kernel's seal needs Linux")
def test_a_run_replays_in_a_sealed_worker_from_another_checkout(monkeypatch, tmp_path):
    Path("rules.cfg").write_text("old")
    assert spawn(*script("shop.py", MOVED), env=os.environ | {"REGION": "eu"}).err == ""
    (tmp_path / "checkout").mkdir()
    monkeypatch.chdir(tmp_path / "checkout")
    script("shop.py", MOVED), Path("rules.cfg").write_text("new")
    spawn("git", "init", "-q"), spawn("git", "add", "rules.cfg")
    (row,) = runreel_process("replay", "--where", "true", "--agent", "shop:handle", "--json").rows
    assert (row["verdict"], row["seal"], row["live_reads"]) == ("changed", "kernel", [])
    assert row["reason"] == 'its output differs - [2]: "old" + [2]: "new"'
    assert row["outdated"] == ["the variable REGION, shop.py:9"]
    assert not (Path("out").exists() or Path("note").exists())
