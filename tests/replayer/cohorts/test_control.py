"""`fixed` and `cleared` need a change to have made the difference, and not a world that healed."""

import json
import sqlite3
import sys
from collections import Counter
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import pytest

import runreel
from runreel.schemas.events import RunEnded
from runreel.stream import derive
from tests.kit.commands import cli, runreel_process, script, spawn, sql
from tests.kit.runs import record

pytestmark = pytest.mark.usefixtures("nothing_else_captured")
SHOP = """
import contextlib, os, pathlib, random, sqlite3, subprocess, sys, runreel

runreel.init()
HERE = pathlib.Path(__file__).parent
KNOWN = set(os.environ.get("KNOWN", "").split())

def row(key):
    with contextlib.closing(sqlite3.connect(HERE / "shop.db")) as database:
        return database.execute("select 1 from known where key = ?", [key]).fetchone()[0]

def file(key): return (HERE / "data" / key).read_text()[0]
def listing(key): return os.listdir("data").index(key)
def presence(key): return 1 / (HERE / "data" / key).exists()
def variable(key): return os.environ["KNOWN"].index(key)
def child(key): return subprocess.check_output(["cat", f"data/{key}"], stderr=subprocess.STDOUT)
def shared(key): return 1 / (key in KNOWN)

SOURCES = {each.__name__: each for each in (row, file, listing, presence, variable, child, shared)}

@runreel.tool
def tell(text): return "told"

@runreel.agent
def handle(source, key, tells):
    tell("looking")
    SOURCES[source](key)
    return tell("found") if tells else "found"

if __name__ == "__main__":
    chance = random.Random(12)
    for number in range(int(sys.argv[1])):
        with contextlib.suppress(Exception):
            handle(chance.choice(list(SOURCES)), f"key{chance.randrange(50)}", number % 2)
"""
FIXED = SHOP.replace(
    "    SOURCES[source](key)", "    with contextlib.suppress(Exception): SOURCES[source](key)"
)
UNRELATED = SHOP + "\ndef unused(): return 'an edit that fixes nothing'\n"
KEYS = [f"key{number}" for number in range(50)]


def git(*arguments):
    done = spawn("git", "-c", "user.name=t", "-c", "user.email=t@example.com", *arguments)
    assert done.status == 0, done.out + done.err


def broken_world(runs):
    Path("data").mkdir()
    with closing(sqlite3.connect("shop.db")) as database:
        database.execute("create table known (key)")
    assert spawn(*script("shop.py", SHOP), runs).status == 0
    git("init", "-q"), git("add", "shop.py"), git("commit", "-qm", "the bug")
    assert sql("select count(*) from runs where failed") == [(runs,)]


def heal(monkeypatch):
    with closing(sqlite3.connect("shop.db")) as database, database:
        database.executemany("insert into known values (?)", [[key] for key in KEYS])
    for key in KEYS:
        Path("data", key).write_text("there")
    monkeypatch.setenv("KNOWN", " ".join(KEYS))


def replayed(*options, agent="shop:handle"):
    return runreel_process("replay", "--where", "failed", "--agent", agent, "--json", *options)


def counts(done):
    return Counter(row["verdict"] for row in done.rows)


def test_a_world_that_has_healed_fixes_no_run(monkeypatch, full):
    broken_world(runs := 1000 if full else 100)
    heal(monkeypatch)
    same = replayed()
    assert (counts(same), same.status) == ({"unreplayable": runs}, 1)
    assert all(row["reason"].startswith("the same code no longer fails") for row in same.rows)
    assert all(row["failed"] and row["changes"] == [] for row in same.rows)

    Path("old.py").write_text(SHOP)
    Path("shop.py").write_text(UNRELATED)
    edited = replayed("--baseline", "HEAD")
    assert (counts(edited), edited.status) == ({"unreplayable": runs}, 1)
    assert all("the baseline does not reproduce" in row["reason"] for row in edited.rows)
    for options in (["--workers", 0], []):
        done = replayed("--baseline", "old:handle", "--limit", 50, *options)
        assert counts(done) == {"unreplayable": 50}

    # With no baseline each read is named. Only a global goes unseen, which shows what it is for.
    source_of = dict(sql("select run_id, input->>'source' from runs"))
    rows = {source_of[row["run_id"]]: row for row in replayed("--limit", 50).rows}
    assert rows.pop("shared")["verdict"] in ("fixed", "cleared")
    assert {row["verdict"] for row in rows.values()} == {"unreplayable"}
    assert {source: row["live_reads"][0].split("key")[0] for source, row in rows.items()} == {
        "row": "a query on shop.db, shop.py:10",
        "file": "a read of data/",
        "listing": "a read of data, shop.py:13",
        "presence": "a read of data/",
        "variable": "the variable KNOWN, shop.py:15",
        "child": "the program cat, shop.py:16",
    }


@pytest.mark.long
def test_a_baseline_that_reproduces_settles_the_doubt_about_live_data():
    broken_world(30)
    Path("shop.py").write_text(FIXED)
    assert "unreplayable" in counts(replayed())
    done = replayed("--baseline", "HEAD")
    assert (counts(done), done.status) == ({"fixed": 15, "cleared": 15}, 0)
    assert sql("select distinct control from replays where verdict = 'fixed' order by 1") == [
        ("baseline",),
        ("code changed",),
    ]
    assert "neither module:function nor a git revision" in replayed("--baseline", "nowhere").err

    assert cli("export", "--where", "failed", "--limit", 6, "--to", "runs").status == 0
    ask = sys.executable, "-m", "pytest", "runs", "--runreel-agent", "shop.py:handle"
    tested = spawn(*ask, "--runreel-baseline", "HEAD", "--runreel-workers")
    assert (tested.status, "6 passed" in tested.out) == (0, True), tested.out


calls = Counter()


@runreel.agent
def moody(period):
    calls["moody"] += 1
    return 1 / (calls["moody"] % period != 1)


@pytest.mark.parametrize("period", [2, 3, 1000])
def test_what_a_baseline_leaves_in_a_global_is_not_taken_for_a_fix(period):
    calls.clear()
    run = record(moody, period)
    calls.clear()
    result = runreel.replay(run, lambda period: moody.__wrapped__(period), baseline=moody)
    assert result.verdict == "unreplayable"


limits = {"retries": 0}


@runreel.agent
def limited(order):
    return order / limits["retries"]


def test_the_same_function_is_known_behind_any_way_of_calling_it(monkeypatch):
    def main(order):
        with runreel.run("main", input={"order": order}):
            limited.__wrapped__(order)

    decorated, in_a_block = record(limited, 6), record(main, 6)
    monkeypatch.setitem(limits, "retries", 3)
    for run, agent in [
        (decorated, limited),
        (decorated, limited.__wrapped__),
        (decorated, lambda order: limited(order)),
        (in_a_block, main),
        (in_a_block, limited.__wrapped__),
    ]:
        result = runreel.replay(run, agent)
        assert (result.verdict, result.changes, result.passed) == ("unreplayable", (), False)
    assert runreel.replay(decorated, lambda order: limited(order + 1)).changes == ("the input",)
    assert runreel.replay(decorated, limited, baseline=limited).verdict == "unreplayable"


def test_a_fix_outside_the_code_can_be_declared(monkeypatch):
    run = record(limited, 6)
    monkeypatch.setitem(limits, "retries", 3)
    result = runreel.replay(run, limited, changed="three retries")
    assert (result.verdict, result.control) == ("fixed", "declared")
    assert result.changes == ("three retries",)


def test_a_declared_variable_explains_only_its_own_read(monkeypatch):
    broken_world(20)
    heal(monkeypatch)
    source_of = dict(sql("select run_id, input->>'source' from runs"))
    rows = replayed("--changed", "KNOWN is set now").rows
    passed = {source_of[row["run_id"]] for row in rows if row["verdict"] != "unreplayable"}
    assert passed == {"variable", "shared"}


def test_a_recording_that_does_not_say_which_code_ran_keeps_its_verdict(monkeypatch):
    run = record(limited, 6)
    events = [replace(e, attributes={}) if isinstance(e, RunEnded) else e for e in run.events]
    old = derive.trajectory(run.run_id, events, run.flags.values())
    monkeypatch.setitem(limits, "retries", 3)
    result = runreel.replay(old, limited)
    assert (result.verdict, result.control, result.changes) == ("fixed", "uncontrolled", None)
    assert old.uncaptured is None


def test_a_divergence_stays_one_when_the_code_is_the_same(monkeypatch):
    ask = runreel.tool(lambda retries: {}, name="ask")
    agent = runreel.agent(lambda: ask(limits["retries"])["days"])
    run = record(agent)
    monkeypatch.setitem(limits, "retries", 3)
    assert runreel.replay(run, agent).verdict == "diverged"


PROMPTED = """
import json, pathlib, runreel, helper, library
EARLY = pathlib.Path("system_prompt.txt").read_text()
runreel.init()

@runreel.agent
def handle(part):
    texts = {"early": lambda: EARLY, "helper": lambda: helper.TEXT, "library": lambda: library.TEXT}
    return texts.get(part, lambda: pathlib.Path(part).read_text())().format(name="Ann")

if __name__ == "__main__":
    for part in ("early", "helper", "library", "prompts/late.md", "tracked.cfg", "data.txt"):
        try: handle(part)
        except KeyError: pass
"""


def test_prompts_modules_and_packages_are_code_and_other_files_are_not(monkeypatch):
    Path("prompts").mkdir(), Path("site-packages/library-1.0.dist-info").mkdir(parents=True)
    monkeypatch.setenv("PYTHONPATH", str(Path("site-packages").absolute()))
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    late = "prompts/late.md", "tracked.cfg", "data.txt"
    early = "system_prompt.txt", "helper.py", "site-packages/library.py"
    for name in (*late, *early):
        Path(name).write_text('TEXT = "Hello {nmae}"\n')
    assert spawn(*script("shop.py", PROMPTED)).status == 0
    git("init", "-q"), git("add", "tracked.cfg")
    Path("shop.py").write_text(PROMPTED, newline="\r\n")  # which is no change
    part_of = dict(sql("select run_id, input->>'part' from runs"))

    def after_mending(names):
        for name in names:
            Path(name).write_text('TEXT = "Hello {name}"\n')
        return {part_of[row["run_id"]]: (row["verdict"], row["changes"]) for row in replayed().rows}

    found = after_mending(late[1:])
    assert found["tracked.cfg"] == ("fixed", ["the file tracked.cfg"])
    assert found["data.txt"] == ("unreplayable", [])
    Path("site-packages/library-1.0.dist-info").rename("site-packages/library-1.1.dist-info")
    found = after_mending([late[0], *early])
    changes = ["the module helper", "the file prompts/late.md", "the file system_prompt.txt"]
    for part in ("early", "helper", "library", "prompts/late.md"):
        assert found[part] == ("fixed", [*changes, "library 1.0 → 1.1"])


REFUNDS = """
import runreel
find = runreel.tool(lambda: {}, name="find")
refund = runreel.tool(lambda amount: "paid", name="refund")
handle = runreel.agent(lambda: refund(find()["price"]))
def careless(): return refund(find().get("price", 999_999))
def rejects_everything(output): return False
if __name__ == "__main__": handle()
"""


def test_a_cleared_run_says_that_the_check_did_not_run_and_fails_strict():
    spawn(*script("shop.py", REFUNDS))
    ask = "replay", "--where", "failed", "--agent", "shop:careless"
    ask += "--check", "shop:rejects_everything"
    done, strict = cli(*ask), cli(*ask, "--strict", "--junit", "report.xml")
    assert (done.status, strict.status) == (0, 1)
    assert "  cleared" in done.out and "the check did not run" in done.out
    assert "1 run cleared without an output, so the check did not run" in done.err
    assert ElementTree.parse("report.xml").find("testsuite").get("failures") == "1"
    assert cli(*ask, "--strict", "--bisect").status == 125

    Path("talk.json").write_text(json.dumps([{"role": "user", "content": "Hello"}]))
    assert cli("import", "talk.json").status == 0
    assert cli("export", "--where", "true", "--to", "runs").status == 0
    testing = sys.executable, "-m", "pytest", "runs", "--runreel-agent", "shop:careless"
    testing += "--runreel-check", "shop:rejects_everything"
    tested, strictly = spawn(*testing), spawn(*testing, "--runreel-strict")
    assert (tested.status, "1 passed, 1 skipped" in tested.out) == (0, True)
    assert "the check did not run" in tested.out
    assert (strictly.status, "2 failed" in strictly.out) == (1, True)


AROUND = """
import asyncio, os, runreel
runreel.init()
WAYS = {
    "outside": lambda: open("../data/order.json").read(),
    "folder": lambda: 1 / os.path.isdir("../data"),
    "in_a_thread": lambda: 1 / asyncio.run(asyncio.to_thread(os.path.exists, "../data")),
    "expanded": lambda: int(os.path.expandvars("$REGION")),
    "named_like_a_prompt": lambda: open("delivery_instructions.json").read(),
}
handle = runreel.agent(lambda way: WAYS[way]())
if __name__ == "__main__":
    for way in WAYS:
        try: handle(way)
        except Exception: pass
"""


@pytest.mark.long
def test_data_is_live_wherever_it_lies_and_the_baseline_meets_the_same(monkeypatch):
    Path("project").mkdir()
    monkeypatch.chdir("project")
    assert spawn(*script("shop.py", AROUND)).status == 0
    git("init", "-q"), git("add", "shop.py"), git("commit", "-qm", "the bug")
    Path("../data").mkdir(), Path("../data/order.json").touch()
    Path("delivery_instructions.json").touch()
    monkeypatch.setenv("REGION", "1")
    Path("shop.py").write_text(AROUND + "# an edit that fixes nothing")
    assert [len(row["live_reads"]) for row in replayed().rows] == [1] * 5
    assert counts(replayed("--baseline", "HEAD")) == {"unreplayable": 5}


def test_the_code_that_ran_is_the_one_that_was_imported(monkeypatch):
    source = "import pathlib, runreel\nhandle = runreel.agent(lambda: 1 / 0)\n"
    deploy = f"pathlib.Path('shop.py').write_text({source.replace('/ 0', '/ 1')!r})"
    spawn(*script("shop.py", f"{source}{deploy}\nhandle()"))
    assert counts(replayed()) == {"fixed": 1}


def test_a_baseline_has_the_old_code_of_an_editable_install(monkeypatch):
    Path("project/tests").mkdir(parents=True)
    monkeypatch.chdir("project")
    source = "import runreel\nhandle = runreel.agent(lambda: 1 / 0)\n"
    spawn(*script("shop.py", source + "if __name__ == '__main__': handle()"))
    Path("tests/keep").touch()
    git("init", "-q"), git("add", "."), git("commit", "-qm", "the bug")
    Path("shop.py").write_text(source.replace("/ 0", "/ 1"))
    finder = f"""
        import importlib.util as util, sys
        class Editable:
            def find_spec(name, *_):
                if name == "shop":
                    return util.spec_from_file_location(name, {str(Path("shop.py").absolute())!r})
        sys.meta_path.append(Editable)
    """
    script("../sitecustomize.py", finder)
    monkeypatch.setenv("PYTHONPATH", str(Path.cwd().parent))
    monkeypatch.chdir("tests")
    assert [row["control"] for row in replayed("--baseline", "HEAD").rows] == ["baseline"]
