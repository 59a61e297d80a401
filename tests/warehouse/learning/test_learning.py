import json
import random
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import requests

import runreel
from runreel import settings
from runreel.producers.importers.transcript import Transcript, to_events
from runreel.schemas import values
from runreel.schemas.events import Label
from runreel.schemas.messages import Batch
from runreel.stream import derive
from runreel.stream.detector import scoring
from runreel.stream.detector.features import features
from runreel.stream.detector.weights import VERSION, from_json, to_json
from runreel.stream.detector.words import words
from runreel.warehouse.learning.examples import Example, tabulated
from runreel.warehouse.learning.fitting import fit
from runreel.warehouse.learning.regression import regress
from runreel.warehouse.loading import load
from tests.kit.commands import cli, script, spawn, sql
from tests.kit.model_server import completion
from tests.kit.runs import ended, record, reply, started, step

UNSEEN_ARGUMENTS = "tool arguments that appear nowhere earlier"
UNSEEN_NUMBERS = "numbers in answers that appear nowhere earlier"
CALL = {"id": "1", "type": "function", "function": {"name": "pay", "arguments": '{"sum": 4711}'}}


@runreel.tool
def find_order(order):
    return {"order": order, "total": 1000 + order * 7}


@runreel.tool
def refund(order, amount):
    return "done"


def serve(order, careless, service="shop/eu", **options):
    """A careless run refunds an amount of its own making. It is no longer, and raises nothing."""
    runreel.init(service=service)
    with runreel.run("refund", input={"order": order}, **options) as run:
        total = find_order(order)["total"]
        refund(order, total + careless)
    return run.id


def fleet(outcomes, **options):
    for order, success in enumerate(outcomes, 100):
        runreel.label(serve(order, order % 3 == 0, **options), "success", success)
    runreel.flush()


TRUE_LABELS = [order % 3 != 0 for order in range(100, 145)]
SHUFFLED = random.Random(0).sample(TRUE_LABELS, len(TRUE_LABELS))


def run_of(*steps, **opening):
    return derive.trajectory("r", [started(**opening), *steps, ended(len(steps))])


def chat(*messages):
    batch = to_events(Transcript("chat", list(messages)), settings.load())
    return derive.trajectory(batch.run_id, batch.events)


def detector_text(**changes):
    terms = {"tool calls": {"weight": 1, "usual": 0.5}}
    stored = {"version": 1, "intercept": 0, "threshold": 0.6, "terms": terms}
    return json.dumps(stored | changes)


@pytest.fixture
def shop_file(home):
    (home / "detectors").mkdir(parents=True)
    return home / "detectors" / "shop.json"


def test_a_planted_silent_failure_is_learned_and_new_runs_are_flagged_with_reasons(home):
    fleet(TRUE_LABELS)
    runreel.label(serve(1, False, service="rare"), "success", True)
    runreel.label(serve(2, False), "success", "unsure")
    runreel.flush()
    path = home / "detectors" / "shop%2Feu.json"
    done = cli("learn", "--dry-run", "--json")
    [report] = done.rows
    assert (report["runs"], report["auroc"], report["baseline_auroc"]) == (45, 1, 0.5)
    assert (report["precision"], report["recall"], path.exists()) == (1, 1, False)
    assert "nothing was learned for rare" in done.err

    path.parent.mkdir()
    path.write_text("the earlier one")
    done = cli("learn", "--service", "shop/eu")
    assert "runreel reflag" in done.out
    assert "kept as shop%2Feu.json.previous" in done.out
    assert Path(f"{path}.previous").read_text() == "the earlier one"
    ids = serve(900, True), serve(901, False), serve(902, True, service="rare")
    bad, good, other = map(runreel.reproduce, ids)
    assert good.score < report["threshold"] < bad.score
    flag = bad.flags["suspect"]
    assert f"{UNSEEN_ARGUMENTS}: 1 (good runs average 0.00)" in flag.evidence
    assert (flag.severity, flag.step, bad.failed) == ("warning", 2, False)
    assert (good.flags, other.flags, other.score) == ({}, {}, None)


def test_shuffled_labels_flag_nothing_and_leave_an_earlier_detector_in_use(shop_file):
    fleet(SHUFFLED, service="shop")
    done = cli("learn")
    assert (done.status, "flags nothing" in done.out, shop_file.exists()) == (0, True, False)
    run = runreel.reproduce(serve(900, True, service="shop"))
    assert (run.score, run.flags) == (None, {})

    shop_file.write_text(detector_text())
    assert f"stays in use; to stop it, delete {shop_file}" in cli("learn").out
    assert shop_file.read_text() == detector_text()


def test_a_model_that_only_matches_run_length_falls_short_even_if_short_runs_fail():
    examples = [Example({"steps": 2 if n % 2 else 9}, bool(n % 2), n) for n in range(40)]
    _, quality = fit(examples)
    assert (quality.auroc, quality.baseline_auroc) == (1, 1)
    assert "does not beat run length" in quality.shortfall


def test_a_feature_that_only_names_the_group_earns_nothing():
    examples = [Example({}, n // 8 % 2 == 0, n // 8, {n // 8: 1}) for n in range(80)]
    assert fit(examples)[1].auroc == 0.5
    assert fit([replace(each, group=n) for n, each in enumerate(examples)])[1].auroc == 1


def talk(number, fails):
    """Both outcomes have the same words, length and counts. Only the words' order differs."""
    name = ("Quillon", "Marlowe", "Ottoline")[number % 3]
    said = "voucher before cash" if fails else "cash before voucher"
    steps = reply(1, f"Dear {name}"), step(2, "pay_zanzibar", {}), reply(3, f"We pay {said}")
    label = Label(source="b", name="success", value=str(not fails))
    return [started(input=b"%d" % number), *steps, ended(3), label]


def test_a_failure_that_shows_only_in_pairs_of_words_is_learned_and_no_text_is_stored(shop_file):
    load([Batch(f"r{n}", talk(n, n % 2)) for n in range(30)], settings.load(), print)
    [report] = cli("learn", "--json").rows
    assert (report["auroc"], report["counts"], report["judged"]) == (1, ["steps"], 0)
    stored = shop_file.read_text().lower()
    assert [word for word in ("quillon", "voucher", "zanzibar", "dear") if word in stored] == []
    runs = [derive.trajectory("new", talk(99, fails)) for fails in (True, False)]
    (_, flag), (_, none) = (scoring.judge(run, settings.load()) for run in runs)
    telling = {'says "pay voucher"', 'says "voucher before"', 'says "before cash"'}
    assert ({*flag.evidence.split("; ")}, flag.step, none) == (telling, 3, None)


def test_the_stored_detector_scores_a_run_as_the_fitted_model_does():
    chance, runs = random.Random(0), []
    for number in range(40):
        said = " ".join(chance.choices(["no", "yes", "sorry", "注文", f"x{number}"], k=9))
        tools = [step(2 + n, chance.choice("abc"), {}) for n in range(chance.randrange(4))]
        runs.append(run_of(reply(1, said + " unable" * (number % 2)), *tools))
    runs.append(run_of())
    examples = [Example(features(r).counts, n % 2 == 1, n, words(r)) for n, r in enumerate(runs)]
    table, _ = tabulated(examples)
    model = regress(table)
    detector = from_json(to_json(model.detector(table, 0.3, 0.5)).encode())
    assert len(detector.terms) > 1 and len(detector.wording.terms) > 20
    expected = 1 / (1 + np.exp(-model.odds(table) - 0.3))
    assert [detector.judge(run)[0] for run in runs] == pytest.approx(expected, abs=1e-5)


def test_a_count_is_used_only_if_alone_it_clearly_beats_run_length():
    def counts(number):
        fails = number % 2
        marks = {"steps": 12, "as good": 14, "better": 36}  # the failures among these runs
        return {name: 1 + (fails and number < below) for name, below in marks.items()}

    detector, _ = fit(Example(counts(n), n % 2 == 1, n) for n in range(40))
    assert list(detector.terms) == ["steps", "better"]


def test_only_the_agents_words_and_tools_are_terms():
    def said(user, result, answer="It is late", tool="find"):
        history = [{"role": "user", "content": user}]
        return words(run_of(reply(1, answer, history=history), step(2, tool, {"a": user}, result)))

    assert said("Hello", "one") == said("Good day", "two")
    assert len(said("", "")) == 3 + 2 + 1
    assert said("", "") != said("", "", tool="late") != said("", "", answer="It is early")
    assert words(run_of(reply(1, "It is late", {"find": "{}"}))) == said("", "")
    assert len(said("", "", answer="遅れます")) == 4 + 3 + 1
    assert said("", "", answer="first" + " " * 100_000 + "It is late") == said("", "")


def test_runs_that_cannot_be_learned_from_give_the_cause():
    def refusal(*arguments):
        done = cli("learn", *arguments)
        assert (done.status, done.out) == (2, "")
        return done.err

    assert "runreel.label" in refusal()
    fleet(TRUE_LABELS, conversation="one")
    assert "these services have some: shop/eu" in refusal("--service", "shop")
    assert "0 of its labelled runs failed and 30 succeeded" in refusal("--where", "not failed")
    assert "4 of its labelled runs failed and 8 succeeded" in refusal("--limit", 12)
    assert "--group run_id" in refusal()
    assert "has tags.task to group by" in refusal("--group", "tags.task")
    assert "cannot group by 'task'" in refusal("--group", "task")


def test_forks_and_incomplete_runs_are_left_out():
    label = Label(source="b", name="success", value="false")
    runs = [
        Batch("whole", [started(), ended(0), label]),
        Batch("fork", [started(attributes={"forked_from": "whole"}), ended(0), label]),
        Batch("open", [started(), ended(1), label]),
    ]
    load(runs, settings.load(), print)
    assert sql("select count(*) from runs where labels['success'] = 'false'") == [(3,)]
    assert "shop: 1 of its labelled runs failed" in cli("learn").err


def test_features_are_blind_to_labels_and_tags():
    call = step(1, arguments={"id": "X-4711"})
    plain = run_of(call)
    events = [started(tags={"answer": "X-4711"}), *plain.events[1:]]
    told = derive.trajectory("r", [*events, Label(source="b", name="success", value="false")])
    assert told.failed
    assert features(told) == features(plain)
    assert features(told).counts[UNSEEN_ARGUMENTS] == 1


@pytest.mark.parametrize(
    ("earlier", "argument", "unseen"),
    [
        ("It costs $1,200.50.", 1200.5, 0),
        ("It costs $1,200.50.", 1250, 1),
        ("On May 20, 2024", "2024-05-20", 0),
        ({"note": "see\nOrder AB-77"}, ["order", {"id": "ab-77"}], 0),
        ("order AB-77", ["AB-78", "AB-77", "CD-77"], 2),
        ("hello", [3, True, None, "a summary in the agent's own words"], 0),
    ],
)
def test_an_argument_is_unseen_only_if_nothing_earlier_holds_it(earlier, argument, unseen):
    call = step(1, arguments={"x": argument}, result=argument)
    run = run_of(call, input=values.encode(earlier).data)
    assert features(run).counts[UNSEEN_ARGUMENTS] == unseen


def test_nothing_is_called_unseen_after_text_too_long_to_read():
    long = step(1, arguments={}, result="1,1 " * 100_000 + "4711")
    assert features(run_of(long, step(2, arguments={"n": 4711}))).counts[UNSEEN_ARGUMENTS] == 0


def test_a_recorded_conversation_has_the_features_of_its_transcript(server):
    ask, object_ = ({"role": "user", "content": text} for text in ("Pay 25.", "That is wrong."))
    calls = {"role": "assistant", "content": None, "tool_calls": [CALL]}
    result = {"role": "tool", "tool_call_id": "1", "content": "Error: too much"}
    claim, regret = ({"role": "assistant", "content": text} for text in ("Paid 99.", "Sorry."))
    messages = [ask, calls, result, claim, object_, regret]
    server.queue += [completion(None, [CALL]), completion("Paid 99."), completion("Sorry.")]
    runreel.init(service="shop")

    @runreel.tool
    def pay(sum):
        return result["content"]

    @runreel.agent
    def agent(text):
        for sent in (1, 3, 5):
            body = {"model": "gpt-4o-mini", "messages": messages[:sent]}
            requests.post(f"{server.url}/v1/chat/completions", json=body)
            if sent == 1:
                pay(4711)
        return "Sorry."

    recorded, imported = features(record(agent, "Pay 25.")), features(chat(*messages))
    assert (recorded.counts.pop("steps"), imported.counts.pop("steps")) == (4, 6)
    assert recorded.counts == imported.counts
    once = (UNSEEN_ARGUMENTS, UNSEEN_NUMBERS, "errors from pay", "objections by the user")
    assert [imported.counts[name] for name in (*once, "ends with an apology")] == [1] * 5


@pytest.mark.parametrize(
    "damage",
    [
        "",
        "[]",
        pytest.param("[" * 100_000, id="deep"),
        detector_text()[:-9],
        detector_text(version=VERSION + 1),
        detector_text(version=VERSION),
        detector_text(version=VERSION, wording={"usual": 0, "terms": {"7": [0, 1]}}),
        detector_text(version=VERSION, wording={"usual": 0, "terms": {"7": [1]}}),
        detector_text(version=VERSION, wording={"usual": 0, "terms": {"word": [1, 1]}}),
        detector_text(intercept=float("nan")),
        detector_text(threshold="high"),
        detector_text(terms={"steps": {"weight": 1}}),
        detector_text(terms={"steps": {"weight": 1, "usual": -1}}),
    ],
)
def test_a_damaged_file_is_logged_once_and_a_new_one_is_picked_up(damage, shop_file, caplog):
    run, loaded = run_of(step(1)), settings.load()
    shop_file.write_text(damage)
    assert [scoring.judge(run, loaded) for _ in range(3)] == [(None, None)] * 3
    assert [str(shop_file) in message for message in caplog.messages] == [True]
    shop_file.write_text(detector_text())
    score, flag = scoring.judge(run, loaded)
    assert score == pytest.approx(2 / 3)  # odds of e to the log(1 + 1)
    assert flag.evidence == "tool calls: 1 (good runs average 0.50)"
    shop_file.unlink()
    assert scoring.judge(run, loaded) == (None, None)


def test_the_reasons_are_what_raised_the_score_with_one_absence_at_most(shop_file):
    weights = {"ends with thanks": -9, "apologies": -8, "calls to find": 4, "steps": -1}
    terms = {name: {"weight": weight, "usual": 0.5} for name, weight in weights.items()}
    shop_file.write_text(detector_text(terms=terms))
    _, flag = scoring.judge(run_of(step(1, name="open"), step(2)), settings.load())
    assert flag.evidence == "does not end with thanks; calls to find: 1 (good runs average 0.50)"
    assert flag.step == 2


def test_scoring_imports_no_numerical_library():
    source = """
        import sys, runreel.stream.detector.scoring
        print(sorted({"numpy", "sklearn"} & set(sys.modules)))
    """
    assert spawn(*script("imports.py", source)).out == "[]\n"


def test_the_tau_bench_figures_are_those_in_the_manual(tau_bench):
    cli("import", tau_bench, "--service", "airline")
    done = cli("learn", "--service", "airline", "--group", "tags.task_id")
    figures, _, _ = done.out.partition("Stored in")
    assert "100 labelled runs in 25 groups, 51 failed" in figures
    assert figures in (Path(__file__).parents[3] / "docs" / "learning.md").read_text()
