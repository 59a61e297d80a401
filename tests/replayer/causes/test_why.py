"""`runreel why` the whole way: the OpenAI SDK, a stand-in model server, and the stored tables."""

import itertools
import json
import random
from dataclasses import asdict
from pathlib import Path

import pytest

import runreel
from runreel.replayer.causes import stored_explanations
from runreel.replayer.proofs import pacing
from runreel.warehouse.api import open_warehouse
from tests.kit import judges
from tests.kit.commands import cli, sql
from tests.kit.model_server import completion
from tests.kit.runs import record
from tests.replayer.causes.planted import Planted

CALL_USD = (11 * 0.15 + 3 * 0.6) / 1e6
CODE = "--agent", "planner:handle", "--check", "planner:is_right"


@pytest.fixture
def planted(server, monkeypatch):
    return Planted(server, monkeypatch)


def why(run, *options, workers=1):
    """The command's one object, from a sealed worker unless `workers` says otherwise."""
    done = cli("why", run.run_id[-12:], *CODE, "--json", "--workers", workers, *options)
    assert done.status == 0, done.err
    (found,) = done.rows
    return found


def model_steps(run):
    """The numbers that `runreel show` gives the model calls."""
    (shown,) = cli("show", run.run_id, "--json").rows
    return [step["number"] for step in shown["steps"] if step["kind"] == "model"]


@pytest.mark.parametrize("fault", [3, *(pytest.param(n, marks=pytest.mark.long) for n in (1, 5))])
def test_a_fault_at_the_first_a_middle_or_the_last_model_step_is_named(fault, planted):
    run = planted.record(5, fault)
    found, step = why(run), model_steps(run)[fault - 1]
    assert (found["step"], found["finding"]) == (step, "model") and step == 3 * fault - 2
    assert "careless" in found["recorded_answer"]
    assert found["successful_answer"] == (
        "careful and right" if fault == 5 else f"page {fault} careful"
    )
    assert [t["success_rate"] for t in found["tried"]] == [
        t["step"] <= step for t in found["tried"]
    ]
    assert runreel.reproduce(found["successful_fork_id"]).output == "careful and right"
    calls = len(planted.server.requests)
    assert found["cost_usd"] == pytest.approx(calls * CALL_USD)

    stored = stored_explanations.latest(open_warehouse(), run.run_id)
    assert json.loads(json.dumps(asdict(stored))) == found
    assert sql("select count(*) from runs where forked_from is not null") == [(found["forks"],)]


@pytest.mark.long
def test_a_failure_in_the_code_is_said_to_be_in_the_code_or_the_world(planted):
    found = why(planted.record(2, None, slip=True))
    assert (found["step"], found["finding"], found["forks"]) == (None, "code or world", 24)
    assert {each["success_rate"] for each in found["tried"]} == {0}


@pytest.mark.long
def test_a_tools_answer_is_at_fault_only_if_the_tool_may_be_asked_again(planted):
    Path("stale").touch()
    run = planted.record(2, None)
    Path("stale").unlink()
    kept = why(run, workers=0)
    assert (kept["step"], kept["finding"]) == (None, "code or world")
    assert "step 2 (tool look_up)" in kept["reason"] and "--live-tool look_up" in kept["reason"]
    live = why(run, "--live-tool", "look_up")
    assert (live["step"], live["finding"]) == (2, "world")
    assert ("stale" in live["recorded_answer"], "fine" in live["successful_answer"]) == (True, True)


@pytest.mark.long
def test_too_small_a_budget_is_kept_and_said_not_to_suffice(planted, monkeypatch):
    monkeypatch.setenv("RUNREEL_PRICES", '{"gpt-4o-mini": {"input": 100, "output": 0}}')
    run = planted.record(6, 3)
    found = why(run, "--max-cost", 0.03, workers=2)
    assert (found["step"], found["finding"], found["stopped_by"]) == (None, "unsure", "max_cost")
    assert "the budget did not suffice (--max-cost 0.03)" in found["reason"]
    assert 0 < len(planted.server.requests) * 0.0011 == pytest.approx(found["cost_usd"])
    assert found["cost_usd"] <= 0.03

    planted.server.requests.clear()
    assert why(run, "--max-cost", 0, workers=0)["stopped_by"] == "max_cost"
    assert planted.server.requests == []


def test_the_report_shows_each_rate_and_both_answers(planted):
    done = cli("why", planted.record(3, 2).run_id, *CODE, "--workers", 0)
    lines = [" ".join(line.split()) for line in done.out.splitlines()]
    assert lines[0].startswith("The failure was settled at step 4 (model gpt-4o-mini)")
    assert [line.split()[0] for line in lines if "at fault" in line and "100%" in line] == ["4"]
    assert [line.split()[0] for line in lines if " 0% " in line] == ["7"]
    assert {"recorded page 2 careless", "successful page 2 careful"} <= set(lines)
    assert "thinking" not in done.out


@pytest.mark.long
def test_a_good_fork_that_asks_for_something_new_borrows_it_or_is_undecided(planted):
    run = planted.record(3, 2)
    planted.good_page = 4
    alone = runreel.why(run.run_id, planted.module.handle, check=planted.module.is_right)
    assert (alone.step, alone.finding) == (None, "unsure")
    assert ["--live-tool look_up" in cause for cause in alone.undecided] == [True]

    lender = record(planted.module.handle, 5)
    found = runreel.why(run.run_id, planted.module.handle, check=planted.module.is_right)
    assert (found.step, found.successful_answer) == (4, "page 4 careful")
    assert found.borrowing_forks == sum(each.succeeded for each in found.tried)

    assert cli("erase", lender.run_id, "--yes").status == 0
    kept = stored_explanations.latest(open_warehouse(), run.run_id)
    assert (kept.step, kept.successful_answer) == (4, None)
    assert cli("erase", run.run_id, "--yes").status == 0
    assert (
        sql("select count(*) from runs union all select count(*) from explanations") == [(0,)] * 2
    )


def test_a_judge_is_the_check_and_spends_from_the_same_cap(planted):
    bad, good = planted.record(2, 1), planted.record(2, None)
    agents_model = planted.server.answer
    planted.server.answer = lambda path, body: (
        judges.verdict("right" in judges.shown(body)["output"], "So it says.")
        if path.startswith("/judge")
        else agents_model(path, body)
    )
    url = f"{planted.server.url}/judge"
    ask = *CODE[:2], "--judge", "Right?", "--judge-model", "gpt-4o-mini", "--judge-url", url
    (found,) = cli("why", bad.run_id, *ask, "--workers", 0, "--json").rows
    paid = len(planted.server.requests) * CALL_USD
    assert (found["step"], found["cost_usd"]) == (1, pytest.approx(paid))
    assert sql("select checked_by from explanations") == [("the judge gpt-4o-mini: Right?",)]

    judge = runreel.Judge("Right?", "gpt-4o-mini", url)
    with pytest.raises(runreel.RunreelError, match="the judge accepts it: So it says"):
        runreel.why(good.run_id, planted.module.handle, check=judge)
    planted.server.requests.clear()
    capped = runreel.why(bad.run_id, planted.module.handle, check=judge, max_cost=0.001)
    assert (capped.stopped_by, planted.server.requests) == ("max_cost", [])


@pytest.mark.long
def test_a_rate_limit_is_no_failure_and_an_interrupted_search_is_stored(planted, monkeypatch):
    run, answer, calls = planted.record(2, 1), planted.server.answer, itertools.count()
    monkeypatch.setattr(pacing, "_FIRST_PAUSE", 0.0001)
    planted.server.answer = lambda *asked: (
        answer(*asked) if next(calls) % 7 else completion(status=429)
    )
    found = why(run, workers=0)
    assert (found["step"], found["cut_off"] > 0, found["tried"][0]["failed"]) == (1, True, 0)

    planted.server.answer = lambda path, body: completion(status=429)
    assert why(run, workers=0)["stopped_by"] == "rate_limit"

    planted.server.answer, checks = answer, itertools.count()

    def interrupting(output):
        if next(checks) == 3:
            raise KeyboardInterrupt
        return planted.module.is_right(output)

    with pytest.raises(KeyboardInterrupt):
        runreel.why(run.run_id, planted.module.handle, check=interrupting)
    stored = stored_explanations.latest(open_warehouse(), run.run_id)
    assert (stored.step, stored.stopped_by, stored.forks) == (None, "interruption", 2)


@pytest.mark.long
def test_a_provider_that_refuses_every_fork_is_not_taken_for_a_fault_in_the_code(planted):
    run = planted.record(2, 1)
    planted.server.answer = lambda path, body: completion(status=401)
    found = why(run, workers=0)
    assert (found["step"], found["finding"], found["stopped_by"]) == (None, "unsure", "undecided")
    assert ["HTTP 401" in cause for cause in found["undecided"]] == [True]


@pytest.mark.long
def test_a_providers_error_that_crashed_the_run_is_in_the_world_and_needs_no_check(planted):
    planted.server.queue += [completion("page 1 careful"), completion(status=500)]
    run = planted.record(2, None)
    found = runreel.why(run.run_id, planted.module.handle)
    assert (found.step, found.finding, "500" in found.recorded_answer) == (4, "world", True)


@pytest.mark.long
def test_a_nested_agent_is_one_step(planted):
    planted.record(1, None)
    planted.server.queue.append(completion("careless and wrong"))

    def team():
        return planted.module.handle(1) if planted.module.look_up(1) else None

    run = record(runreel.agent(team))
    found = runreel.why(run.run_id, team, check=planted.module.is_right)
    child = run.steps[2].event.attributes["child_run_id"]
    assert (found.step, found.finding, child in found.reason) == (3, "model", True)


@pytest.mark.long
def test_a_success_that_owes_nothing_to_the_answer_is_pointed_out(planted):
    planted.record(1, None)
    draws = [0.0]

    def gamble():
        planted.module.ask([{"role": "user", "content": "Take 1 turns."}])
        return random.random()

    run = record(runreel.agent(gamble))
    draws[0] = run.output
    found = runreel.why(run.run_id, gamble, check=lambda output: output != draws[0])
    assert (found.step, "the same answer in each" in found.reason) == (1, True)


def test_nothing_is_spent_unless_the_failure_reproduces_and_can_be_seen(planted):
    good, bad = planted.record(2, None), planted.record(2, 1)
    for run in good, bad:
        runreel.label(run.run_id, "success", False)
    assert runreel.flush()
    for arguments, expected in (
        ((bad.run_id, *CODE[:2]), "failed by its label, so only a check"),
        ((good.run_id, *CODE), "the check accepts its output"),
        ((planted.record(2, 1).run_id, *CODE[:2]), "no --check or --judge was given"),
        ((bad.run_id, *CODE, "--max-forks", 0), "--max-forks counts from 1"),
        ((bad.run_id, *CODE, "--max-cost", "nan"), "--max-cost must be"),
        ((bad.run_id, *CODE, "--judge", "Good?"), "not both"),
        ((bad.run_id, *CODE, "--judge-model", "gpt-4o"), "--judge QUESTION"),
        ((bad.run_id, *CODE[:2], "--judge", "Good?", "--judge-model", "mine"), "no known price"),
        ((bad.run_id, "--agent", "planner:missing"), "missing"),
        (("no-such-run", *CODE), "no-such-run"),
    ):
        done = cli("why", *arguments, "--workers", 0)
        assert (done.status, done.out, expected in done.err) == (2, "", True), done.err

    other = cli("why", bad.run_id, "--agent", "planner:look_up", "--json", "--workers", 0)
    (found,) = other.rows
    assert (other.status, found["step"], found["finding"]) == (1, None, "not reproduced")
    assert planted.server.requests == []


@pytest.mark.long
def test_planted_faults_are_found_the_whole_way(planted):
    chance, right, wrong, runs = random.Random(0), 0, 0, 30
    for seed in range(runs):
        turns = chance.randint(4, 14)  # 10 to 40 steps
        fault = chance.randint(1, turns)
        run = planted.record(turns, fault, 0.7, 0.1, seed)
        found = why(run)
        assert found["forks"] <= 60
        right += found["step"] == model_steps(run)[fault - 1]
        wrong += found["step"] not in (None, model_steps(run)[fault - 1])
    print(f"\n{right} of {runs} right, {wrong} wrong")
    assert right >= 0.85 * runs and wrong <= 1
