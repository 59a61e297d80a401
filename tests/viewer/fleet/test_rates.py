import pytest

from runreel.errors import RunreelError
from runreel.viewer.filters import WHEN
from tests.kit.commands import sql
from tests.kit.fleets import add, ran
from tests.viewer.scenes import order, store


def test_the_newest_version_is_the_same_in_any_period(site):
    store({f"r{n}": order(n, "Hi", version=version) for n, version in enumerate("baab")})
    for query in ({}, {"since": "2023-11-14T22:15Z"}):
        (service,) = site.answer("fleet", query)["services"]
        assert (service["release"]["after"]["version"], service["runs"]) == ("a", 2 if query else 4)


def test_a_cause_is_not_new_if_the_old_version_meets_it_during_a_rollout(site):
    store({"a": order(0, "Hi", version="1"), "b": order(1, "Hi", fails=True, version="2")})
    assert len(site.answer("clusters", {})["debuts"]) == 1
    store({"c": order(2, "Hi", fails=True, version="1")})
    assert site.answer("clusters", {})["debuts"] == []


def test_a_canary_that_pauses_and_a_rollouts_last_stragglers_are_no_rollback(site):
    canary = [ran(v, 9 - n - int(v) / 2, 1 if v == "2" else 30) for n in range(8) for v in "12"]
    add(*canary, ran("1", 0.8, 30), ran("2", 8.4, 0, {"bug": 1}))
    add(
        *(ran(v, ago, n, service="bank") for v, ago, n in (("1", 9, 5), ("2", 5, 300), ("1", 4, 2)))
    )
    add(*(ran(v, ago, 20, service="dev") for v, ago in (("1", 9), ("2", 5), (None, 1))))
    assert [each["stopped"] for each in site.answer("fleet", {})["releases"]] == [None] * 3
    assert [each["rolled_back"] for each in site.answer("clusters", {})["debuts"]] == [False]


@pytest.mark.parametrize("hours", [0.5, pytest.param(30, marks=pytest.mark.long), 100])
def test_each_bar_counts_the_runs_of_its_time(site, hours):
    add(*(ran("1", hours * n / 7 + 0.01, 3, {"bug": 1}) for n in range(7)), ran("1", None, 2))
    fleet = site.answer("fleet", {})
    slot = f"(epoch_us({WHEN}) // 1000 - {fleet['start']}) // {fleet['width']}"
    expected = sql(f"SELECT {slot}, count(*), count(signature) FROM runs GROUP BY 1 ORDER BY 1")
    bars = fleet["services"][0]["bars"]
    assert [(bar["slot"], bar["runs"], bar["failures"]) for bar in bars] == expected


@pytest.mark.parametrize("given", [None, {"name": "x"}, {"cluster": "0" * 8, "name": 1}])
def test_a_mark_of_another_shape_is_refused(site, given):
    with pytest.raises(RunreelError, match="send application/json"):
        site.write("cause", given)
