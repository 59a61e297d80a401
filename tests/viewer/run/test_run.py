import base64
import json

import runreel
from runreel import settings
from runreel.producers import ids
from runreel.replayer.causes import search
from runreel.schemas.events import Label
from runreel.stream import derive
from runreel.stream.trajectories.readings import MAX_TEXT, read_steps, shortened
from runreel.viewer import document, images
from runreel.viewer.drawing import Drawing, clipped
from runreel.viewer.run import why
from tests.kit.commands import eventually, sql
from tests.kit.runs import ended, reply, started, step
from tests.viewer.scenes import PIXEL, order, store


def drawn(*steps):
    run = derive.trajectory("a", [started(), *steps, ended(len(steps))])
    return Drawing(run, read_steps(run))


def test_a_label_shows_before_it_is_stored(site, monkeypatch):
    store({"a": order(0, "Hi")})
    monkeypatch.setattr(site, "catch_up", lambda seconds: None)  # as when a sink is behind
    site.label("a", False)
    assert site.answer("runs", {"where": "failed"})["count"] == 0
    for run in (site.answer("run", {"id": "a"}), site.answer("runs", {})["runs"][0]):
        assert (run["failed"], run["labels"]) == (True, {"success": "false"})


def test_a_later_label_from_python_replaces_the_viewers(site):
    store({"a": order(0, "Hi")})
    site.label("a", True)
    runreel.label("a", "success", False)
    runreel.flush()
    eventually(lambda: sql("select labels['success'] from runs"), [("false",)])
    for run in (site.answer("runs", {})["runs"][0], site.answer("run", {"id": "a"})):
        assert (run["failed"], dict(run["labels"])) == (True, {"success": "false"})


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


def test_a_text_that_is_cut_twice_counts_all_that_is_missing():
    once = shortened("x" * (MAX_TEXT + 500))
    assert clipped(once, MAX_TEXT) == once
    assert clipped(once, 50) == "x" * 50 + f"… [{MAX_TEXT + 450:,} more characters]"
    assert clipped("x" * 60 + "… [3 more rows]", 50).endswith(
        "[10 more characters, and 3 more rows]"
    )


def test_the_certainty_that_the_page_states_is_what_the_search_asks_of_a_step():
    assert why.LEAST_CERTAINTY == search._SURE
