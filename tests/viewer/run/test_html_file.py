"""What the HTML file and a notebook hold of a run, and what they say of the rest."""

import json
from dataclasses import replace
from pathlib import Path

import pytest

import runreel
from runreel.schemas import values
from runreel.schemas.events import Error
from runreel.viewer import document
from tests.kit.commands import cli
from tests.kit.runs import ended, started, step
from tests.viewer.scenes import order, store

LONG = "A line of the report.\n" * 7000 + "THE END"


def opened(tab, run_id):
    Path("run.html").write_text(cli("show", run_id, "--html").out)
    return tab.open(Path("run.html").absolute().as_uri())


def in_a_notebook(tab, run_id):
    Path("notebook.html").write_text(runreel.reproduce(run_id)._repr_html_())
    tab.page.goto(Path("notebook.html").absolute().as_uri())
    return tab.page.frame_locator("iframe")


def family():
    """A step calls `child`. Only its own start ties `grandchild` to that, as in an import."""
    top = order(0, "Outer")
    top[2] = replace(top[2], attributes={"child_run_id": "child"})
    top[-1] = replace(top[-1], output=values.encode(LONG).data)
    below = {"child": ("Inner", "top"), "grandchild": ("Innermost", "child")}
    return {"top": top} | {i: order(0, text, parent_run_id=up) for i, (text, up) in below.items()}


def test_the_file_holds_sub_agents_and_a_long_output_and_pages_down(tab):
    store(family())
    assert "runreel.reproduce('top') has all of it" in cli("show", "top", "--full").err
    page = opened(tab, "top").page
    page.keyboard.press("PageDown")
    page.wait_for_function("() => document.querySelector('.conversation').scrollTop > 100")
    page.click(".card:has(h3:text('Outcome')) .more")
    page.wait_for_selector(".prose:has-text('THE END')")

    page.click("text=Open this sub-agent's run")
    page.wait_for_selector(".id:text-is('child')")
    page.click(".related >> text=Innermost")
    page.wait_for_selector(".conversation >> text=Innermost")
    page.go_back()
    page.click(".about a")
    page.click(".tick[href] >> nth=1")
    page.wait_for_selector(".run:has(.id:text-is('child')) .card[aria-current][data-step='2']")


@pytest.mark.long
def test_what_does_not_fit_is_named_with_the_way_to_get_it(tab, monkeypatch):
    store(family())
    frame = in_a_notebook(tab, "top")
    assert 'runreel.reproduce("child")' in frame.locator("[data-kind=agent].card").text_content()
    frame.locator("h1").click()
    tab.page.keyboard.press("PageDown")
    tab.page.frames[1].wait_for_function("() => document.querySelector('.conversation').scrollTop")

    monkeypatch.setattr(document, "_SUB_AGENTS", 1)
    said = opened(tab, "top").text(".related")
    assert "1 more did not fit. runreel show ID --html" in said and "grandchild" in said


@pytest.mark.long
def test_a_text_too_long_for_any_page_counts_the_rest_and_says_where_it_is(tab, address):
    huge = "word " * 420_000
    error = Error(type="OSError", message="full", traceback="FIRST FRAME\n" + LONG)
    steps = [step(1, result=LONG), step(2, result=huge), step(3, result=huge + "!")]
    store({"big": [started(), *steps, ended(3, error=error)]})

    def unfolded(where, selector):
        card = where.locator(selector)
        card.locator(".more").last.click()
        card.locator(".more").wait_for(state="detached")
        return card.text_content()

    page = tab.open(f"{address}run?id=big").page
    assert "THE END" in unfolded(page, "[data-step='1']")
    assert "FIRST FRAME" in unfolded(page, ".part:has(.role:text('traceback'))")
    said = unfolded(page, "[data-step='2']")
    assert said.endswith(
        '[100,000 more characters]In Python, runreel.reproduce("big").steps[1] has all of it.'
    )
    assert runreel.reproduce("big").steps[1].result == huge

    frame = in_a_notebook(tab, "big")
    said = unfolded(frame, "[data-step='3']")
    assert '[2,000,001 more characters]In Python, runreel.reproduce("big").steps[2]' in said
    frame.locator("[data-step='3'] .show-raw").click()
    assert ".steps[2] has all of it" in frame.locator(".raw .problem").text_content()


@pytest.mark.long
def test_the_timeline_counts_the_steps_of_a_sub_agent_that_it_does_not_list(tab, address):
    child = [started(parent_run_id="top"), *map(step, range(1, 231)), ended(230)]
    store(family() | {"child": child})
    tab.open(f"{address}run?id=top").page.keyboard.press("End")
    tab.click('.tick:has-text("30 more steps")')
    assert tab.text(".id") == "child"
    held = cli("show", "top", "--html").out.partition('id="recorded">')[2].partition("</script>")[0]
    assert len(json.loads(held)["sub_agents"][0]["run"]["steps"]) == 230
