import datetime as dt

from runreel.schemas import crossings
from runreel.schemas.crossings import Crossing
from runreel.schemas.trajectory import FROM_TRACE
from tests.kit.runs import ended, started, step
from tests.viewer.scenes import BEGAN, store


def run(*crossed, watched=True, lost=None, **fields):
    attributes = {crossings.ATTRIBUTE: crossings.written(crossed)} if watched else {}
    steps = [step(n, inexact="it is too large" if n == lost else None) for n in (1, 2)]
    return [started(at_us=BEGAN, **fields), *steps, ended(2, attributes=attributes)]


def fleet():
    def host(n, line=7):
        return Crossing("network", f"db-{n}:5432", f"shop's.py:{line}")

    runs = {f"whole-{n}": run() for n in range(5)} | {f"db-{n}": run(host(n)) for n in range(3)}
    runs["twice"] = run(host(1), host(2), Crossing("tool", "refund"))
    runs |= {f"large-{n}": run(lost=n) for n in (1, 2)}
    runs |= {"old": run(watched=False), "trace": run(inexact=FROM_TRACE), "open": run()[:-1]}
    runs |= {
        "other": run(service="billing"),
        "fork": run(host(9), attributes={"forked_from": "whole-0"}),
    }
    same, earlier = {"changes": []}, {"replayed_at": dt.datetime(2020, 1, 1, tzinfo=dt.UTC)}
    diverged = {"verdict": "diverged", "cause": "find has other arguments"}
    store(
        runs,
        [
            {"run_id": "whole-0", "verdict": "reproduced"} | same,
            {"run_id": "whole-0"} | diverged | same | earlier,
            {"run_id": "whole-1"} | diverged | same,
            {"run_id": "whole-2", "changes": ["the module shop"]} | diverged,
            {"run_id": "whole-3", "verdict": "reproduced", "assumed": ["a prompt"]} | same,
            {"run_id": "db-0", "verdict": "unreplayable"} | same,
        ],
    )


def test_a_services_runs_are_counted_by_what_they_lack_and_by_replays_of_unchanged_code(site):
    fleet()
    shop, billing = site.answer("coverage", {})["services"]
    counts = {state: each["runs"] for state, each in shop["states"].items()}
    assert counts == {"whole": 5, "unwatched": 1, "imported": 1, "lacking": 6}
    assert shop["replayed"] == {"runs": 3, "reproduced": 1}
    assert [(each["runs"], each["what"]) for each in shop["obstacles"]] == [
        (4, "a connection to db-0:5432, shop's.py:7"),
        (2, "step 1 (tool find): it is too large"),
        (1, "not reproduced by the same code: find has other arguments"),
    ]
    assert (shop["obstacle_count"], billing["obstacles"]) == (4, [])
    assert "@runreel.tool" in shop["obstacles"][0]["remedy"]
    for counted in [*shop["states"].values(), *shop["obstacles"]]:
        assert site.answer("runs", {"where": counted["where"]})["count"] == counted["runs"]
    assert site.answer("coverage", {"since": "2020-01-01"})["services"] == [shop, billing]
    assert site.answer("coverage", {"since": "2030-01-01"})["services"] == []


def test_the_fleet_page_names_the_line_in_the_way_and_leads_to_its_runs(tab, address):
    fleet()
    tab.open(address)
    assert tab.texts(".coverage .pill") == ["1 of 3 reproduced", "Not verified"]
    assert "runreel verify --agent" in tab.text(".verify")
    assert "shop's.py:74 runs" in tab.text(".obstacle")
    assert sorted(tab.click(".obstacle").texts("tbody code")) == ["db-0", "db-1", "db-2", "twice"]
