"""The fleet page in Chromium, beside what `runreel clusters` says."""

import pytest

from tests.kit.commands import cli
from tests.kit.fleets import add, listed, ran


def test_the_largest_cluster_is_in_view_though_it_has_no_times(tab, address):
    small = {f"bug {n}": 1 for n in range(24)}
    add(ran("1", 2, 30, small), ran("1", None, bugs={"imported": 40}))
    shown = tab.open(address).texts(".cluster .signature")
    assert "imported" in shown and shown == list(listed())[:6]
    assert "Show all 25 · the others have 19 runs" in tab.text()
    assert "  imported\n" in cli("clusters").out
    largest = listed()["imported"]["cluster"]
    assert f"The largest is {largest}, with 40 runs" in cli("clusters", "--limit", "2").err


def test_a_short_period_still_knows_the_version_before_and_its_causes(tab, address):
    add(ran("1", 72, 40, {"old": 1}), ran("2", 3, 0, {"early": 1}))
    add(ran("2", 0.5, 5, {"old": 6, "late": 2}))
    for period in ("1h", "24h"):
        tab.open(f"{address}?range={period}")
        assert "Fails more" in tab.text(".release") and tab.text(".sides") == "1 2.4% → 2 64.3%"
        assert tab.texts(".debut .signature") == ["late", "early"]
        assert "new" not in tab.text(".cluster:has-text('old') .pill")
    found = listed("--where", "started_at > now() - INTERVAL 1 DAY")
    assert {bug: row["new_in"] for bug, row in found.items()} == {
        "old": None,
        "early": "2",
        "late": "2",
    }


def test_every_new_cause_is_counted_and_a_small_service_that_broke_is_warned_of(tab, address):
    large = [ran(v, 9 - int(v), 20, {"usual": 10}, f"large {n}") for n in range(13) for v in "12"]
    bugs = {f"bug {n}": 1 for n in range(7)}
    add(*large, ran("1", 5, 7, service="tiny"), ran("2", 4, 0, bugs, "tiny"))
    add(ran("1", 3, 0, {"down": 9}, "unreleased"))
    first = tab.open(address).text(".release")
    assert all(each in first for each in ("tiny", "Fails more", "0.0% → 2 100.0%", "7 new causes"))
    assert "Worse in 2" in tab.text(".service:has-text('tiny')")
    assert "3 more services" in tab.text() and "that of unreleased, at 100.0%" in tab.text()
    tab.page.click(".release summary")
    tab.page.wait_for_selector(".rest .debut")
    assert sorted(tab.texts(".debut .signature")) == list(bugs)
    assert "tiny 2 has 7 causes that no older version had" in cli("clusters").err


def test_a_version_that_was_rolled_back_is_said_to_have_stopped(tab, address):
    add(ran("1", 9, 30), ran("2", 5, 2, {"broken": 8}))
    assert "Fails more" in tab.open(address).text(".release")
    add(ran("1", 0.5, 20))
    for period in ("", "?range=1h"):
        said = tab.open(address + period).text(".release")
        assert "Stopped" in said and "have had 20 runs since, and 1 ran last" in said
        assert "Fails more" not in tab.text() and "Worse in" not in tab.text()
    assert listed()["broken"]["trend"] == "gone"
    assert "shop 2 has 1 cause that no older version had, and has stopped" in cli("clusters").err


@pytest.mark.long
def test_a_bar_that_begins_before_the_period_opens_only_the_runs_that_it_counts(tab, address):
    # Bars are a day wide, so the first holds runs from both sides of the period's start.
    add(ran("1", 720.1, 3), ran("1", 719.9, 2), ran("1", 1, 1))
    tab.open(f"{address}?range=30d")
    assert "0 of 2 runs failed" in tab.page.get_attribute(".bar", "title")
    assert (
        len(tab.open(address + tab.page.get_attribute(".bar", "href")[2:]).texts("tbody tr")) == 2
    )


@pytest.mark.long
def test_a_cause_is_named_fixed_seen_to_return_ignored_and_reopened(tab, address):
    def mark(button, **fields):
        tab.page.click(".markable:has-text('KeyError') > button")
        for label, text in fields.items():
            tab.page.fill(f"input[aria-label^={label}]", text)
        tab.page.click(f".marking button:text-is('{button}')")
        tab.page.wait_for_selector(".marking input", state="detached")

    name, version = "<b id=injected>No price", "2'\u00a0b"
    add(ran("1", 9, 10, {"KeyError": 5, "other": 1}))
    tab.open(address)
    mark("Save name", Name=name)
    assert tab.texts(".cluster .called") == [name] and tab.texts("#injected") == []
    assert tab.page.evaluate("document.activeElement.ariaLabel") == f"Mark {name}"
    mark("Mark as fixed", Version=version)
    assert f"fixedin {version}, which has not run yet" in tab.texts(".cluster")[1]

    add(ran(version, 5, 10, {"KeyError": 2}), ran("1", 0.5, 1, {"KeyError": 1}))
    notice = tab.open(f"{address}?range=1h").text(".returns")
    assert "1 fixed cause came back" in notice and f"seen again in 2 runs of {version}" in notice
    assert len(tab.click(".comeback").texts("tbody tr")) == 2

    tab.open(address)
    mark("Ignore")
    assert (tab.text(".returns"), tab.texts(".cluster .signature")) == ("", ["other"])
    assert "9 failed runs" in tab.text(".tiles")
    tab.page.click("summary:text-is('1 ignored cause, 8 runs')")
    mark("Reopen")
    assert [listed()["KeyError"][each] for each in ("name", "state")] == [name, "open"]


@pytest.mark.long
def test_a_mark_that_is_refused_says_why_and_keeps_what_was_typed(tab, address):
    add(ran("1", 1, 0, {"KeyError": 1}))
    tab.open(address).page.click(".markable > button")
    tab.page.fill("input[aria-label^=Version]", " ")
    tab.page.keyboard.press("Enter")
    assert "needs the version that fixes it" in tab.text(".marking .problem")
    assert tab.page.input_value("input[aria-label^=Version]") == " "
    assert "400" in tab.faults.pop()
    tab.page.keyboard.press("Escape")
    assert tab.page.is_hidden(".marking")
