import json
import shlex
from dataclasses import replace
from pathlib import Path

import pytest

import runreel
from runreel.schemas import values
from runreel.schemas.events import Error, Label
from tests.kit import judges
from tests.kit.commands import cli, runreel_process, script, spawn, sql
from tests.kit.runs import background, ended, reply, started, step
from tests.replayer.causes.planted import Planted
from tests.viewer.scenes import order, store, with_background

CURRENT = ".card[aria-current]"
MARK_IS_SEEN = """async () => {
    for (const _ of [1, 2, 3]) await new Promise(requestAnimationFrame);
    const bottom = (selector) => document.querySelector(selector)?.getBoundingClientRect().bottom;
    return bottom(".tick[aria-current]") <= bottom(".ticks") + 1;
}"""

STEPS_FILL_THE_SCREEN = """() => [50, 380, 718].every(
    (y) => document.elementFromPoint(200, y).closest(".conversation .chunk")?.firstChild
)"""
PATCH = "diff --git a/x.py b/x.py\n--- a/x.py\n+++ b/x.py\n@@ -1 +1 @@\n-x = 1\n+x = 2\n"
BOOKS = """
    import os, sqlite3, subprocess, runreel
    runreel.init(service="books")

    @runreel.agent
    def close():
        sqlite3.connect(":memory:").execute("select 7 as total").fetchall()
        open("rates.csv").read(), os.getenv("REGION")
        subprocess.run(["grep", "no such", "rates.csv"])
        os.close(os.open("stamp", os.O_WRONLY | os.O_CREAT))

    if __name__ == "__main__":
        close()
"""


def in_view(tab, selector):
    box = tab.page.locator(selector).bounding_box()
    return 0 <= box["y"] < tab.page.viewport_size["height"] - 50


def test_a_long_run_opens_at_its_flag_with_little_of_it_in_the_page(tab, address, full):
    count = 10_000 if full else 1200
    failure = Error(type="OSError", message="the disk is full")
    steps = [step(n, lane=f"0.{n % 3}") for n in range(1, count + 1)]
    steps[700] = step(701, result="long " * 2000 + "END", error=failure)
    store({"long": [started(), *steps, ended(count, error=failure)]})
    tab.open(f"{address}run?id=long")
    assert tab.page.get_attribute(CURRENT, "data-step") == "701"
    assert in_view(tab, CURRENT) and in_view(tab, ".tick[aria-current]")
    assert len(tab.texts(".card")) < 40 and len(tab.texts(".tick")) < 120
    assert len(tab.texts(".lanes svg")) == 4
    tab.page.click(f"{CURRENT} .more")
    tab.page.wait_for_selector(f"{CURRENT} pre:has-text('long END')")
    tab.page.eval_on_selector(".conversation", "pane => pane.scrollTop = 0")
    tab.page.wait_for_selector(".card[data-step='1']")
    assert len(tab.texts(".card")) < 20 and "long END" in tab.text(CURRENT)
    tab.page.keyboard.press("End")
    assert "Outcome" in tab.text(CURRENT) and in_view(tab, CURRENT)
    assert tab.text(".tick[aria-current]") == "OSError: the disk is full"
    tab.page.set_viewport_size({"width": 390, "height": 800})
    assert tab.page.evaluate(MARK_IS_SEEN)
    assert tab.page.eval_on_selector("main", "main => main.scrollWidth") == 390


def test_a_run_leads_to_its_sub_agents_and_the_other_turns(tab, address):
    asking = order(0, "First", conversation_id="c")
    asking[2] = replace(asking[2], attributes={"child_run_id": "child"})
    child = order(0, "Inner", conversation_id="c", parent_run_id="first")
    store({"first": asking, "child": child, "second": order(1, "Second", conversation_id="c")})
    tab.open(f"{address}run?id=first")
    assert tab.texts(".related .line span") == ["First", "Second", "Inner"]
    assert tab.texts(".tick .number") == ["1", "2", "↳", "↳", "↳", "3", ""]
    tab.click(".tick[href] >> nth=1")
    assert (tab.text(".id"), tab.page.get_attribute(CURRENT, "data-step")) == ("child", "2")
    tab.click(".about a").page.keyboard.press("]")
    tab.page.wait_for_selector(".id:text('second')")


def test_background_steps_are_one_line_that_opens_and_a_failed_one_stays_in_view(tab, address):
    store({"busy": with_background()})
    tab.open(address).click("nav >> text=Runs").click("tbody tr")
    folds = ["4 background steps", "1 background step"]
    assert tab.texts(".card h3") == [
        "Start",
        folds[0],
        "find",
        "open",
        folds[1],
        *tab.texts(".card h3")[5:],
    ]
    assert tab.texts(".tick .name")[:4] == [folds[0], "find", "open", folds[1]]
    assert tab.text(".fold .facts") == "query ×3, self"
    tab.page.keyboard.press("j")
    tab.page.keyboard.press("r")
    tab.page.wait_for_selector(".fold[open] .card")
    assert tab.texts(".fold .card h3") == ["self", "query", "query", "query"]
    tab.page.keyboard.press("j")
    assert tab.page.get_attribute(CURRENT, "data-step") == "5"


def at(tab, run_id, key=None):
    if key:
        tab.page.keyboard.press(key)
    tab.page.wait_for_selector(f"main:not([aria-busy]) .id:text-is('{run_id}')")


def test_the_list_is_kept_through_labels_and_sub_agents(tab, address):
    runs = {f"run-{n}": order(n, f"Question {n}") for n in range(4)}
    runs["run-1"][2] = replace(runs["run-1"][2], attributes={"child_run_id": "child"})
    store(runs | {"child": order(9, "Inner", service="inner", parent_run_id="run-1")})
    tab.open(f"{address}runs?service=shop&outcome=unlabelled").click("tbody a")
    at(tab, "run-2", "g")
    at(tab, "run-1", "b")
    assert sql("select count(*) from runs where cardinality(labels) > 0") == [(2,)]
    at(tab, "run-2", "p")
    assert tab.text("[aria-pressed=true]") == "Bad"
    assert "its label success is false" in tab.text(".flag:has-text('labelled bad')")
    at(tab, "run-3", "p")
    at(tab, "run-2", "n")
    at(tab, "run-1", "n")

    at(tab.click("text=Open this sub-agent's run"), "child")
    assert "service=shop&outcome=unlabelled" in tab.page.get_attribute("a:text('List')", "href")
    at(tab, "run-0", "n")


def test_code_reads_as_code_raw_opens_in_view_and_a_phone_gives_its_whole_screen(tab, address):
    edit = {"old_string": 'if a:\n    say("é")', "new_string": "pass\n", "path": "C:\\x.py"}
    steps = [reply(1, "So.\n" * 13, {"edit": json.dumps(edit)}), step(2, "edit", edit, PATCH)]
    steps += map(step, range(3, 250))
    store({"coder": [started(), *steps, ended(249, output=values.encode(PATCH).data)]})
    page = tab.open(f"{address}run?id=coder&step=1").page
    assert tab.texts(f"{CURRENT} .block") == [edit["old_string"], edit["new_string"]]
    assert tab.text(f"{CURRENT} .string") == '"C:\\x.py"'
    assert tab.texts("[data-step='2'] .patch[data-side]") == ["-x = 1\n", "+x = 2\n"]

    assert page.locator(CURRENT).bounding_box()["height"] > 450
    page.keyboard.press("r")
    page.wait_for_function(
        "() => document.querySelector('.raw h4')?.getBoundingClientRect().y < 400"
    )
    assert in_view(tab, ".raw h4 >> nth=0") and in_view(tab, f"{CURRENT} .show-raw")
    page.keyboard.press("End")
    assert tab.texts(f"{CURRENT} .patch[data-side]") == ["-x = 1\n", "+x = 2\n"]

    page.set_viewport_size({"width": 390, "height": 720})
    assert in_view(tab.open(f"{address}run?id=coder"), "h1")
    page.mouse.move(200, 600)
    page.mouse.wheel(0, 9000)
    page.wait_for_function(STEPS_FILL_THE_SCREEN)
    assert page.eval_on_selector("main", "main => main.scrollWidth") == 390
    assert in_view(tab.open(f"{address}run?id=coder&step=120"), CURRENT)


@pytest.mark.long
def test_real_coding_agents_edits_and_patches_are_code(tab, address, shared_data):
    assert cli("import", shared_data / "swe-agent", "--service", "coder").status == 0
    for (run_id,) in sql("select run_id from runs"):
        tab.open(f"{address}run?id={run_id}")
        assert any("import" in each and "\n" in each for each in tab.texts(".block"))
        assert not any("\\n" in each for each in tab.texts(".string"))
        assert tab.texts("[data-kind=edge] .patch[data-side=new]") and "\\x0d…" not in tab.text()


@pytest.mark.long
def test_json_that_is_cut_is_still_laid_out_and_text_that_only_begins_like_it_is_not(tab, address):
    texts = [{"code": "x = 1\n" * 30_000}, "[1] first  note\n" * 9000, ["a\nb", "c\nd", 2**70]]
    store({"a": [started(), *(step(n, result=t) for n, t in enumerate(texts, 1)), ended(3)]})
    tab.open(f"{address}run?id=a")
    assert tab.text("[data-step='1'] .block").startswith("x = 1\nx = 1\n")
    assert tab.text("[data-step='2'] [data-role=result] pre").startswith("[1] first  note\n[1]")
    assert tab.texts("[data-step='3'] .block") == ["a\nb", "c\nd"]
    assert str(2**70) in tab.text("[data-step='3']")


@pytest.mark.long
def test_a_recorded_query_file_variable_and_command_and_what_the_watch_saw(tab, address):
    Path("rates.csv").write_text("EUR,1.1\n")
    assert spawn(*script("books.py", BOOKS)).status == 0
    tab.open(f"{address}runs").click("tbody a")
    about = "select 7 as total  ·  rates.csv  ·  $REGION  ·  grep 'no such' rates.csv"
    assert (tab.text(".fold .facts"), tab.text(".fold .pill")) == (about, "exit 1")
    shown = tab.click(".fold summary").texts(".unfolded pre")
    assert {"total\n-----\n7", "EUR,1.1\n", "REGION", "exit 1"} <= set(shown)
    assert [text for text in shown if "{" in text] == []
    assert "Not captureda change to stamp, books.py:10" in tab.text(".about")
    assert "move it into a function with @runreel.tool" in tab.text(".related")


@pytest.mark.long
def test_a_long_runs_background_steps_are_fetched_when_they_are_opened(tab, address):
    asked = (values.encode({"name": f"V{n}"}).data for n in range(1, 1201))
    given = {"attributes": {"background": "variables"}, "response": b'{"value":"on"}'}
    steps = [replace(background(n), request=each, **given) for n, each in enumerate(asked, 1)]
    store({"long": [started(), *steps, ended(1200)]})
    tab.open(f"{address}run?id=long&step=150")
    assert tab.texts("[data-step='150'] pre") == ["V150", "on"] and in_view(
        tab, "[data-step='150']"
    )
    assert len([url for url in tab.requests if "api/parts" in url]) == 2


@pytest.mark.long
def test_why_shows_its_rates_and_the_step_at_fault(tab, address, server, monkeypatch):
    planted = Planted(server, monkeypatch)
    run, code = planted.record(3, 2), planted.module
    assert tab.open(f"{address}run?id={run.run_id}").texts(".fork-rates, .flag") == []

    assert runreel.why(run.run_id, code.handle, check=code.is_right, max_forks=2).step is None
    assert "Unsure" in tab.open(f"{address}run?id={run.run_id}").text(".flag[data-tone=warn]")
    assert "likely" not in tab.text()

    found = runreel.why(run.run_id, code.handle, check=code.is_right)
    tallies = [f"{each.succeeded}/{each.succeeded + each.failed}" for each in found.tried]
    Path("run.html").write_text(cli("show", run.run_id, "--html").out)
    for where in (Path("run.html").absolute().as_uri(), f"{address}run?id={run.run_id}"):
        tab.open(where)
        assert tab.page.get_attribute(CURRENT, "data-step") == str(found.step) == "4"
        assert tab.texts(".fork-rates b") == tab.texts(".tick .fork-rate") == tallies
        assert tab.text(".fork-rates [data-tone=bad] > :last-child") == "4"
        for said in (found.reason, "At least 80% likely", "page 2 careless", "page 2 careful"):
            assert said in tab.text(CURRENT)
    assert "From step 7: failed" in tab.text(".related")
    assert found.successful_fork_id in tab.click("text=Compare with it").page.url


@pytest.mark.long
def test_a_judges_reason_is_beside_its_label_as_a_models_until_overruled(tab, address, server):
    store({"a": order(0, "When?")})
    server.answer = lambda path, body: judges.verdict(False, "It names no day.")
    judge = runreel.Judge("Is there a date?", model="gpt-4o-mini", url=server.url)
    runreel.judge(judge, "true", label="success")
    tab.open(f"{address}run?id=a")
    assert "model's judgementsuccess: no. It names no day." in tab.text(".flag[data-tone=bad]")
    assert "the model gpt-4o-mini" in tab.text(".evidence") and "a date?" in tab.text(".evidence")
    assert "false (a model's)" in tab.text(".about") and ".judge" not in tab.text(".about")
    tab.page.keyboard.press("g")
    tab.page.wait_for_selector(".flag[data-tone=plain]:has-text('no (overruled)')")
    assert (tab.text(".title .pill"), "model's" in tab.text(".about")) == ("Good", False)


@pytest.fixture
def airline_setting():
    Path("runreel.toml").write_text(
        '[services.airline]\nagent = "runreel.examples.airline:converse"'
    )


@pytest.mark.long
def test_the_offered_command_replays_an_imported_run(airline_setting, tab, address, tau_bench):
    Path("one.json").write_text(json.dumps(json.loads(tau_bench.read_text())[:1]))
    assert cli("import", "one.json", "--service", "airline").status == 0
    bad = Label(source="x", name="success", value="0")
    store({"plain": [*order(0, "Hi"), bad], "open": [started(), step(1)]})
    tab.open(f"{address}runs?service=airline").click("tbody a")
    assert "rebuilt" in tab.text(".related") and "labelled bad" in tab.text(".flag")
    done = runreel_process(*shlex.split(tab.text(".command code"))[1:], "--json")
    assert [row["verdict"] for row in done.rows] == ["reproduced"], done.err

    assert "MODULE:FUNCTION" in tab.open(f"{address}run?id=plain").text(".command")
    assert "labelled bad" in tab.text(".flag") and "setting agent" in tab.text(".related")
    assert tab.open(f"{address}run?id=open").texts(".command") == []
    assert "It cannot be replayedThe run has not ended." in tab.text(".related")


@pytest.mark.long
def test_a_label_from_python_replaces_the_viewers_on_the_page(tab, address):
    store({"a": order(0, "Hi")})
    tab.open(f"{address}run?id=a").page.keyboard.press("g")
    tab.page.wait_for_selector("[aria-pressed=true]:text('Good')")
    runreel.label("a", "success", False)
    runreel.flush()
    assert sql("select failed from runs") == [(True,)]
    assert tab.open(f"{address}run?id=a").text("[aria-pressed=true]") == "Bad"
