import datetime as dt

import pytest

from runreel import settings
from runreel.warehouse.analysis.intervals import Rate, newcombe, wilson
from runreel.warehouse.reader import Warehouse
from tests.kit.commands import cli

MONDAY = dt.datetime(2024, 3, 4, tzinfo=dt.UTC)


def runs(count, bugs=None, day=0, **columns):
    """A day's runs, with each bug's failures spread evenly among them."""
    signatures = [None] * count
    for offset, (bug, times) in enumerate((bugs or {}).items()):
        for each in range(times):
            signatures[signatures.index(None, each * count // times + offset)] = bug
    return [
        {"service": "shop", "failed": bool(bug), "signature": bug}
        | {"started_at": MONDAY + dt.timedelta(days=day + at / count)}
        | columns
        for at, bug in enumerate(signatures)
    ]


def store(*groups):
    rows = [row for group in groups for row in group]
    numbered = [row | {"run_id": f"run-{at:05}"} for at, row in enumerate(rows)]
    Warehouse(settings.load()).writer.append("runs", numbered)


def report(*arguments, columns):
    done = cli(*arguments, "--json")
    assert done.status == 0, done.err
    return [tuple(row[name] for name in columns.split()) for row in done.rows]


def test_intervals_match_newcombes_published_examples():
    assert wilson(Rate(81, 263)) == pytest.approx((0.2553, 0.3662), abs=1e-4)
    assert wilson(Rate(0, 20)) == (0, pytest.approx(0.1611, abs=1e-4))
    assert wilson(Rate(29, 29)) == (pytest.approx(0.8830, abs=1e-4), 1)
    assert newcombe(Rate(48, 80), Rate(56, 70)) == pytest.approx((0.0524, 0.3339), abs=1e-4)
    assert newcombe(Rate(0, 20), Rate(0, 10)) == pytest.approx((-0.1611, 0.2775), abs=1e-4)


def test_failures_are_grouped_by_lists_times_and_tags_without_forks():
    store(
        runs(4, {"a": 1}, models=["m", "n"], tools=["x", "y"], tags={"it's": "1"}),
        runs(2, day=30, models=["m"], tools=[]),
        runs(5, {"a": 5}, models=["m"], tools=["x"], forked_from="run-00000"),
    )
    assert report("failures", "--by", "model,tool", columns="model tool runs failures") == [
        *((model, tool, 4, 1) for model in "mn" for tool in "xy"),
        ("m", None, 2, 0),
    ]
    assert report("failures", "--by", "week,month,tags.it's", columns="week month tags.it's") == [
        ("2024-03-04", "2024-03-01", "1"),
        ("2024-04-01", "2024-04-01", None),
    ]
    assert "16.7%  3.0% to 56.4%" in cli("failures", "--by", "service,service").out
    assert report("clusters", columns="runs") == [(1,)]


def test_two_versions_are_compared_in_each_group():
    store(
        runs(400, {"old": 8}, version="1"),
        runs(400, {"old": 8, "new": 32}, version="2'"),
        runs(20, {"x": 1}, version="1", service="small"),
        runs(20, {"x": 3}, version="2'", service="small"),
        runs(9, version="1", service="retired"),
    )
    compare = "failures", "--compare", "1", "2'"
    assert report(*compare, columns="service runs_b difference change") == [
        ("shop", 400, pytest.approx(0.08), "worse"),
        ("small", 20, pytest.approx(0.1), "within chance"),
        ("retired", 0, None, None),
    ]
    by_cause = *compare, "--by", "signature", "--where", "service = 'shop'"
    assert report(*by_cause, columns="signature failure_rate_a failure_rate_b change") == [
        ("new", 0, 0.08, "worse"),
        ("old", 0.02, 0.02, "within chance"),
    ]
    text = cli("failures", "--compare", "2'", "1").out
    assert all(words in text for words in ("B fails less", "not distinguishable", "no runs"))
    for arguments, cause in [
        (["1", "3"], "version '3' has no runs; the newest that have some are '1'"),
        (["1", "2'", "--where", "service = 'retired'"], "no runs that meet --where"),
        (["1", "1"], "two different versions"),
        (["1", "2'", "--by", "version"], "leave version out"),
    ]:
        done = cli("failures", "--compare", *arguments)
        assert (done.status, cause in done.err) == (2, True), done.err


def test_trends_follow_rates_and_not_counts():
    before = {"steady": 4, "rising": 2, "falling": 20, "gone": 6}
    # The last day has ten times the traffic, so even the falling cause has more runs than before.
    last = {"steady": 40, "rising": 150, "falling": 40, "new": 1}
    store(
        *(runs(200, before, day, version="9") for day in range(10)),
        runs(2000, last, 10, version="10"),
        runs(3, {"imported": 2}, service="other", started_at=None),
    )
    assert report("clusters", columns="signature trend runs versions") == [
        ("new", "new", 1, ["10"]),
        ("rising", "rising", 170, ["9", "10"]),
        ("steady", "steady", 80, ["9", "10"]),
        ("falling", "falling", 240, ["9", "10"]),
        ("gone", "gone", 60, ["9"]),
        ("imported", None, 2, []),
    ]
    narrowed = "clusters", "--where", "failed and version = '10'", "--limit", "3"
    assert report(*narrowed, columns="trend runs") == [("new", 1), ("rising", 150), ("steady", 40)]


def test_a_cause_that_began_with_todays_release_is_new_in_a_young_warehouse():
    store(runs(400, {"old": 10})[:200], runs(800, {"old": 10, "released": 40}, 0.5)[:400])
    assert report("clusters", "--limit", "1", columns="signature trend") == [("released", "new")]


def test_a_cluster_id_selects_exactly_its_runs():
    hostile = "it's \x1b[2J\n --"
    store(
        runs(6, {hostile: 2, "other": 1}),
        runs(3, {hostile: 3}, service="bank"),
        runs(1, {hostile: 1}, forked_from="run-00000"),
    )
    found = cli("clusters", "--json").rows
    assert len({row["cluster"] for row in found}) == 3
    for row in found:
        members = cli("runs", "--cluster", row["cluster"], "--json").rows
        assert [(m["service"], m["signature"]) for m in members] == row["runs"] * [
            (row["service"], row["signature"])
        ]
        assert row["sample"] == members[0]["run_id"]
        assert (row["first_seen"], row["last_seen"]) == tuple(
            members[at]["started_at"] for at in (-1, 0)
        )
    done = cli("clusters")
    assert "it's \\x1b[2J\\n --" in done.out
    assert f"runreel replay --cluster {found[0]['cluster']}" in done.err
    assert cli("runs", "--json", "--cluster", found[0]["cluster"], "--where", "false").out == ""
    assert "no cluster has the id" in cli("runs", "--cluster", "0" * 8).err
    assert "is not a cluster id" in cli("runs", "--cluster", "' OR true --").err


def test_an_empty_warehouse_has_no_clusters():
    assert (cli("clusters").out, cli("clusters", "--json").out) == ("No run has failed.\n", "")
