"""Proofs on the replays page."""

from dataclasses import replace

import pytest

import runreel
from runreel import settings
from runreel.errors import RunreelError
from runreel.replayer.proofs import deciding
from runreel.replayer.proofs.stored_proofs import Claim, StoredProof
from runreel.replayer.proofs.trials import Design, Trial
from runreel.warehouse.reader import Warehouse
from tests.kit.commands import sql
from tests.replayer.proofs.conftest import quiz  # noqa: F401
from tests.viewer.replays.test_passes import listed
from tests.viewer.scenes import order, store
from tests.viewer.test_recorded_text import SHOWN, TEXT


def prove(agent="careful", **options):
    given = {"baseline": "quiz:handle", "check": "quiz:is_right", "workers": 0, "times": 1}
    return runreel.prove("failed", f"quiz:{agent}", **given | options)


@pytest.fixture
def questions(quiz):  # noqa: F811
    """Six were answered wrongly, and need care. Two were answered well."""
    quiz.record(wrong=6, right=2)
    quiz.reply = lambda prompt, n: "right" if "careful" in prompt or n >= 6 else "wrong"


@pytest.mark.long
def test_a_proof_shows_its_rates_its_interval_against_zero_and_its_forks(questions, tab, address):
    proof = prove()
    assert tab.open(f"{address}replays").text(".proof .pill") == "better"
    assert tab.click(".pass").page.url.endswith(f"replays?proof={proof.proof_id}")
    assert "fails less, beyond chance" in tab.text(".proof h2")
    assert tab.texts(".fails b") == ["100.0%", "0.0%", "0.0%", "0.0%"]
    assert f"interval +{100 * proof.cohort.low:.1f} to " in tab.text(".interval p")
    zero, better, neutral = (
        tab.page.locator(name).nth(at).bounding_box()
        for name, at in ((".zero", 0), (".range", 0), (".range", 1))
    )
    assert neutral["x"] < zero["x"] < min(better["x"], neutral["x"] + neutral["width"])
    assert proof.cost_usd < 0.0001 and "It cost <$0.0001. It rests on 16 forks" in tab.text(
        ".spent"
    )
    links = ".comparison header a", "a:text('2 runs')", ".spent a"
    assert [len(listed(tab, each)) for each in links] == [6, 2, 16]
    assert tab.click("a.trial[data-tone=good]").texts(".heads .pill") == ["Failed", "Good"]


@pytest.mark.long
def test_a_regression_is_named_and_leads_to_its_run(questions, tab, address):
    prove("corrected")
    regressed = prove("swapped")
    tab.open(f"{address}replays?proof={regressed.proof_id}")
    assert tab.texts(".pass .pill") == ["regressed", "better"]
    assert tab.texts(".regression code") == [each.run_id[-12:] for each in regressed.regressions]
    assert tab.click(".regression a").text(".id") == regressed.regressions[0].run_id


@pytest.mark.long
def test_a_proof_that_was_stopped_or_killed_says_so(questions, site, monkeypatch):
    unchecked = prove(check=None, good=0)
    assert "no check" in " ".join(site.answer("proof", {"id": unchecked.proof_id})["warnings"])
    capped = prove(max_cost=1e-7)
    found = site.answer("proof", {"id": capped.proof_id})
    assert found["verdict"] == "incomplete" and "would pass --max-cost" in found["warnings"][0]

    keep = StoredProof.store_verdict
    monkeypatch.setattr(StoredProof, "store_verdict", lambda it, p: it.trials or keep(it, p))
    killed = prove(good=0)
    assert sql(f"select forks from proofs where proof_id = '{killed.proof_id}'") == [(0,)]
    found = site.answer("proof", {"id": killed.proof_id})
    assert (found["verdict"], found["cost_usd"]) == ("incomplete", pytest.approx(killed.cost_usd))
    assert "still running, or was killed" in found["warnings"][0]


def test_what_showed_nothing_is_counted_with_its_reason_which_stays_text(tab, address):
    outcomes = {"a": "good", "b": "good", "c": "undecided", "d": "left out"}
    store({name: order(0, TEXT, fails=True) for name in outcomes})
    design, claim = Design([*outcomes], [], 1), Claim(TEXT, TEXT, TEXT, TEXT, 1, [], [], None)
    stored = StoredProof(Warehouse(settings.load()), claim, design, "p")
    for name, outcome in outcomes.items():
        stored.add(Trial(name, 0, "old", 1, "left out" if name == "d" else "failed", reason=TEXT))
        stored.add(Trial(name, 0, "new", 1, outcome, reason=TEXT))
    stored.store_trials()
    proof = replace(deciding.decide(design, stored.trials), proof_id="p", caveats=(TEXT,))
    stored.store_verdict(proof)

    assert tab.open(f"{address}replays").text(".proof .pill") == proof.verdict == "unproven"
    assert tab.texts(".fails b") == ["100.0%", "0.0%"]
    assert "which includes zero" in tab.page.get_attribute(".interval .plot", "aria-label")
    assert tab.texts(".caveats ul li") == [f"1 of the new version: {SHOWN}", f"1: {SHOWN}"]
    assert tab.text().count(SHOWN) >= 12 and tab.page.locator("#injected").count() == 0
    assert (listed(tab, ".comparison a"), listed(tab, ".caveats a")) == (["a", "b", "c"], ["d"])


def test_with_no_table_of_proofs_there_are_none(site):
    assert site.answer("replays", {})["proofs"] == []
    with pytest.raises(RunreelError, match="no proof has the id 'x'"):
        site.answer("proof", {"id": "x"})
