from tests.kit.commands import eventually, sql
from tests.viewer.scenes import shop, store, with_background

CURRENT = ".card[aria-current]"
MARK_IS_SEEN = """async () => {
    for (const _ of [1, 2, 3]) await new Promise(requestAnimationFrame);
    const bottom = (selector) => document.querySelector(selector)?.getBoundingClientRect().bottom;
    return bottom(".tick[aria-current]") <= bottom(".ticks") + 1;
}"""


def in_view(tab, selector):
    box = tab.page.locator(selector).bounding_box()
    return 0 <= box["y"] < tab.page.viewport_size["height"] - 50


def test_from_the_fleet_to_a_cluster_a_run_its_flagged_step_and_a_comparison(tab, address):
    assert "No runs yet" in tab.open(address).text()
    assert "No replays yet" in tab.click("nav >> text=Replays").text()
    diverged = {"verdict": "diverged", "cause": "find has other arguments", "divergence_step": 2}
    diverged["divergence"] = 'at step 2 (tool find): they differ\n  - id: "A"\n  + id: "a"'
    store(shop(), [{"run_id": f"run-{n}"} | diverged for n in (22, 23)])

    tab.click("nav >> text=Fleet")
    assert tab.texts(".tile strong")[:2] == ["30", "26.7%"]
    assert all(each in tab.text(".release") for each in ("Fails more", "2 80.0%", "KeyError"))
    assert tab.click(".bar[title*='1 of 1 run failed']").texts("tbody code") == ["run-22"]
    tab.page.go_back()
    tab.settled().click(".cluster")
    assert tab.texts("tbody code") == [f"run-{n}" for n in range(29, 21, -1)]
    assert "runreel replay --cluster " in tab.text(".command")

    tab.click("text=kettle now")
    assert tab.page.get_attribute(CURRENT, "data-step") == "2"
    assert "KeyError: 'days'" in tab.text(f"{CURRENT} .evidence")
    tab.page.keyboard.press("k")
    tab.page.keyboard.press("r")
    assert "api.openai.com/v1/chat/completions → 200" in tab.settled().text(f"{CURRENT} .raw")

    tab.page.keyboard.press("c")
    assert tab.settled().texts(".heads .title code") == ["run-25", "run-05"]
    assert "kettle" in tab.text(".pair:has-text('First difference')")
    assert "KeyError" in tab.text(".pair[aria-current]:has-text('part here') .diff")

    assert "find has other arguments2 runs" in tab.click("nav >> text=Replays").text(".group")
    assert tab.click(".group header a").texts("tbody code") == ["run-23", "run-22"]
    tab.page.go_back()
    assert '+ id: "a"' in tab.settled().click("text=with its replay").text(".pair[aria-current]")


def test_a_filter_is_an_address_and_one_key_labels_a_run_and_goes_on(tab, address):
    store(shop())
    tab.open(f"{address}runs").page.fill("[name=where]", "colour = 1")
    assert "colour" in tab.click("text=Apply").text(".problem")
    assert "400" in tab.faults.pop()
    tab.page.fill("[name=where]", "labels['success'] IS NULL")
    tab.page.fill("[name=q]", "KETTLE")
    tab.click("text=Apply")
    assert tab.open(tab.page.url).texts("tbody code") == ["run-25", "run-05"]

    tab.click("tbody a").page.keyboard.press("g")
    tab.page.wait_for_selector(".id:text('run-05')")
    tab.page.keyboard.press("b")
    tab.page.wait_for_selector("[aria-pressed=true]:text('Bad')")
    assert tab.text(".title .pill") == "Failed"
    labelled = "select run_id, labels['success'] from runs where cardinality(labels) > 0 order by 1"
    eventually(lambda: sql(labelled), [("run-05", "false"), ("run-25", "true")])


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
