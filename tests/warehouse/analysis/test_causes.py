"""A cause's life: its marks, its return, and the alert of that."""

import datetime as dt
import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from runreel import settings
from runreel.errors import RunreelError
from runreel.schemas import codec
from runreel.schemas.events import Error
from runreel.schemas.messages import Alert, Batch
from runreel.warehouse.analysis import clusters, marks, return_alerts
from runreel.warehouse.analysis.return_alerts import RULE, ReturnWatch
from runreel.warehouse.api import open_warehouse
from runreel.warehouse.reader import Warehouse
from tests.kit.commands import cli, eventually, sql
from tests.kit.fleets import add, listed, ran
from tests.kit.runs import ended, started
from tests.promises.releases import RELEASES, installed


def found(bug):
    return next(row for row in clusters.find(open_warehouse()) if row["signature"] == bug)


def mark(bug, *flags):
    done = cli("cause", found(bug)["cluster"], *flags)
    assert done.status == 0, done.err
    return done


def life(bug="bug"):
    row = found(bug)
    return row["state"], row["returned_in"], row["returned_runs"]


def test_a_cause_returns_only_in_the_version_of_its_fix_or_one_that_first_ran_later():
    add(ran("9", 9, 5, {"bug": 3, "other": 9}))
    assert "fixed in 10, which has not run yet" in mark("bug", "--fixed-in", "10").out
    # An old version, a hotfix from before the fix ran, no version, a fork, and another service.
    add(
        *(ran("99", 8, 0, {"bug": 1}), ran("10", 7, 5), ran("9", 6, 0, {"bug": 2})),
        *(ran("99", 6, 0, {"bug": 1}), ran(None, 6, 0, {"bug": 1})),
        *(ran("10", 6, 0, {"bug": 1}, forked_from="a"), ran("10", 6, 0, {"far": 1}, "bank")),
    )
    assert life() == ("fixed", [], 0) and found("bug")["fix_has_run"]

    add(ran("1", 5, 0, {"bug": 2}))
    assert life() == ("returned", ["1"], 2)
    states = [(bug, row["state"]) for bug, row in listed("--where", "version = '9'").items()]
    assert states == [("bug", "returned"), ("other", "open")]
    assert "[marked as fixed in 10, but came back in 2 runs of 1] bug" in cli("clusters").out

    mark("bug", "--fixed-in", "11")
    assert life() == ("fixed", [], 0)
    add(ran("11", 4, 0, {"bug": 1}))
    assert life() == ("returned", ["11"], 1)


@pytest.mark.long
def test_an_ignored_cause_is_out_of_the_way_but_counted_and_found():
    add(ran("1", 9, 5, {"noise": 9, "bug": 1}))
    mark("noise", "--ignore", "--name", "Rate limits")
    done = cli("clusters")
    assert "noise" not in done.out and "Ignored: 1 cause with 9 runs" in done.err
    assert "[ignored] Rate limits · noise" in cli("clusters", "--state", "ignored").out
    assert list(listed()) == ["bug", "noise"]
    assert cli("failures", "--json").rows[0]["failures"] == 10
    (row,) = mark("noise", "--reopen", "--name", "", "--json").rows
    assert (row["state"], row["name"]) == ("open", None)


@pytest.mark.long
def test_a_large_fixed_cause_does_not_hide_the_largest_open_one():
    small = {f"bug {n}": 1 for n in range(8)}
    add(ran("1", 2, 30, small), ran("1", None, 0, {"large": 20, "mended": 40}))
    mark("mended", "--fixed-in", "2")
    assert list(listed())[4:6] == ["large", "mended"]


def test_a_bad_mark_is_refused_with_its_cause_and_stores_nothing():
    add(ran("1", 1, 0, {"bug": 1}))
    known = listed()["bug"]["cluster"]
    for arguments, cause in [
        (["0" * 8, "--ignore"], "no cluster has the id"),
        (["' OR true", "--ignore"], "is not a cluster id"),
        ([known, "--fixed-in", ""], "needs the version"),
        ([known, "--name", "x" * 121], "at most 120 characters"),
        ([known, "--name", "a\x1b[2J"], "no control character"),
        ([known, "--fixed-in", "\udcff"], "no control character"),
    ]:
        done = cli("cause", *arguments)
        assert (done.status, cause in done.err) == (2, True), done.err
    assert sql("FROM causes") == []


@pytest.mark.long
def test_marks_made_at_once_all_hold_and_a_correction_beats_a_clock_that_is_ahead():
    add(ran("1", 1, 0, {"bug": 1}))
    cluster, tomorrow = listed()["bug"]["cluster"], dt.datetime.now(dt.UTC) + dt.timedelta(1)
    ahead = {"run_id": cluster, "cluster": cluster, "marked_at": tomorrow, "kind": "ignored"}
    open_warehouse().writer.append("causes", [ahead])

    def give(said):
        clusters.mark(Warehouse(settings.load()), cluster.upper(), **said)

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(give, [{"name": "No price"}, {"fixed_in": "2"}]))
    give({"fixed_in": "2"})
    assert [listed()["bug"][each] for each in ("name", "fixed_in")] == ["No price", "2"]
    assert sql("SELECT count(*) FROM causes") == [(3,)]


@pytest.mark.long
def test_marks_outlast_maintenance_and_the_erasing_of_every_run(monkeypatch):
    add(ran("1", 9, 1, {"bug": 1}))
    for number in range(10):
        mark("bug", "--name", f"Name {number}", "--fixed-in", "2")
    monkeypatch.setenv("RUNREEL_GRACE_SECONDS", "0.001")
    done = [row for _ in "12" for row in cli("maintain", "--json").rows if row["table"] == "causes"]
    assert all(sum(row[job] for row in done) for job in ("merged_files", "deleted_files"))
    assert cli("erase", "--where", "failed", "--yes").status == 0
    assert listed() == {}
    add(ran("2", 1, 0, {"bug": 1}))
    assert (listed()["bug"]["name"], life()) == ("Name 9", ("returned", ["2"], 1))


@pytest.mark.long
@pytest.mark.install
def test_a_warehouse_of_the_last_release_takes_marks_and_that_release_still_maintains_it(tmp_path):
    old = installed(RELEASES[-1], tmp_path / "release")
    program = """if True:
        import runreel
        runreel.init(service="shop", version="1")
        with runreel.run("order"):
            raise KeyError("price")
    """
    assert "KeyError" in old.python("-c", program).err
    (row,) = old.python("-m", "runreel", "clusters", "--json").rows
    mark(row["signature"], "--name", "No price", "--fixed-in", "1")
    assert old.python("-m", "runreel", "maintain", RUNREEL_GRACE_SECONDS="0.001").status == 0
    assert old.python("-m", "runreel", "clusters", "--json").rows == [row]
    assert life(row["signature"]) == ("returned", ["1"], 1)


def test_the_watch_rests_by_what_its_scans_take_and_ever_longer_while_it_fails(monkeypatch):
    now, rests = [0.0], []
    looks = [9, 0, 3, 0, 0, 3, None, 0, *[None] * 9, 1]  # the seconds of a scan, or a fault

    def look(_):
        if (took := looks.pop(0)) is None:
            raise RunreelError("no right to write")
        now[0] += took
        return took > 0

    monkeypatch.setattr(return_alerts, "time", SimpleNamespace(monotonic=lambda: now[0]))
    stop = SimpleNamespace(wait=lambda rest: rests.append(rest) or not looks, is_set=lambda: False)
    return_alerts.keep_watching(SimpleNamespace(look=look), stop, lambda: True)
    assert rests == [2, 2, 2, 60, 2, 2, 60, 120, 2, 4, 8, 16, 32, 64, 128, 256, 300, 300, 20]


@pytest.mark.long
def test_a_process_that_stops_during_a_long_scan_exits_cleanly():
    add(ran("1", 9, 0, {"bug": 1}))
    mark("bug", "--fixed-in", "2")
    program = """if True:
        import threading, time
        from runreel import settings
        from runreel.warehouse.analysis import return_alerts, survey

        def long_scan(warehouse, *_, **__):
            warehouse.rows("FROM runs LIMIT 0")
            scanning.set()
            warehouse.rows("SELECT sum(hash(i)) FROM range(1000000000000) t(i)")

        survey.read, scanning = long_scan, threading.Event()
        with return_alerts.watching(settings.load(), lambda: True):
            assert scanning.wait(100)
            time.sleep(1)
    """
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, timeout=150)
    assert (done.returncode, done.stderr) == (0, b"")


def crashes(pipeline, version, count):
    """Sends runs that fail in one way, and waits until they are stored."""
    ((before,),) = sql("SELECT count(*) FROM runs")
    error, at = Error(type="KeyError", message="'price'"), started().at_us
    pipeline.send(
        *(
            Batch(
                f"run-{n}", [started(version=version, at_us=at + n * 10**6), ended(0, error=error)]
            )
            for n in range(before, before + count)
        )
    )
    eventually(lambda: sql("SELECT count(*) FROM runs"), [(before + count,)])


def returns(pipeline):
    alerts = (codec.decode(message.value(), Alert) for message in pipeline.read("flags"))
    return sorted(alert.version for alert in alerts if alert.flag.rule == RULE)


@pytest.mark.servers
def test_a_return_is_alerted_once_by_whoever_leads_unless_the_rule_is_off(pipeline, monkeypatch):
    add(ran("1", 9, 0, {"bug": 1}), ran("2", 8, 1))
    mark("bug", "--fixed-in", "2")
    watch = ReturnWatch(pipeline.settings)
    watch.look(lambda: True)
    add(ran("2", 7, 0, {"bug": 3}))
    watch.look(lambda: False)
    monkeypatch.setenv("RUNREEL_SEVERITIES", json.dumps({RULE: "off"}))
    ReturnWatch(settings.load()).look(lambda: True)
    assert returns(pipeline) == []
    watch.look(lambda: True)
    add(ran("3", 6, 0, {"bug": 3}))
    ReturnWatch(pipeline.settings).look(lambda: True)
    assert returns(pipeline) == ["2"]


@pytest.mark.long
@pytest.mark.servers
def test_every_return_is_alerted_once_though_none_can_be_noted(pipeline, monkeypatch):
    def refuse(*_):
        raise RunreelError("no right to write")

    add(ran("1", 9, 0, {"bug": 1, "other": 1}))
    for bug in ("bug", "other"):
        mark(bug, "--fixed-in", "1")
    monkeypatch.setattr(marks, "add_alerted", refuse)
    watch = ReturnWatch(pipeline.settings)
    for _ in "12":
        with pytest.raises(RunreelError, match="no right"):
            watch.look(lambda: True)
    assert returns(pipeline) == ["1", "1"]


@pytest.mark.long
@pytest.mark.servers
def test_two_stream_workers_and_two_sinks_tell_the_webhook_once_of_each_return(pipeline, server):
    def posted():
        return [json.loads(body) for *_, body in server.requests]

    hook = {"RUNREEL_WEBHOOK": server.url, "RUNREEL_WEBHOOK_RULES": RULE}
    *_, one, other = pipeline.start("stream", "stream", "sink", "sink", **hook)
    crashes(pipeline, "1", 5)
    (bug,) = listed()
    mark(bug, "--name", "No price", "--fixed-in", "2")
    crashes(pipeline, "1", 5)
    crashes(pipeline, "2", 20)
    eventually(lambda: [each["version"] for each in posted()], ["2"])
    assert "(No price) was marked as fixed in 2, but came back in" in posted()[0]["text"]
    lake = Warehouse(pipeline.settings).lake
    eventually(lambda: [each.alerted for each in marks.read(lake).values()], [True])

    # The other sink takes over, and knows that this return was told.
    (leader,) = (job for job in (one, other) if "came back" in job.log.read_text())
    leader.terminate()
    assert leader.wait(60) == 0
    crashes(pipeline, "2", 20)
    mark(bug, "--fixed-in", "3")
    crashes(pipeline, "2", 5)
    crashes(pipeline, "3", 20)
    eventually(lambda: [each["version"] for each in posted()], ["2", "3"])
    assert returns(pipeline) == ["2", "3"]

    eventually(lambda: [each.alerted for each in marks.read(lake).values()], [True])
    for _ in "12":
        assert cli("rebuild", "--into", "again").status == 0
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RUNREEL_NAMESPACE", "again")
        assert (listed()[bug]["name"], life(bug)) == ("No price", ("returned", ["3"], 20))
        assert sql("SELECT count(*) FROM causes") == [(5,)]
