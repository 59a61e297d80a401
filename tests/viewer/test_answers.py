import base64
import json
import shlex
from contextlib import closing

import pytest

import runreel
from runreel import settings
from runreel.producers import ids
from runreel.schemas.events import Label, RunEnded
from runreel.stream import derive
from runreel.stream.trajectories.readings import read_steps
from runreel.viewer import comparing, document, filters, images, stored
from runreel.viewer.drawing import Drawing
from runreel.viewer.site import Site
from runreel.warehouse.confined import ConfinedWarehouse
from tests.kit.commands import cli, eventually, spawn, sql
from tests.kit.runs import ended, reply, started, step
from tests.viewer.scenes import PIXEL, order, store


def drawn(*steps):
    run = derive.trajectory("a", [started(), *steps, ended(len(steps))])
    return Drawing(run, read_steps(run))


def calling(names):
    return drawn(*(step(seq, name, {}) for seq, name in enumerate(names, 1)))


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
        assert [row["run_id"] for row in cli("runs", "--json", *words[2:4]).rows] == expected
    assert shlex.split(filters.replay_command({}))[2:4] == ["--where", "true"]


def test_a_label_shows_before_it_is_stored(site, monkeypatch):
    store({"a": order(0, "Hi")})
    monkeypatch.setattr(site, "catch_up", lambda seconds: None)  # as when a sink is behind
    site.label("a", False)
    assert site.answer("runs", {"where": "failed"})["count"] == 0
    for run in (site.answer("run", {"id": "a"}), site.answer("runs", {})["runs"][0]):
        assert (run["failed"], run["labels"]) == (True, {"success": "false"})


def test_a_correction_wins_over_a_label_from_a_clock_that_is_a_day_ahead(site, monkeypatch):
    tomorrow = ids.now_us() + 86_400_000_000
    store(
        {"a": [*order(0, "Hi"), Label(source="x", at_us=tomorrow, name="success", value="false")]}
    )
    site.label("a", True)
    eventually(lambda: sql("select failed from runs"), [(False,)])
    monkeypatch.setattr(site, "catch_up", lambda seconds: None)  # as when a sink is behind
    for success in (False, True, True, False):
        site.label("a", success)
    stamped = [e for e in runreel.reproduce("a").events if isinstance(e, Label)]
    assert [label.at_us - tomorrow for label in stamped] == list(range(6))
    assert sql("select failed from runs") == [(True,)]


def test_a_run_that_lacks_its_start_is_on_every_page(site):
    store({"tail": [step(1), RunEnded(source="a", seq=2)]})
    assert site.answer("fleet", {})["services"][0]["service"] is None
    assert site.answer("run", {"id": "tail"})["status"] == "incomplete"
    assert site.answer("relatives", {"id": "tail"})["turns"] == []
    assert "rows" not in site.answer("compare", {"a": "tail"})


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


def test_verdicts_are_grouped_by_cause_with_those_that_passed_last(site):
    found = [("fixed", None)] * 3 + [("diverged", "x")] * 2 + [("diverged", "y")]
    store({"a": order(0, "Hi")}, [{"run_id": "a", "verdict": v, "cause": c} for v, c in found])
    answer = site.answer("replays", {})
    assert [(g["cause"], g["runs"]) for g in answer["groups"]] == [("x", 2), ("y", 1), (None, 3)]
    assert answer["shown"]["group_count"] == 3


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


def test_an_image_is_found_in_any_encoding_and_shown_where_it_first_appears():
    raw = base64.b64decode(PIXEL) + b"\xff" * 9
    plain = base64.b64encode(raw)
    for body in (raw, b'"%b"' % plain.replace(b"/", b"\\/"), base64.urlsafe_b64encode(raw)):
        assert list(images.find(body).values()) == [f"data:image/png;base64,{plain.decode()}"]
    assert images.find(b'"data:image/png;base64,%b"' % base64.b64encode(b"<svg/>" * 20)) == {}
    shown = [{"role": "tool", "content": PIXEL}]
    steps = drawn(step(1, result=PIXEL), reply(2, history=shown)).whole()["steps"]
    assert ["images" in each for each in steps] == [True, False]
    assert steps[0]["parts"][-1]["text"] == "[image]"


def test_a_file_that_cannot_hold_every_request_keeps_the_flagged_one():
    run = derive.judged("a", order(0, "Hi", fails=True), settings.load())
    page = document.page(Drawing(run, read_steps(run)), detail_bytes=1)
    data = json.loads(page.partition('id="recorded">')[2].partition("</script>")[0])
    assert (list(data["details"]), len(data["run"]["steps"])) == (["2"], 2)


@pytest.mark.servers
def test_it_reads_s3_and_sends_labels_to_kafka_while_the_jobs_are_down(pipeline):
    store({"a": order(0, "Hi")})
    with closing(Site(settings.load())) as site:
        assert site.answer("runs", {"where": "run_id IN (SELECT run_id FROM steps)"})["count"] == 1
        site.label("a", False)
        assert site.answer("run", {"id": "a"})["failed"]
        # A new broker takes a while to tell, and until then the answer is that it is unknown.
        behind = [{"job": "stream", "messages": 1}, {"job": "sink", "messages": 0}]
        expected = {"jobs": [each | {"workers": 0} for each in behind]}
        eventually(lambda: site.answer("pipeline", {}), expected)
    cursor = ConfinedWarehouse(settings.load(), 30, 200).database.cursor(["runs"])
    known = cursor.sql("FROM duckdb_settings()").fetchall()
    known += cursor.sql("FROM duckdb_secrets()").fetchall()
    assert "s3_secret_access_key" in str(known)
    assert pipeline.s3["s3.secret-access-key"] not in str(known)
