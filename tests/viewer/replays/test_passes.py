from tests.viewer.scenes import order, store


def test_verdicts_are_grouped_by_cause_with_those_that_passed_last(site):
    found = [("fixed", None)] * 3 + [("diverged", "x")] * 2 + [("diverged", "y")]
    store({"a": order(0, "Hi")}, [{"run_id": "a", "verdict": v, "cause": c} for v, c in found])
    answer = site.answer("replays", {})
    assert [(g["cause"], g["runs"]) for g in answer["groups"]] == [("x", 2), ("y", 1), (None, 3)]
    assert answer["shown"]["group_count"] == 3
