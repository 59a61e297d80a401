"""Background steps change no judgement of a run, and take one line where it is shown."""

from pathlib import Path

from runreel import settings
from runreel.schemas.events import Error, RunEnded, Silence
from runreel.schemas.messages import Batch
from runreel.stream import derive
from runreel.stream.alerts.live_alerts import LiveAlerts
from runreel.stream.detector.features import features
from runreel.stream.trajectories.signatures import signature
from runreel.warehouse.exports import atif
from tests.kit.commands import cli
from tests.kit.runs import background, reply, started, step
from tests.viewer.scenes import store, with_background

AT = 1_700_000_000_000_000
BOOM = Error(type="ValueError", message="no row in table_7 for 'query'")


def pair(*last):
    """The same run without and with background steps, named like what the readers look for."""
    chosen = [reply(10, "It is 4711.", {"find": "{}"}), step(20), reply(30, "Done.")]
    others = [background(seq, name) for seq, name in enumerate(["user"] * 5 + ["query"] * 4, 1)]
    others += [background(31, "observation", ended_us=AT + 10**8), background(32, "table_7")]
    return [
        derive.trajectory("r", [started(), *steps, *(make(len(steps)) for make in last)])
        for steps in (chosen, chosen + others)
    ]


def failed(count):
    return RunEnded(source="a", seq=99, step_counts={"a": count}, error=BOOM)


def findings(run, **chosen):
    judged = derive.flagged(run, settings.load(**chosen))
    places = {step.number: step.event.seq for step in run.steps}
    found = {f.rule: (f.evidence, places.get(f.step)) for f in judged.flags.values()}
    return found, signature(judged)


def test_rules_budgets_and_signatures_find_the_same_with_and_without_them():
    for last in (failed, lambda _: Silence()):
        for budget in (2, 3):
            bare, busy = (findings(run, budget_steps=budget) for run in pair(last))
            assert bare == busy and bare[1] and ("step_budget" in bare[0]) == (budget == 2)


def test_the_time_budget_names_no_background_step():
    assert findings(pair(failed)[1], budget_seconds=1)[0]["time_budget"][1] is None


def test_a_rule_of_the_users_own_sees_a_whole_run_without_them(monkeypatch):
    rule = "def seen(run):\n    return f'{len(run.steps)} {run.status} {run.unreplayable}'\n"
    Path("counting.py").write_text(rule)
    monkeypatch.syspath_prepend(Path.cwd())
    found, _ = findings(pair(failed)[1], rules=["counting:seen"])
    assert found["seen"][0] == "3 error None"


def test_the_detector_and_the_exports_read_the_same():
    bare, busy = pair(failed)
    assert features(bare).counts == features(busy).counts and features(busy).counts["steps"] == 3
    assert atif.document(bare, {}) == atif.document(busy, {})
    store({"bare": bare.events, "busy": busy.events})
    for name in ("bare", "busy"):
        assert cli("export", name, "--format", "chat", "--to", f"{name}.jsonl").status == 0
    assert "4711" in Path("busy.jsonl").read_text() == Path("bare.jsonl").read_text()


def test_a_live_alert_waits_for_the_step_that_passes_the_budget():
    alerts = LiveAlerts(settings.load(budget_steps=3), 1 << 20)
    alerts.add(Batch("r", pair()[1].events), 1000, 1.0)
    assert alerts.due(10.0) == []
    alerts.add(Batch("r", [step(40)]), 1000, 11.0)
    assert [each.flag.evidence for each in alerts.due(20.0)] == ["4 steps, over the budget of 3"]


def test_show_folds_them_but_for_a_failed_one_and_full_lists_them():
    store({"busy": with_background()})
    short, full = cli("show", "busy").out, cli("show", "busy", "--full").out
    assert "  1  4 background steps: query ×3, self (--full lists them)" in short
    assert "  6  value open" in short and "no such file" in short and "value query" not in short
    assert full.count("value query") == 4 and "background steps" not in full
