import pytest

from runreel.stream import derive
from runreel.stream.trajectories.readings import read_steps
from runreel.viewer import stored
from runreel.viewer.compare import comparing, pairing
from runreel.viewer.drawing import Drawing
from tests.kit import spans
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


@pytest.mark.parametrize(
    ("good", "bad", "change", "lone"),
    [
        ({"a": {"b": {"c": 1, "d": 1}}}, {"a": {"b": {"c": 2}}}, "path", ["- output.a.b.d: 1"]),
        ({"a": [{"b": 1}, {"b": 1}]}, {"a": [{"b": 1}, {}]}, "path", ["- output.a[1].b: 1"]),
        ([{"b": 1}], [{"b": 1}, {"b": 2}, {"b": None}], "path", ["- output[2].b: 1"]),
        ({"a": {"b": 1}}, {"a": {"b": "1"}}, "path", []),
        (1, "1", "path", []),
        ({"a": {"b": [1]}}, {"a": {"b": []}}, "path", []),
        ({"a": {"b": [1], "c": 1}}, {"a": {"b": [2, 3], "c": 1.5}}, "text", []),
        ({"cards": {"card_123": 1}}, {"cards": {"card_456": 1}}, "text", []),
        ("x" * 100_001 + "a", "x" * 100_001 + "b", "text", []),
        ({"a": 1, "b": 2}, {"b": 2, "a": 1}, "same", None),
    ],
    ids=range(10),
)
def test_a_difference_in_form_counts_at_any_depth(good, bad, change, lone):
    row = comparing.with_run(drawn(step(1, result=good)), drawn(step(1, result=bad)))["rows"][1]
    assert (row["change"], row.get("lone")) == (change, lone)


def test_the_page_opens_at_a_missing_nested_field_or_invalid_json_with_its_flag(tab, address):
    def run(arguments, address):
        asks = reply(1, None, {"find": arguments}, {"find": {"type": "object"}})
        return [started(), asks, step(2, "find", {}, {"order": {"to": address}}), ended(2)]

    good, lacking = run('{"id": 1}', {"city": "Bath"}), run('{"id": 2}', {})
    store({"good": good, "lacking": lacking, "invalid": run('{"id": 1', {"city": "Bath"})})
    marked = ".pair[aria-current]:has-text('part here')"
    assert tab.open(f"{address}compare?a=lacking&b=good").text(f"{marked} .number") == "2"
    assert '+ output.order.to.city: "Bath"' in tab.text(f"{marked} > .diff")
    assert tab.open(f"{address}compare?a=invalid&b=good").text(f"{marked} .number") == "1"
    assert tab.text(f"{marked} .evidence") == "bad_argumentsfind: its arguments are not valid JSON"
    assert "Only values differ" not in tab.text(marked)


def test_invalid_json_is_found_in_a_run_too_long_to_read_again(site, monkeypatch):
    monkeypatch.setattr(stored, "is_brief", lambda run: False)
    calls = {"a": '{"id": 1}', "b": '{"id": 1'}
    asks = {k: reply(1, "One moment.", {"look": "{}", "find": v}) for k, v in calls.items()}
    store({name: [started(), each, ended(1)] for name, each in asks.items()})
    row = site.answer("compare", {"a": "a", "b": "b"})["rows"][1]
    assert (row["change"], row["diff"][0]) == ("path", '- calls[1]: {"id": 1}')


def test_calls_that_moved_into_lanes_are_still_paired():
    names = ["find", "price", "send"]
    apart = drawn(*(step(n, name, {}, lane=f"0.{n}") for n, name in enumerate(names, 1)))
    assert {row["change"] for row in comparing.with_run(calling(names), apart)["rows"]} == {"same"}


def test_one_call_missing_from_thousands_to_the_same_tool_is_found():
    whole = drawn(*map(step, range(1, 2001)))
    lacking = drawn(*(step(n, arguments={"n": n + (n >= 700)}) for n in range(1, 2000)))
    rows = comparing.with_run(whole, lacking)["rows"]
    assert [(r["a"]["number"], r["b"]) for r in rows if r["change"] != "same"] == [(700, None)]


def test_sub_agents_past_the_limit_are_said_not_to_be_compared(monkeypatch):
    monkeypatch.setattr(comparing, "_SUB_AGENTS", 1)
    parent = drawn(*(step(n, "helper", attributes={"child_run_id": f"c{n}"}) for n in (1, 2)))
    rows = comparing.with_run(parent, parent, lambda run_id: calling("ab"))["rows"]
    assert ["not compared" in row["remark"] for row in rows[1:-1]] == [False, True]


def test_an_extra_call_comes_before_what_it_changed_however_the_lanes_took_turns():
    def run(*calls):
        return drawn(
            *(step(n, name, {}, said, lane=at) for n, (at, name, said) in enumerate(calls, 1))
        )

    other = ("0.2", "price", 1)
    a = run(("0.1", "send", "one"), other)
    b = run(other, ("0.1", "find", 1), ("0.1", "send", "two"))
    assert [row["change"] for row in comparing.with_run(a, b)["rows"][1:-1]] == [
        "path",
        "text",
        "same",
    ]


def test_a_message_dropped_from_a_prompt_is_a_difference_and_an_id_is_none():
    def run(*history):
        return drawn(reply(1, "Hi."), reply(2, "Bye.", history=history))

    said = {"role": "assistant", "content": "Hi."}
    whole, renamed = run(said | {"id": "1"}), run(said | {"id": "2"})
    rows = [comparing.with_run(whole, other)["rows"][2] for other in (renamed, run())]
    assert [row.get("diff") for row in rows] == [None, ['- input[1]: "assistant: Hi."']]


def test_the_arguments_of_a_traces_tool_are_compared():
    def run(arguments):
        made = spans.run_of(spans.span(1), spans.span(2, 1, spans.tool(arguments=arguments)))
        return Drawing(made, read_steps(made))

    rows = comparing.with_run(run('{"id": 1}'), run('{"id": 2}'))["rows"]
    assert [row["diff"] for row in rows if "diff" in row] == [["- input.id: 1", "+ input.id: 2"]]


def test_the_page_says_what_was_left_undone_because_the_runs_are_long(tab, address, monkeypatch):
    def run(tool, first):
        calls = [step(n, arguments={"n": n + first}) for n in (2, 3)]
        return [started(), reply(1, tools={tool: None}), *calls, ended(3)]

    def said():
        return tab.open(f"{address}compare?a=a&b=b").texts(".run-head .evidence")

    store({"a": run("find", 0), "b": run("price", 10)})
    assert said() == []
    monkeypatch.setattr(pairing, "_MOST_CELLS", 3)
    monkeypatch.setattr(comparing, "is_brief", lambda run: False)
    unread, rough = said()
    assert "tools and parameters" in unread and "paired by what they call" in rough
