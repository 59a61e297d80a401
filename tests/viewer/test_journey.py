import pytest

from runreel.schemas.messages import Batch
from tests.kit.commands import eventually, sql
from tests.viewer.scenes import shop, store

CURRENT = ".card[aria-current]"
LAG = ".tile:has-text('Pipeline lag')"
DIVERGED = {"verdict": "diverged", "cause": "find has other arguments", "divergence_step": 2} | {
    "divergence": 'at step 2 (tool find): they differ\n  - id: "A"\n  + id: "a"'
}
REPLAYS = [{"run_id": f"run-{n}"} | DIVERGED for n in (22, 23)]


def test_from_the_fleet_to_a_cluster_a_run_its_flagged_step_and_a_comparison(tab, address):
    assert "No runs yet" in tab.open(address).text()
    assert "No replays yet" in tab.click("nav >> text=Replays").text()
    store(shop(), REPLAYS)
    journey(tab)


@pytest.mark.servers
def test_the_same_journey_over_kafka_and_s3_with_the_lag_and_a_label(pipeline, tab, address):
    def lag():
        tab.open(address)
        return tab.text(f"{LAG} strong"), tab.text(f"{LAG} small")

    first, *others = (Batch(run_id=i, events=tuple(events)) for i, events in shop().items())
    store({first.run_id: first.events})
    pipeline.send(*others)
    eventually(lag, ("29 messages", "stream is not running · sink is not running"))
    pipeline.start("stream", "sink")
    eventually(lambda: sql("select count(*) from runs"), [(30,)])
    eventually(lag, ("0 messages", "stream 0 · sink 0"))
    store({}, REPLAYS)
    journey(tab)

    tab.open(f"{address}run?id=run-03").page.keyboard.press("b")
    labelled = "select run_id, failed from runs where labels['success'] = 'false'"
    eventually(lambda: sql(labelled), [("run-03", True)])
    assert tab.open(address).texts(".tile strong")[:2] == ["30", "30.0%"]


def journey(tab):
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
