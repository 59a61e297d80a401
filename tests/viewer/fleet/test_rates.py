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
