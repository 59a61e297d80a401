"""Files and variables come from the recording, unless they are code, secret, large or allowed."""

import gc
import gzip
import json
import os
import subprocess
import sys
import time
import zipfile
from contextlib import chdir
from pathlib import Path
from urllib.request import urlopen

import pytest

import runreel
from runreel.producers.capture.surroundings import steps
from runreel.producers.capture.surroundings.steps import LARGEST_FILE
from tests.kit.runs import record

SOURCES = {
    "file": lambda: Path("data/key").read_text()[0],
    "listing": lambda: os.listdir("data").index("key"),  # noqa: PTH208
    "presence": lambda: 1 / Path("data/key").exists(),
    "variable": lambda: os.environ["KNOWN"][0],
    "child": lambda: subprocess.check_output(["cat", "data/key"], stderr=subprocess.STDOUT),
}


def stored(run):
    return b"".join((step.request or b"") + (step.event.response or b"") for step in run.steps)


def names(crossings):
    return [each.what for each in crossings]


@pytest.mark.parametrize("source", SOURCES)
def test_a_world_that_has_healed_still_fails_and_a_real_fix_is_fixed(source, monkeypatch):
    Path("data").mkdir()
    run = record(agent := runreel.agent(read := SOURCES[source]))
    Path("data/key").write_text("there"), monkeypatch.setenv("KNOWN", "yes")

    def retries():
        try:
            return read()
        except Exception:
            return read()

    def mended():
        try:
            return read()
        except Exception:
            return "unknown"

    same = runreel.replay(run, agent)
    assert (same.verdict, same.failed) == ("reproduced", True)
    assert len(same.outdated) == (source != "child")
    assert runreel.replay(run, retries).verdict != "fixed"
    assert (runreel.replay(run, mended).verdict, run.uncaptured) == ("fixed", [])
    if source != "child":
        allowed = runreel.replay(run, agent, allow=["data", "KNOWN"])
        assert (allowed.verdict, allowed.error, len(allowed.live_reads)) == (
            "unreplayable",
            None,
            1,
        )


def test_a_new_test_for_a_file_sees_the_recorded_world_and_a_new_read_is_in_doubt():
    run = record(runreel.agent(lambda: Path("order").read_text()))
    Path("order").write_text("healed"), Path("other").write_text("live")
    careful = runreel.replay(run, lambda: Path("order").exists() and Path("order").read_text())
    assert (careful.verdict, careful.output) == ("fixed", False)
    elsewhere = runreel.replay(run, lambda: Path("other").read_text())
    assert (elsewhere.verdict, names(elsewhere.live_reads)) == ("unreplayable", ["a read of other"])


def test_a_write_is_compared_and_read_back_and_happens_only_if_allowed():
    def save(text="draft"):
        Path("report").write_text(text)
        return text

    run = record(runreel.agent(save))
    Path("report").unlink()
    assert (
        runreel.replay(run, lambda: save() and Path("report").read_text()).verdict == "reproduced"
    )
    assert runreel.replay(run, lambda: save("final")).divergence.diff == (
        '- content: "draft"',
        '+ content: "final"',
    )
    assert runreel.replay(run, lambda: "draft").verdict == "changed"
    assert not Path("report").exists()
    assert runreel.replay(run, save, allow=["report"]).verdict == "reproduced"
    assert Path("report").read_text() == "draft"


def test_a_tracked_file_is_todays_unless_the_run_changed_it():
    def handle():
        before = Path("edited.py").read_text()
        Path("edited.py").write_text(before + "!")
        os.system("sleep 0.02; echo child > generated")
        return [Path(name).read_text() for name in ("rules", "edited.py", "generated")]

    for name in ("rules", "edited.py", "generated"):
        Path(name).write_text("old")
    run = record(runreel.agent(handle))
    for name in ("rules", "edited.py", "generated"):
        Path(name).write_text("new")
    assert runreel.replay(run, handle).output[0] == "old"
    subprocess.run("git init -q && git add . && touch rules", shell=True, check=True)
    assert runreel.replay(run, handle).output == ["new", "old!", "child\n"]


def test_secret_and_large_files_are_named_and_left_out():
    contents = {".env": "A=heliotrope", "id.pem": "heliotrope", "large": "x" * (LARGEST_FILE + 1)}
    contents["account"] = "-----BEGIN PRIVATE KEY-----\nheliotrope"
    for name, content in contents.items():
        Path(name).write_text(content)
    Path("linked").symlink_to(".env")

    def handle(last="x"):
        Path("copy").write_text("x" * LARGEST_FILE + last)
        return [len(Path(name).read_text()) for name in (*contents, "linked")]

    run = record(runreel.agent(handle))
    assert len(stored(run)) < 2000 and b"heliotrope" not in stored(run)
    result = runreel.replay(run, handle)
    assert result.verdict == "reproduced"
    assert names(result.live_reads) == names(run.uncaptured) == [f"a read of {n}" for n in contents]
    assert runreel.replay(run, lambda: handle("y")).verdict == "diverged"


def test_redaction_covers_paths_contents_and_output_and_the_run_replays():
    runreel.init(redact=[r"ann@\w+"])
    Path("ann@home").write_bytes(b"\xff to ann@work")

    def handle():
        Path("sent").write_bytes(Path("ann@home").read_bytes())
        return len(subprocess.check_output(["cat", "sent"]).split())

    run = record(runreel.agent(handle))
    result = runreel.replay(run, handle)
    assert (result.verdict, result.outdated, result.live_reads) == ("reproduced", (), ())
    assert b"ann@" not in stored(run)


def test_a_secret_variable_is_todays_or_a_marker_and_the_runs_own_are_not_recorded(monkeypatch):
    monkeypatch.setenv("DB_PASSWORD", "hunter2"), monkeypatch.setenv("MODE", "before")
    seen = []

    def handle(mode="set"):
        os.environ["MODE"] = mode
        seen.append((os.environ["DB_PASSWORD"], os.getenv("OTHER_TOKEN"), os.environ["MODE"]))

    run = record(runreel.agent(handle))
    assert (b"hunter2" in stored(run), run.uncaptured) == (False, [])
    monkeypatch.setenv("DB_PASSWORD", "today"), monkeypatch.setenv("OTHER_TOKEN", "new")
    assert names(runreel.replay(run, handle).live_reads) == ["the variable DB_PASSWORD"]
    monkeypatch.delenv("DB_PASSWORD")
    assert runreel.replay(run, lambda: handle("other")).verdict == "reproduced"
    assert seen == [("hunter2", None, "set"), ("today", None, "set"), ("_REDACTED_", None, "other")]


def test_a_file_left_open_is_named_and_one_dropped_in_a_cycle_loses_nothing():
    kept = []
    run = record(runreel.agent(lambda: kept.append(Path("open").open("w"))))  # noqa: SIM115
    assert names(run.uncaptured) == ["a change to open"]
    kept.pop().close()

    def dropped():
        class Log:
            def __del__(self):
                self.file.write("last words")
                self.file.close()

        log = Log()
        log.file, log.itself = Path("log").open("w"), log  # noqa: SIM115
        del log
        gc.collect()

    record(runreel.agent(dropped))
    assert Path("log").read_text() == "last words"


def test_what_an_import_or_a_tool_does_is_no_step(monkeypatch):
    Path("late_settings.py").write_text("import os\nTEXT = open('text').read(), os.getenv('A')")
    Path("text").touch(), monkeypatch.syspath_prepend(".")
    tool = runreel.tool(lambda: Path("text").write_text("x"), name="write")
    run = record(runreel.agent(lambda: (__import__("late_settings").TEXT, tool())))
    del sys.modules["late_settings"]
    assert [step.name for step in run.steps] == ["write"]


def test_many_equal_reads_set_off_no_rule_and_past_the_limit_are_left_to_the_watch(monkeypatch):
    monkeypatch.setattr(steps, "MOST_READS", 300)
    run = record(agent := runreel.agent(lambda: [os.getenv("A") for _ in range(400)]))
    assert (len(run.steps), run.flags, names(run.uncaptured)) == (300, {}, ["the variable A"])
    assert runreel.replay(run, agent).verdict == "reproduced"


def test_a_fork_keeps_the_recorded_files_and_calls_its_model_through_urllib(server):
    def handle():
        body = {"model": "gpt-4o-mini", "messages": [{"content": Path("question").read_text()}]}
        with urlopen(f"{server.url}/v1/chat/completions", json.dumps(body).encode()) as response:
            return json.load(response)["choices"][0]["message"]["content"]

    Path("question").write_text("Why?")
    run = record(runreel.agent(handle))
    Path("question").unlink()
    (fork,) = runreel.fork(run.run_id, handle, from_step=2)
    assert (fork.output, b"Why?" in server.requests[1][-1]) == ("Hello.", True)
    assert runreel.replay(fork.fork_run_id, handle).verdict == "reproduced"


def test_a_folder_that_the_run_entered_must_be_there_today():
    def handle():
        with chdir("data"):
            return Path("a").exists()

    failed = record(agent := runreel.agent(handle))
    Path("data").mkdir()
    run = record(agent)
    assert [runreel.replay(each, agent).verdict for each in (failed, run)] == ["reproduced"] * 2
    Path("data").rmdir()
    result = runreel.replay(run, agent)
    assert (result.verdict, "entered the folder data" in result.reason) == ("unreplayable", True)


def test_the_password_in_a_variables_address_is_not_stored(monkeypatch):
    monkeypatch.setenv("DATABASE_URL", "postgresql://shop:hunter2@db/shop")
    run = record(agent := runreel.agent(lambda: os.environ["DATABASE_URL"].partition("@")[2]))
    result = runreel.replay(run, agent)
    assert (b"hunter2" in stored(run), result.output, result.outdated) == (False, "db/shop", ())


def test_a_compressed_file_that_holds_the_time_replays():
    def pack():
        with gzip.open("report.gz", "wt") as file, zipfile.ZipFile("report.zip", "w") as archive:
            file.write("all is well"), archive.writestr("report.txt", "all is well")
        return Path("report.gz").read_bytes()

    run = record(runreel.agent(pack))
    time.sleep(2)  # a zip file's times are that coarse
    assert runreel.replay(run, pack).verdict == "reproduced"
