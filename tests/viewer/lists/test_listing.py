import shlex

from runreel.viewer import filters
from tests.kit.commands import cli, spawn
from tests.kit.runs import ended, started
from tests.viewer.scenes import order, store


def test_pages_hold_each_run_once_though_no_run_has_a_time(site):
    store({f"r{n:03}": [started(at_us=None), ended(0)] for n in range(120)})
    pages = [site.answer("runs", {"page": page})["runs"] for page in "1234"]
    assert [len(page) for page in pages] == [50, 50, 20, 0]
    assert [run["run_id"] for page in pages for run in page] == [f"r{n:03}" for n in range(120)][
        ::-1
    ]
    assert site.answer("neighbours", {"id": "r050"}) == {"next": "r049", "previous": "r051"}
    assert site.answer("fleet", {})["runs"] == 120


def test_the_replay_command_selects_the_same_runs_through_a_shell(site):
    odd = "a'b\"$(touch x)`touch x`\\!\n\x1b\0 é"
    store({"odd": order(0, odd, service=odd), "plain": order(1, "Hi", tags={"t": "Gold"})})
    for query, expected in [
        ({"service": odd}, ["odd"]),
        ({"q": odd.upper(), "where": "step_count > 0 AND \"status\" != '$x' -- why"}, ["odd"]),
        ({"q": "gold", "since": "2023-11-14T22:14Z", "outcome": "good"}, ["plain"]),
        ({"q": "days"}, []),
        ({"q": "days", "steps": "1"}, ["plain", "odd"]),
    ]:
        found = site.answer("runs", query)
        assert [run["run_id"] for run in found["runs"]] == expected
        assert found["command"].replace("\n", "").isprintable()
        words = spawn("sh", "-c", f"printf '%s\\0' {found['command']}").out.split("\0")
        assert [row["run_id"] for row in cli("runs", "--json", *words[2:-3]).rows] == expected
    assert shlex.split(filters.replay_command({}))[2:4] == ["--where", "true"]
