import runreel
from tests.kit.commands import cli, sql
from tests.viewer.scenes import order, store


def test_verdicts_are_grouped_by_cause_with_those_that_passed_last(site):
    found = [("fixed", None)] * 3 + [("diverged", "x")] * 2 + [("diverged", "y")]
    store({"a": order(0, "Hi")}, [{"run_id": "a", "verdict": v, "cause": c} for v, c in found])
    answer = site.answer("replays", {})
    assert [(g["cause"], g["runs"]) for g in answer["groups"]] == [("x", 2), ("y", 1), (None, 3)]
    assert answer["shown"]["group_count"] == 3


def listed(tab, selector):
    """The ids in the list that a link opens."""
    ids = sorted(tab.click(selector).texts("tbody code"))
    tab.page.go_back()
    tab.settled()
    return ids


@runreel.tool
def look_up(number):
    return number


@runreel.agent
def shop(number):
    return look_up(number)


def test_forks_are_counted_as_forks_and_each_link_opens_what_it_counts(tab, address):
    runreel.init(service="shop")
    for number in range(3):
        shop(number)
    assert runreel.flush()
    ask = "replay", "--agent", f"{__name__}:shop", "--workers", 0, "--where"
    done = cli(*ask, "true", "--from-step", 1, "--live-tool", "look_up", "--times", 4)
    assert done.status == 0, done
    forks = sorted(each[-12:] for (each,) in sql("select run_id from runs where forked_from != ''"))

    tab.open(f"{address}replays")
    assert tab.text(".panel h2").startswith("12 forks of 3 runs through ")
    assert tab.text(".group header a") == "12 forks of 3 runs"
    assert len(forks) == 12 and listed(tab, ".tally a") == listed(tab, ".group header a") == forks
    assert tab.click("text=with one of its forks").texts(".heads .title code")[1][-12:] in forks

    assert cli(*ask, "forked_from is not null").status == 0
    assert tab.open(f"{address}replays").text(".group header a") == "12 runs"
    assert listed(tab, ".meter a") == listed(tab, ".group header a") == forks


def test_failures_that_are_reproduced_show_as_still_failing(tab, address):
    runs = {f"run-{n:02}": order(n, "Hi", fails=n < 29) for n in range(42)}
    rows = [{"run_id": i, "verdict": "reproduced", "failed": i < "run-29"} for i in runs]
    store(runs, rows)
    assert tab.open(f"{address}replays").texts(".tally a") == ["29still failing", "13reproduced"]
    assert tab.texts(".tally [data-tone=bad], .group [data-tone=bad]") == ["still failing"] * 2
    assert tab.page.locator(".meter [data-tone=bad][title='29 still failing']").count() == 2
    assert listed(tab, ".tally a") == listed(tab, ".group header a") == [*runs][:29]
    assert listed(tab, ".tally a:has-text('reproduced')") == [*runs][29:]
    assert tab.click("text=with its replay").texts(".heads .pill") == ["Failed", "still failing"]
