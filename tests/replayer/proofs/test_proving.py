"""Proofs through the OpenAI SDK and a stand-in model server."""

import itertools
import os
import signal
import subprocess
import sys
import threading
from pathlib import Path

import pytest

import runreel
from runreel.replayer.forks.checks import Answer
from runreel.replayer.proofs import pacing
from tests.kit import judges
from tests.kit.commands import cli, eventually, runreel_process, spawn, sql
from tests.kit.model_server import completion
from tests.kit.servers.ray_cluster import two_nodes

CALL_USD = (11 * 0.15 + 3 * 0.6) / 1e6
ASK = "prove", "--where", "failed", "--baseline", "quiz:handle", "--check", "quiz:is_right"
CAREFUL = *ASK, "--agent", "quiz:careful", "--times", "1"


def prove(agent="careful", **options):
    given = {"baseline": "quiz:handle", "check": "quiz:is_right", "workers": 0, "times": 1}
    return runreel.prove("failed", f"quiz:{agent}", **given | options)


def care_helps(prompt, number):
    """The first six questions need care. No two answers are worded alike."""
    return f"{'right' if 'careful' in prompt or number >= 6 else 'wrong'}, {os.urandom(4).hex()}"


@pytest.mark.long
def test_sealed_workers_prove_a_prompt_side_by_side_from_the_step_that_changed(quiz, server):
    quiz.record(wrong=6, right=2)
    calls, together = itertools.count(), threading.Barrier(4)

    def reply(prompt, number):
        if 2 <= next(calls) < 6:
            together.wait(200)
        return (
            "look up 7"
            if (number, "careful" in prompt) == (0, True)
            else care_helps(prompt, number)
        )

    quiz.reply = reply
    done = cli(*CAREFUL, "--workers", 4, "--markdown")
    assert (done.status, done.out.splitlines()[0]) == (0, "### runreel prove: better"), done
    assert "| Cohort | 6 | 100.0% | 0.0% | +100.0 points |" in done.out
    assert "1 fork borrowed" in done.out
    assert (len(server.requests), together.broken, Path("executed").exists()) == (16, False, False)

    forks = "select version, outcome, from_step, seal, count(*) from proof_trials where round = 1"
    seal = "kernel" if sys.platform == "linux" else "python"
    assert sql(f"{forks} group by all order by all") == [
        ("new", "good", 3, seal, 8),
        ("old", "failed", 3, seal, 6),
        ("old", "good", 3, seal, 2),
    ]
    assert sql("select verdict, cost_usd from proofs order by proved_at") == [
        ("incomplete", 0),
        ("better", pytest.approx(16 * CALL_USD)),
    ]
    linked = "select count(*) from proof_trials t join runs r on r.run_id = t.fork_run_id"
    assert sql(f"{linked} and r.forked_from = t.run_id") == [(16,)]


def test_an_edit_with_no_effect_is_unproven_although_every_fork_succeeds(quiz):
    quiz.record(wrong=6, right=0)
    quiz.reply = lambda prompt, number: "right"
    done = cli(*ASK, "--agent", "quiz:polite", "--times", 1, "--workers", 0)
    assert (done.status, done.out.partition(":")[0]) == (1, "unproven")
    assert "No good run was tried" in done.out


def test_exact_replay_settles_a_change_of_code_for_free(quiz, server):
    quiz.record(wrong=6, right=1)
    better, regressed, same = prove("corrected"), prove("swapped"), prove("handle")
    assert (better.passed, better.settled, better.forks, better.cost_usd) == (True, 7, 0, 0)
    assert (regressed.verdict, regressed.cohort.gain) == ("regressed", 1)
    assert [each.evidence for each in regressed.regressions] == ["exact"]
    assert (same.verdict, same.cohort.gain, server.requests) == ("unproven", 0, [])

    unchecked = prove("corrected", check=None)
    assert (unchecked.passed, unchecked.left_out[0].count) == (False, 6)
    assert "--check" in unchecked.left_out[0].reason


@pytest.mark.long
def test_a_good_run_that_the_fix_breaks_is_forked_again_and_named(quiz):
    quiz.record(wrong=6, right=2)
    quiz.reply = lambda p, n: "wrong" if (n, "careful" in p) == (7, True) else care_helps(p, n)
    proof = prove()
    (broken,) = proof.regressions
    assert (proof.verdict, proof.cohort.low > 0, proof.forks) == ("regressed", True, 16 + 2 + 20)
    assert (broken.evidence, broken.old_failed, broken.new_failed) == ("alone", 0, 10)
    assert runreel.reproduce(broken.run_id).input == {"number": 7}


@pytest.mark.long
def test_neither_an_unknown_tool_call_nor_an_outage_counts_for_the_new_version(quiz):
    quiz.record(wrong=6, right=0)
    quiz.reply = lambda prompt, number: "look up 99" if "careful" in prompt else "wrong"
    proof = prove()
    assert (proof.verdict, Path("executed").exists()) == ("undecided", False)
    assert [(gap.version, gap.count) for gap in proof.undecided] == [("new", 6)]
    assert "--live-tool look_up" in proof.undecided[0].reason
    assert (prove(live_tools="look_up").passed, Path("executed").read_text()) == (True, "." * 6)

    quiz.reply = lambda prompt, number: "right" if "careful" in prompt else completion(status=500)
    proof = prove()
    assert (proof.verdict, proof.undecided[0].version) == ("undecided", "old")


@pytest.mark.long
def test_a_fork_that_meets_a_rate_limit_is_made_again_and_a_lasting_one_stops(quiz, monkeypatch):
    quiz.record(wrong=6, right=0)
    monkeypatch.setattr(pacing, "_FIRST_PAUSE", 0.0001)
    quiz.reply = lambda prompt, number: completion(status=429)
    stopped = prove()
    assert (stopped.verdict, stopped.forks, stopped.cut_off) == ("incomplete", 0, 9)
    assert "HTTP 429" in stopped.stopped

    calls = itertools.count()
    quiz.reply = lambda *asked: care_helps(*asked) if next(calls) % 4 else completion(status=429)
    proof = prove(resume=True)
    assert (proof.passed, proof.forks, proof.cut_off, proof.undecided) == (True, 12, 13, ())


def test_one_cap_holds_both_versions_and_a_resume_makes_only_what_is_missing(
    quiz, server, monkeypatch
):
    quiz.record(wrong=6, right=2)
    monkeypatch.setenv("RUNREEL_PRICES", '{"gpt-4o-mini": {"input": 10000, "output": 0}}')
    quiz.reply = care_helps
    assert (prove(max_cost=0).verdict, server.requests) == ("incomplete", [])
    capped = prove(max_cost=1.9)
    assert (capped.verdict, capped.cohort.low > 0) == ("incomplete", True)
    assert capped.cost_usd == pytest.approx(len(server.requests) * 0.11) and capped.cost_usd <= 1.9
    assert prove(max_cost=1.9, resume=True).forks == capped.forks == len(server.requests)

    proof = prove(max_cost=5, resume=capped.proof_id[-12:])
    assert (proof.passed, proof.proof_id, len(server.requests)) == (True, capped.proof_id, 16)
    assert proof.cost_usd == pytest.approx(16 * 0.11)
    with pytest.raises(runreel.RunreelError, match="no earlier proof"):
        prove(times=2, resume=True)


class Judge:
    def __init__(self, silent_on=()):
        self.silent_on, self.seen = silent_on, []

    def __str__(self):
        return "a judge"

    def answer(self, run, cap):
        if not cap.reserve(0.1):
            return Answer(None)
        cap.settle(0.1, 0.05)
        self.seen.append([step.kind for step in run.steps])
        return Answer(
            None if run.input["number"] in self.silent_on else "right" in run.output, "So."
        )


@pytest.mark.long
def test_a_paid_check_reads_whole_runs_spends_from_the_cap_and_may_give_no_answer(quiz):
    quiz.record(wrong=6, right=0)
    quiz.reply = care_helps
    proof = prove(check=(judge := Judge()))
    assert (proof.passed, proof.cost_usd) == (True, pytest.approx(12 * (0.05 + CALL_USD)))
    assert judge.seen == [["model", "tool", "model"]] * 12
    assert prove("corrected", check=Judge()).passed
    assert prove(check=Judge(silent_on=[0, 1])).verdict == "undecided"
    capped = prove(check=Judge(), max_cost=0.3)
    assert (capped.verdict, capped.cost_usd <= 0.3, capped.undecided) == ("incomplete", True, ())


@pytest.mark.long
def test_a_judge_is_the_check_and_only_its_well_formed_answers_count(quiz, server):
    quiz.record(wrong=6, right=0)
    quiz.reply, agents_model = care_helps, server.answer

    def judged(reply, *more):
        server.answer = lambda path, body: (
            reply(judges.shown(body)) if path.startswith("/judge") else agents_model(path, body)
        )
        judge = "--judge", "Right?", "--judge-model", "gpt-4o-mini", "--judge-url", url
        ask = "--agent", "quiz:careful", "--times", 1, "--workers", 0, "--json"
        return cli(*ASK[:5], *judge, *ask, *more)

    url = f"{server.url}/judge"
    done = judged(lambda run: judges.verdict("right" in run["output"]))
    assert (done.status, done.rows[0]["cost_usd"]) == (0, pytest.approx(24 * CALL_USD)), done
    assert sql("select distinct checked_by from proofs") == [("the judge gpt-4o-mini: Right?",)]
    assert prove("corrected", check=runreel.Judge("Right?", "gpt-4o-mini", url)).passed

    (mumbled,) = judged(lambda run: completion("Yes.")).rows
    assert (mumbled["verdict"], sum(g["count"] for g in mumbled["undecided"])) == ("undecided", 12)
    down = judged(lambda run: judges.refusal(400, "Down."))
    assert (down.status, "no reply 10 times in a row" in down.err) == (2, True)
    refused = judged(lambda run: judges.refusal(401, "No key."))
    assert (refused.status, "judge_api_key" in refused.err) == (2, True)


@pytest.mark.long
def test_bad_input_is_refused_before_anything_is_spent(quiz, server):
    quiz.record(wrong=1, right=0)
    for more, said in (
        (("--where", "false"), "no run meets"),
        (("--cluster", "0123abcd"), "give one of"),
        (("--times", 0), "count from 1"),
        (("--max-cost", "nan"), "an amount"),
        (("--baseline", "quiz:nothing"), "in the baseline"),
        (("--baseline", "no-such-revision"), "nor a git revision"),
        (("--json", "--markdown"), "not both"),
    ):
        done = cli(*CAREFUL, "--workers", 0, *more)
        assert (done.status, said in done.err, server.requests) == (2, True, []), done


@pytest.mark.long
def test_a_revision_is_judged_by_todays_check_and_changed_code_is_not_resumed(quiz):
    quiz.record(wrong=6, right=0)
    source = Path("quiz.py").read_text()
    Path("quiz.py").write_text(source.replace('return "right" in output', "return True"))
    for step in (["init"], ["add", "quiz.py"], ["commit", "-m", "Old"]):
        assert spawn("git", "-c", "user.name=A", "-c", "user.email=a@b.invalid", *step).status == 0
    Path("quiz.py").write_text(source.replace('= "Answer."', '= "Be careful."'))
    quiz.reply = care_helps
    ask = *ASK, "--agent", "quiz:handle", "--baseline", "HEAD", "--times", 1, "--workers", 2
    assert cli(*ask).status == 0
    Path("quiz.py").write_text(source.replace('= "Answer."', '= "Be careless."'))
    assert "new version's code has changed" in cli(*ask, "--resume").err


@pytest.mark.long
def test_a_proof_that_is_terminated_keeps_its_trials_and_its_spend(quiz, server):
    quiz.record(wrong=6, right=0)
    calls, released = itertools.count(), threading.Event()
    quiz.reply = lambda *asked: (next(calls) < 5 or released.wait(200)) and care_helps(*asked)
    command = sys.executable, "-m", "runreel", *CAREFUL, "--workers", "1"
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        eventually(lambda: len(server.requests), 6, seconds=200)
        process.send_signal(signal.SIGTERM)
        assert ("--resume" in process.stderr.read(), process.wait()) == (True, 143)
    released.set()
    proof = prove(resume=True, workers=1)
    assert (proof.passed, proof.forks, proof.cut_off, len(server.requests)) == (True, 12, 1, 13)
    assert (proof.cost_usd, proof.charged_usd > 13 * CALL_USD) == (None, True)


@pytest.mark.long
def test_on_ray_one_cap_holds_and_forks_borrow_and_are_stored(quiz, server, monkeypatch):
    quiz.record(wrong=6, right=2)
    monkeypatch.setenv("RUNREEL_PRICES", '{"gpt-4o-mini": {"input": 10000, "output": 0}}')
    quiz.reply = lambda p, n: "look up 7" if (n, "careful" in p) == (5, True) else care_helps(p, n)
    with two_nodes() as variables:
        ask = *CAREFUL, "--engine", "ray", "--workers", 4, "--json"
        done = runreel_process(*ask, env=os.environ | variables, timeout=500)
        assert [row["verdict"] for row in done.rows] == ["incomplete"], done.err
        assert 0 < len(server.requests) * 0.11 == pytest.approx(done.rows[0]["cost_usd"])
        assert done.rows[0]["cost_usd"] <= 1
        more = "--resume", "--max-cost", 5
        done = runreel_process(*ask, *more, env=os.environ | variables, timeout=500)
    assert (done.status, done.rows[0]["borrowing_forks"], len(server.requests)) == (0, 1, 16)
    assert sql("select count(*) from runs where forked_from is not null") == [(16,)]
