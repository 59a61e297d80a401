from dataclasses import replace

from runreel.schemas.events import Error
from tests.kit.runs import ended, started, step
from tests.viewer.scenes import order, store, with_background

CURRENT = ".card[aria-current]"
MARK_IS_SEEN = """async () => {
    for (const _ of [1, 2, 3]) await new Promise(requestAnimationFrame);
    const bottom = (selector) => document.querySelector(selector)?.getBoundingClientRect().bottom;
    return bottom(".tick[aria-current]") <= bottom(".ticks") + 1;
}"""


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
