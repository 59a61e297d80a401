"""The list of runs, in a real browser."""

import pytest

from tests.kit.commands import cli
from tests.viewer.scenes import order, shop, store

PLACE = """() => {
    const focused = document.activeElement, main = document.querySelector("main");
    return [focused.name || focused.textContent, main.scrollTop];
}"""


def many():
    store({f"run-{n:02}": order(n, f"Order {n}", service=f"shop{n % 3}") for n in range(60)})


def enter(tab, name, text):
    tab.page.fill(f"[name={name}]", text)
    tab.page.keyboard.press("Enter")
    return tab.settled()


def back(tab, selector):
    tab.page.go_back()
    tab.page.wait_for_selector(selector)
    return tab.settled()


def test_text_from_the_screen_is_found_and_an_empty_result_offers_the_steps(tab, address):
    asked = {"question": 'Why is "C:\\temp"\nfull, José?'}
    store({"odd": order(0, asked), "plain": order(1, {"question": "Hi"})})
    (shown,) = set(tab.open(address + "runs").texts("tbody a")) - {"Hi"}
    for text in (shown.replace("\n", " "), "josé WHY", '"is full"  ', "question"):
        found = enter(tab, "q", text).texts("tbody a")
        assert found == ([] if text[0] in '"q' else [shown]), text
    assert enter(tab, "q", "Shop hi").click("text=Filter by the service").texts("tbody a") == ["Hi"]
    assert "steps were not searched" in enter(tab, "q", "days josé").text(".empty")
    assert tab.click("text=Search the steps too").texts("tbody a") == [shown]


def test_a_bad_condition_shows_what_to_type_and_the_columns(tab, address):
    store(shop())
    tab.open(address + "runs")
    for typed, meant, found in [
        ("service = shop", "service = 'shop'", "30 runs"),
        ("flags != 'loop'", "NOT list_contains(flags, 'loop')", "30 runs"),
        ("WHERE failed", "failed", "8 runs"),
        ("error = NULL", "error IS NULL", "22 runs"),
    ]:
        assert enter(tab, "where", typed).text(".meant") == meant
        assert "Error" not in tab.text()
        assert "NULL" in typed or "step_count" in tab.texts(".columns button")
        assert found in tab.click(".meant").text(".head")
    assert all("400" in fault for fault in tab.faults)
    tab.faults.clear()


def test_back_returns_to_the_row_that_was_opened(tab, address):
    many()
    row = tab.open(address + "runs?outcome=unlabelled").page.locator("tbody a").nth(40)
    row.focus()
    name, scroll = place = tab.page.evaluate(PLACE)
    assert name == "Order 19" and scroll > 1000
    row.click()
    tab.page.wait_for_selector(".conversation")
    assert back(tab, "table.runs").page.evaluate(PLACE) == place
    tab.page.reload()
    assert tab.settled().page.evaluate(PLACE) == place

    tab.page.keyboard.press("j")
    tab.page.keyboard.press("Enter")
    tab.page.wait_for_selector(".conversation")
    name, scroll = tab.click(".actions >> text=List").page.evaluate(PLACE)
    assert name == "Order 18" and scroll > 1000
    assert tab.click("text=Older").page.evaluate(PLACE)[1] == 0


@pytest.mark.long
def test_back_to_a_row_that_has_left_the_list_goes_to_the_next(tab, address, site):
    many()
    tab.open(address + "runs?outcome=unlabelled").click("text=Order 19")
    site.label("run-19", True)
    site.catch_up(None)
    assert back(tab, "table.runs").page.evaluate(PLACE)[0] == "Order 18"


@pytest.mark.long
def test_arrow_keys_go_on_through_a_dropdown_and_back_keeps_any_pages_scroll(tab, address):
    many()
    for page in ("runs", ""):
        tab.open(address + page).page.wait_for_selector("option[value=shop2]", state="attached")
        tab.page.focus("select[name=service]")
        for service in ("shop0", "shop1", "shop2"):
            tab.page.keyboard.press("ArrowDown")
            assert tab.settled().page.evaluate(PLACE)[0] == "service"
            assert f"service={service}" in tab.page.url
    tab.page.set_viewport_size({"width": 390, "height": 300})
    tab.open(address).page.evaluate("document.querySelector('main').scrollTop = 150")
    tab.click(".top >> text=Replays")
    assert back(tab, "select[name=service]").page.evaluate(PLACE)[1] == 150


@pytest.mark.long
def test_on_a_phone_the_runs_fill_the_screen(tab, address):
    many()
    tab.page.set_viewport_size({"width": 390, "height": 720})
    first = tab.open(address + "runs").page.locator("tbody tr").first.bounding_box()
    assert first["y"] < 160 and first["x"] == 0 and first["width"] > 370
    assert tab.page.evaluate("document.querySelector('main').scrollWidth") <= 390
    tab.click(".folder").page.select_option("[name=outcome]", "good")
    assert tab.settled().text(".folder") == "Filters · 1"


@pytest.mark.long
def test_a_clusters_list_shows_the_name_of_its_cause(tab, address):
    store(shop())
    (found,) = cli("clusters", "--json").rows
    listed = f"{address}runs?cluster={found['cluster']}"
    assert found["signature"] in tab.open(listed).text(".chip")
    assert cli("cause", found["cluster"], "--name", "No delivery date").status == 0
    assert "No delivery date" in tab.open(listed).text(".chip")
