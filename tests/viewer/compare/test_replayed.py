"""Compare with real replays and forks, and with rows that do not say what was matched."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa
import pytest

import runreel
from runreel.replayer.matching.alignment import as_ranges, in_ranges
from runreel.sinks import tables
from tests.kit.commands import sql
from tests.kit.runs import ended, latest, started, step
from tests.viewer.compare import programs
from tests.viewer.compare.programs import PROGRAMS, Call, tool
from tests.viewer.scenes import order, store

FIRST = ".pair:has(.pill:text('First difference'))"


@pytest.fixture(autouse=True)
def recording(server):
    runreel.init(service="shop")
    server.answer, programs.MODEL["url"] = programs.model, server.url


def recorded(calls):
    PROGRAMS["case"] = calls
    with ThreadPoolExecutor(1) as pool:  # Playwright's event loop has this thread
        pool.submit(asyncio.run, programs.agent("case")).result()
    return latest().run_id


def replayed(run_id, calls):
    """Returns the query of the comparison."""
    PROGRAMS["case"] = calls
    runreel.replay_cohort(f"run_id = '{run_id}'", programs.agent)
    return {"a": run_id, "replay": sql("select max_by(replay_id, replayed_at) from replays")[0][0]}


def opened(tab, address, query):
    return tab.open(f"{address}compare?a={query['a']}&replay={query['replay']}")


def fates(site, query):
    return [row.get("fate") for row in site.answer("compare", query)["rows"][1:-1]]


def test_the_first_step_that_a_replay_skipped_is_the_first_difference(tab, address):
    calls = [tool(f"<{n}>") for n in range(1, 11)]
    opened(tab, address, replayed(recorded(calls), calls[:2]))
    assert tab.text(f"{FIRST}[aria-current] .number") == "3"
    assert tab.texts(".pairs .gap")[1:] == ["The same call"] * 2 + ["Not called"] * 8
    assert sql("select alignment[1].matched, alignment[1].skipped from replays") == [
        ("1-2", "3-10")
    ]


def test_a_divergence_in_a_sub_agent_is_at_the_sub_agents_step(tab, address):
    inner = [tool("<a>"), tool("<b>"), tool("<c>")]
    calls = [tool("<1>"), tool("<2>"), Call("agent", "<3>", bodies=[inner]), tool("<4>")]
    run_id = recorded(calls)
    inner[1].asked = 2
    opened(tab, address, replayed(run_id, calls))
    marked = tab.text(f"{FIRST}[aria-current]")
    assert all(each in marked for each in ("In the sub-agent helper", "<b>", "quantity: 2"))
    assert tab.page.locator(".pair[data-change=path]").count() == 1
    ((child,),) = sql("select divergence_run_id from replays")
    assert tab.click(f"{FIRST} >> text=Open").text(".id") == child != run_id


@pytest.mark.long
def test_a_step_that_another_lane_had_yet_to_call_is_no_difference(site):
    lanes = [[tool("<a>"), tool("<b>"), tool("<c>")], [tool("<x>"), tool("<y>"), tool("<z>")]]
    calls = [Call("lanes", "", bodies=lanes)]
    run_id = recorded(calls)
    lanes[1][1].asked = 2
    found = fates(site, replayed(run_id, calls))
    assert found.count("diverged") == 1 and set(found) == {"matched", "diverged", "unreached"}


@runreel.tool
def weigh(parcel):
    return len(parcel)


@runreel.tool
def ship(parcel):
    return weigh(parcel)


@runreel.agent
def post():
    return [ship("a"), ship("a"), ship("a"), weigh("bb")]


def post_twice():
    return [ship("a"), ship("a"), weigh("bb")]


@pytest.mark.long
def test_steps_inside_a_tool_are_no_difference_in_a_replay_or_a_fork(site):
    post()
    run_id = latest().run_id
    (result,) = runreel.replay_cohort("true", post_twice)
    assert [(each.matched, each.skipped) for each in result.alignment] == [((1, 3, 7), (5,))]
    query = {"a": run_id, "replay": sql("select replay_id from replays")[0][0]}
    assert fates(site, query) == [*["matched", "spare"] * 2, "skipped", "spare", "matched"]

    (fork,) = runreel.fork(run_id, post, results={3: 9})
    for pair in ((run_id, fork.fork_run_id), (fork.fork_run_id, run_id)):
        rows = site.answer("compare", dict(zip("ab", pair, strict=True)))["rows"][1:-1]
        own, forked = "ab" if pair[0] == run_id else "ba"
        assert [(r[own]["number"], r[forked]["number"]) for r in rows if r[forked]] == [
            *((1, 1), (3, 2), (5, 3), (7, 4))
        ]
        assert [row[own]["number"] for row in rows if row["change"] != "same"] == [3]


@pytest.mark.long
def test_a_forks_sub_agent_is_paired_by_what_the_recording_answered(site):
    inner = [tool("<a>"), Call("model", "<b>", answer={"id": 1})]
    calls = [tool("<1>"), Call("agent", "<2>", bodies=[inner])]
    run_id = recorded(calls)
    inner[1].system = "Be kind."
    (fork,) = runreel.fork(run_id, programs.agent)
    rows = site.answer("compare", {"a": run_id, "b": fork.fork_run_id})["rows"]
    steps = [(r.get("within"), r["change"], r["b"].get("played")) for r in rows if r.get("b")]
    assert steps == [
        *[(None, "same", True)] * 2,
        (["helper"], "same", True),
        (["helper"], "text", None),
    ]


def test_an_older_table_gets_the_columns_and_its_rows_say_what_is_not_known(
    tab, address, site, monkeypatch
):
    calls = [tool("<1>"), tool("<2>"), Call("agent", "<3>", bodies=[[tool("<a>")]])]
    run_id = recorded(calls)
    nested = "at step 1 (tool find in the nested agent helper), shop.py:3: the call differs"
    rows = {
        "skipped": {"verdict": "changed", "reason": "unused steps: 2 (tool find)"},
        "nested": {"verdict": "diverged", "divergence": nested, "divergence_step": 1},
        "same": {"verdict": "reproduced"},
        "hung": {"verdict": "hung"},
    }
    with monkeypatch.context() as older:
        columns = [*tables.SCHEMAS["replays"]]
        cut = tables.SCHEMAS["replays"].names.index("alignment")
        older.setitem(tables.SCHEMAS, "replays", pa.schema(columns[:cut]))
        store(
            {"x": order(0, "Hi")}, [{"run_id": run_id, "replay_id": k} | v for k, v in rows.items()]
        )

    def old():
        return {name: fates(site, {"a": run_id, "replay": name}) for name in rows}

    expected = dict.fromkeys(rows, ["unknown"] * 3) | {"same": ["matched"] * 3}
    expected["nested"] = ["unknown", "unknown", "diverged"]
    assert old() == expected
    assert fates(site, replayed(run_id, calls[:1])) == ["matched", "skipped", "skipped"]
    assert old() == expected
    opened(tab, address, {"a": run_id, "replay": "skipped"})
    assert "without which steps it called" in tab.text(".run-head .evidence")


def test_a_sub_agent_that_is_no_longer_stored_is_marked_at_its_caller(site):
    caller = step(1, "helper", attributes={"child_run_id": "gone"})
    aligned = [{"run_id": "a", "matched": "1"}, {"run_id": "gone", "unreached": "1"}]
    row = {"run_id": "a", "verdict": "diverged", "divergence": "at step 1", "alignment": aligned}
    row |= {"divergence_run_id": "gone", "divergence_in_place_of": 1}
    store({"a": [started(), caller, ended(1)]}, [row])
    _, marked, told, _ = site.answer("compare", {"a": "a", "replay": "r1"})["rows"]
    assert (marked["change"], told["divergence"]) == ("path", "at step 1")
    assert "not stored" in marked["remark"]


@pytest.mark.parametrize(("numbers", "text"), [([], ""), ([1, 2, 3, 5, 9, 10], "1-3,5,9-10")])
def test_step_numbers_are_stored_as_ranges(numbers, text):
    assert (as_ranges(numbers), list(in_ranges(text))) == (text, numbers)
