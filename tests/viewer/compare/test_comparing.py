import pytest

from runreel.stream import derive
from runreel.stream.trajectories.readings import read_steps
from runreel.viewer import stored
from runreel.viewer.compare import comparing
from runreel.viewer.drawing import Drawing
from tests.kit.runs import ended, reply, started, step
from tests.viewer.scenes import order, store


def drawn(*steps):
    run = derive.trajectory("a", [started(), *steps, ended(len(steps))])
    return Drawing(run, read_steps(run))


def calling(names):
    return drawn(*(step(seq, name, {}) for seq, name in enumerate(names, 1)))


@pytest.mark.parametrize(
    ("a", "b", "expected"),
    [
        ("abc", "abc", "aa bb cc"),
        ("abcd", "acd", "aa b- cc dd"),
        ("ad", "abd", "aa -b dd"),
        ("abd", "acd", "aa bc dd"),
        ("", "a", "-a"),
    ],
)
def test_steps_are_aligned_around_what_one_run_lacks(a, b, expected):
    rows = comparing.with_run(calling(a), calling(b))["rows"][1:-1]
    pairs = ["".join(row[side]["name"] if row[side] else "-" for side in "ab") for row in rows]
    assert " ".join(pairs) == expected
    assert [row["change"] for row in rows] == ["same" if x == y else "path" for x, y in pairs]


def test_a_missing_field_is_told_from_a_different_value():
    usual = drawn(step(1, result={"id": 1, "days": 2}))
    other_id, no_days = ["- output.id: 1", "+ output.id: 2"], ["- output.days: 2"]
    for result, expected in [
        ({"id": 2, "days": 2}, ("text", other_id, [])),
        ({"id": 2}, ("path", other_id + no_days, no_days)),
    ]:
        row = comparing.with_run(usual, drawn(step(1, result=result)))["rows"][1]
        assert (row["change"], row["diff"], row["lone"]) == expected


@pytest.mark.parametrize("brief", [True, False])
def test_runs_part_where_the_model_chose_another_tool(site, monkeypatch, brief):
    monkeypatch.setattr(stored, "is_brief", lambda run: brief)
    calls = {"a": {"find": '{"id": 1}'}, "b": {"find": '{"id": 2}'}, "c": {"cancel": '{"id": 1}'}}
    store({name: [started(), reply(1, None, own), ended(1)] for name, own in calls.items()})
    changes = [site.answer("compare", {"a": "a", "b": b})["rows"][1]["change"] for b in "abc"]
    assert changes == ["same", "text", "path"]


def test_a_replay_that_forked_is_compared_by_its_fork_which_the_fleet_leaves_out(site):
    fork = order(1, "Hi", attributes={"forked_from": "a"})
    verdict = {"run_id": "a", "verdict": "fixed", "fork_run_id": "fork"}
    store({"a": order(0, "Hi", fails=True), "fork": fork}, [verdict])
    assert site.answer("compare", {"a": "a", "replay": "r1"})["b"]["run_id"] == "fork"
    assert [run["run_id"] for run in site.answer("relatives", {"id": "a"})["forks"]] == ["fork"]
    assert site.answer("fleet", {})["runs"] == 1
    assert "b" not in site.answer("compare", {"a": "a"})
