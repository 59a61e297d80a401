"""What a release stored opens, whole, in today's code."""

import csv
import io
import json
import os
import re
import shutil
import subprocess
import sys
from collections import Counter
from contextlib import contextmanager
from pathlib import Path
from urllib.request import urlopen
from xml.etree import ElementTree

import fastavro
import pyarrow.parquet as pq
import pytest
from fastavro.schema import fingerprint, load_schema, to_parsing_canonical_form

from tests.kit.commands import eventually
from tests.kit.model_server import Response, completion, streamed
from tests.promises.releases import HERE, TODAY, blocks

RUNS_IN_A_FLEET = 11
RUN_ID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")
CRASHES = "agent = 'support' and failed"
FORK = "--agent", "fleet:support_fixed", "--from-step", "3"


@pytest.fixture
def project(server, monkeypatch):
    """The fleet's code in the working folder, and its model."""

    def answer(path, body):
        asked = json.loads(body)
        if asked["messages"][-1]["content"] == "overload":
            return Response(b'{"error": {"message": "Overloaded."}}', status=503)
        if asked.get("stream"):
            return streamed("Your parcel ", "has left ", "the café.")
        return completion("Let me look that order up for you.")

    server.answer = answer
    shutil.copy(HERE / "fleet.py", "fleet.py")
    monkeypatch.setenv("OPENAI_BASE_URL", f"{server.url}/v1")
    monkeypatch.setenv("OPENAI_API_KEY", "unused")
    # However slow the machine, no row changes between two readings unless the test changes it.
    monkeypatch.setenv("RUNREEL_SINK_MAINTAINS", "false")
    monkeypatch.setenv("RUNREEL_ABANDON_SECONDS", "3600")


def lost(old, new, path=""):
    """Where `new` lacks or alters something of `old`. It may have more keys, at any depth."""
    if isinstance(old, dict) and isinstance(new, dict):
        gone = [f"{path}/{key} is gone" for key in old if key not in new]
        pairs = [(key, old[key], new[key]) for key in old if key in new]
    elif isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        gone, pairs = [], list(zip(range(len(old)), old, new, strict=True))
    else:
        same = new == (pytest.approx(old) if isinstance(old, float) else old)
        return [] if same else [f"{path} was {old!r:.200} and is {new!r:.200}"]
    return gone + [each for key, a, b in pairs for each in lost(a, b, f"{path}/{key}")]


def without(data, *names):
    """Less these keys, at any depth."""
    if isinstance(data, dict):
        return {key: without(value, *names) for key, value in data.items() if key not in names}
    return data


def ids(user, where):
    return [row["run_id"] for row in user.sql(f"select run_id from runs where {where} order by 1")]


def agents(user, where="true"):
    """The function that recorded each run, by the run's id."""
    query = f"select run_id, agent from runs where forked_from is null and ({where})"
    return {row["run_id"]: row["agent"] for row in user.sql(query)}


def scores(user, version):
    where = f"service = 'refunds' and version = '{version}'"
    return [
        row["score"] for row in user.sql(f"select score from runs where {where} order by input")
    ]


def verdicts(user, *arguments, workers=0):
    arguments = ["replay", *arguments, "--workers", str(workers)]
    return {row["run_id"]: row["verdict"] for row in user.rows(*arguments, statuses=(0, 1))}


@contextmanager
def viewer(version):
    command = [sys.executable, "-m", "runreel", "ui", "--port", "0", "--query-seconds", "120"]
    variables = os.environ | version.variables
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=variables) as process:
        try:
            yield re.search(r"http://127\.0\.0\.1:\d+/", process.stdout.readline())[0]
        finally:
            process.kill()


def reading(user, address, recipes, chosen):
    """What every reader says. Of text that is meant for people, only the runs that it names."""

    def named(text):
        return dict.fromkeys(RUN_ID.findall(text), True)

    def by(key, rows):
        return {str(row[key]): row for row in rows}

    crash, good, fork, replay = (chosen[name] for name in ("crash", "good", "fork", "replay"))
    old = "version = '1'"
    found = {
        "tables": user.tables(),
        "trajectories": user.trajectories(ids(user, f"{old} and service = 'shop'")),
        "runs": by("run_id", user.rows("runs")),
        "runs as text": named(user.command("runs", "--where", "failed")),
        "show": {run_id: user.rows("show", run_id)[0] for run_id in (crash, fork)},
        "show as text": [named(user.command("show", crash, how)) for how in ("--full", "--html")],
        "failures": by("version", user.rows("failures", "--by", "version")),
        "clusters": by("cluster", user.rows("clusters")),
        "sql": user.rows("sql", "from replays order by replay_id, run_id"),
        "recipes": [sorted(user.sql(query), key=str) for query in recipes],
        "to_arrow": by("run_id", user.to_arrow("failed")),
        "to_arrow of steps": len(user.to_arrow("failed", table="steps")),
    }
    assert user.rows("cost")

    shutil.rmtree("out", ignore_errors=True)
    Path("out").mkdir()
    for target in ("run", "atif", "chat", "otlp", "parquet", "csv"):
        where = f"{old} and agent = 'support'"
        done = user.rows("export", "--where", where, "--format", target, "--to", f"out/{target}")
        found[f"export {target}"] = done
    found["run files"] = run_files("out/run")
    found["parquet"] = by("run_id", pq.read_table("out/parquet").to_pylist())
    found["csv"] = by("run_id", csv.DictReader(io.StringIO(Path("out/csv").read_text("utf-8-sig"))))

    for route in [
        *("fleet", "clusters", "pipeline", "choices", "runs", "runs?outcome=failed", "replays"),
        *(f"{question}?id={crash}" for question in ("run", "relatives", "neighbours")),
        *(f"step?id={crash}&step=3", f"replays?id={replay}", f"run?id={fork}"),
        *(f"compare?a={crash}&b={good}", f"compare?a={crash}&replay={replay}"),
    ]:
        with urlopen(f"{address}api/{route}", timeout=120) as response:
            text = response.read().decode()
        found[route] = {"keys": dict.fromkeys(json.loads(text), True), "runs": named(text)}
    return found


def run_files(folder):
    files = {path.name: json.loads(path.read_text()) for path in Path(folder).iterdir()}
    return {name: file | {"version": None, "checksum": None} for name, file in files.items()}


def store_history(old, spool):
    """Uses a release for all that leaves something stored. Returns the runs that matter later."""
    # Runs whose steps retention has taken.
    assert old.fleet("record_refunds", "0", 2)
    old.rows("maintain", RUNREEL_KEEP_STEPS_DAYS="1e-9")

    # A copy of this spool is kept, to be delivered again.
    assert old.fleet("record", "1")
    shutil.copytree(spool, "again")
    assert len(ids(old, "version = '1'")) == RUNS_IN_A_FLEET
    assert old.fleet("record_refunds", "1", 24)
    refunds = old.sql("select run_id, output from runs where service = 'refunds' and version = '1'")
    old.label({row["run_id"]: "Sorry" not in row["output"] for row in refunds})
    assert [row["stored"] for row in old.rows("learn", "--service", "refunds")] == [True]
    old.command("reflag", "--where", "service = 'refunds'")

    chosen = {name: ids(old, f"tags['scene'] = '{name}'")[0] for name in ("crash", "good", "block")}
    assert verdicts(old, "--where", CRASHES, "--agent", "fleet:support_fixed") == {
        chosen["crash"]: "fixed"
    }
    chosen["replay"] = old.sql("select replay_id from replays")[0]["replay_id"]
    old.rows("replay", chosen["crash"], *FORK)
    (chosen["fork"],) = ids(old, "forked_from is not null")
    old.command("erase", chosen["block"], "--yes")
    old.command("maintain")
    assert old.sql("from steps where starts_with(hex(event), 'AB01') limit 1"), "none is abridged"
    old.command("export", "--where", "agent = 'support'", "--to", "exported")
    old.command("export", "--where", "version = '1' and service = 'shop'", "--to", "exported-all")
    return chosen


def leave_spool(release, old, home):
    """An agent records and is killed, and no reader comes. Returns what the release would store."""
    program = """if True:
        import fleet
        assert fleet.record("2") and fleet.record_refunds("2", 2)
        fleet.die_in_a_run()
    """
    done = release.python("-c", program, RUNREEL_HOME="agent-home")
    assert done.status == 9, done.err
    shutil.copytree("agent-home/spool", "copy-home/spool")
    shutil.copytree(home / "detectors", "copy-home/detectors")
    return old.tables(RUNREEL_HOME="copy-home")


def test_a_releases_warehouse_spool_run_files_and_detector_carry_on(release, project, home, server):
    recipes = blocks(release.pages()["recipes.md"], "sql")
    with release.user() as old, TODAY.user() as new:
        chosen = store_history(old, home / "spool")
        spooled = leave_spool(release, old, home)
        early = next(key for key, run in spooled["runs"].items() if run["agent"] == "typed")
        old.label({early: "before its run"}, "note")
        # The spool holds more of this cohort, so there will be something to resume.
        cohort = "--where", "agent = 'support'", "--agent", "fleet:support"
        begun = verdicts(old, *cohort)
        stored = old.tables()
        assert all(stored.values()), "a table is empty"
        assert any(run["steps_deleted"] for run in stored["runs"].values())

        with viewer(release) as old_viewer, viewer(TODAY) as new_viewer:

            def read_alike():
                expected = reading(old, old_viewer, recipes, chosen)
                # A release's `show` also passes on later columns, which it never promised.
                later = expected["tables"]["runs"][chosen["good"]].keys()
                later -= stored["runs"][chosen["good"]].keys()
                expected["show"] = without(expected["show"], *later)
                assert lost(expected, reading(new, new_viewer, recipes, chosen)) == []
                return expected["tables"]

            # 1. Tables that only the release has written to.
            assert lost(stored, read_alike()) == []

            # 2. The same verdicts, with no model call. Today's code now writes to `replays`.
            calls = len(server.requests)
            check_replays(old, new, chosen)
            check_run_files(release, old, new, chosen)
            assert len(server.requests) == calls
            assert lost(stored, new.tables()) == []

            # 3. The spool, with events that are already stored or erased among it.
            for spool in ("agent-home/spool", "again"):
                shutil.copytree(spool, home / "spool", dirs_exist_ok=True)
            now = new.tables()
            assert lost(without(stored, "pending_labels"), now) == []
            assert now["runs"].keys() == stored["runs"].keys() | spooled["runs"].keys()
            assert now["steps"].keys() == stored["steps"].keys() | spooled["steps"].keys()
            assert now["runs"][early]["labels"] == {"note": "before its run"}
            events = spooled["runs"][early].pop("events")
            assert {*events} < {*now["runs"][early]["events"]}
            assert lost(without(spooled, "stored_at"), now) == []
            arrived = agents(new, "version = '2'")
            assert {each["verdict"] for each in new.replay(arrived).values()} == {"reproduced"}
            resumed = verdicts(new, *cohort, "--resume")
            assert resumed.keys() - begun.keys() == {k for k in arrived if arrived[k] == "support"}
            query = "select run_id, replay_id from replays where cohort = 'agent = ''support'''"
            passed = new.sql(query)
            assert (len(passed), len({row["replay_id"] for row in passed})) == (6, 1)

            # 4. Today's own runs, scored by the old detector, and late labels for old runs.
            assert new.fleet("record", "3") and new.fleet("record_refunds", "3", 2)
            good, bad = scores(new, "3")
            assert good < bad
            assert [good, bad] == pytest.approx(scores(old, "2"))
            late = [chosen["good"], ids(new, "steps_deleted")[0]]
            new.label(dict.fromkeys(late, False))
            new.rows("replay", chosen["crash"], *FORK)
            grown = new.tables()
            for run_id in late:
                before, after = now["runs"].pop(run_id), grown["runs"][run_id]
                assert (after["failed"], after["labels"]) == (True, {"success": "false"})
                assert {*before["events"]} < {*after["events"]}
                unchanged = without(before, "events", "failed", "signature", "stored_at")
                assert lost(unchanged, after) == []
            assert lost(without(now, "pending_labels", "stored_at"), grown) == []
            added = grown["runs"].keys() - now["runs"].keys() - {*late}
            assert len(added) == RUNS_IN_A_FLEET + 3  # two refunds and the fork

            # 5. Both versions read tables that hold the files of both.
            assert lost(read_alike(), grown) == []

        # 6. Maintenance rewrites those files and deletes the old ones.
        done = [row for _ in "12" for row in new.rows("maintain", RUNREEL_GRACE_SECONDS="0.001")]
        assert all(sum(row[job] for row in done) for job in ("merged_files", "deleted_files"))
        kept = new.tables()
        assert kept == grown | {"pending_labels": {}}
        assert lost(old.tables(), kept) == []
        replayed = new.replay(agents(new, "service = 'shop' and status != 'incomplete'"))
        assert Counter(each["verdict"] for each in replayed.values()) == {
            "reproduced": 3 * RUNS_IN_A_FLEET - 1
        }

        # 7. An old run is erased with its forks, of both versions, and nothing else is.
        gone = {chosen["crash"], *ids(new, "forked_from is not null")}
        new.command("erase", chosen["crash"], "--yes")
        left = new.tables()
        assert left.pop("erased").keys() == gone | {chosen["block"]}
        assert left == {
            name: {key: row for key, row in kept[name].items() if row["run_id"] not in gone}
            for name in left
        }


@pytest.mark.long
def test_a_release_reads_its_tables_until_an_upgrade_is_used_and_after_its_revert(release, project):
    with release.user() as old, TODAY.user() as new:
        assert old.fleet("record", "1")
        first, second = ids(old, "not failed")[:2]
        new.label({first: False})
        new.command("upgrade")
        assert first in ids(old, "failed")

        new.label({second: False})
        upgraded = new.tables()
        for command in ("runs", "maintain"):
            old.command(command, statuses=[2])
        assert new.tables() == upgraded

        new.command("upgrade", "--revert")
        assert {first, second} <= {*ids(old, "failed")}
        assert lost(old.tables()["runs"], upgraded["runs"]) == []


def check_replays(old, new, chosen):
    recorded = agents(old, "service = 'shop' or version = '0'")
    expected = old.replay(recorded)
    counts = Counter(each["verdict"] for each in expected.values())
    assert counts == {"reproduced": RUNS_IN_A_FLEET - 1, "unreplayable": 2}
    assert new.replay(recorded) == expected
    assert new.replay({chosen["fork"]: "support_fixed"})[chosen["fork"]]["verdict"] == "reproduced"

    both = chosen["crash"], chosen["good"]
    for agent, expected in [("fixed", ["fixed", "reproduced"]), ("reworded", ["diverged"] * 2)]:
        found = verdicts(new, *both, "--agent", f"fleet:support_{agent}")
        assert [found[run_id] for run_id in both] == expected


def check_run_files(release, old, new, chosen):
    expected = dict.fromkeys(agents(old, "agent = 'support'"), "reproduced")
    expected[chosen["crash"]] = "fixed"
    agent = "fleet:support_fixed"
    assert verdicts(new, "--from", "exported", "--agent", agent, workers=1) == expected
    nesting = ids(old, "agent = 'nesting'")[0]
    file = f"exported-all/{nesting}.run.json"
    assert verdicts(new, "--from", file, "--agent", "fleet:nesting") == {nesting: "reproduced"}

    options = "-p", "runreel", "--runreel-agent", agent, "--junitxml=out.xml"
    done = TODAY.python("-m", "pytest", "exported", *options, PYTEST_DISABLE_PLUGIN_AUTOLOAD="1")
    assert done.status == 0, done.out
    assert expected == {
        RUN_ID.search(case.get("classname"))[0]: each.get("value")
        for case in ElementTree.parse("out.xml").iter("testcase")
        for each in case.iterfind(".//property[@name='runreel_verdict']")
    }

    new.command("import", "exported-all", RUNREEL_HOME="import-home")
    run_ids = list(agents(old, "service = 'shop'"))
    imported = new.trajectories(run_ids, RUNREEL_HOME="import-home")
    assert lost(old.trajectories(run_ids), imported) == []


def in_first_schema(release, message):
    """A message of the runs topic, as a stream job wrote it before trajectories had scores."""
    folder = release.library / "runreel/schemas/avro/v1"
    schema = load_schema(str(folder / "runreel.Trajectory.avsc"))
    header = bytes.fromhex("c301" + fingerprint(to_parsing_canonical_form(schema), "CRC-64-AVRO"))
    assert not message.startswith(header)
    # Later schemas only add fields at the end, which this leaves unread.
    body = io.BytesIO(message[len(header) :])
    record = fastavro.schemaless_reader(body, schema, return_record_name=True)
    written = io.BytesIO()
    fastavro.schemaless_writer(written, schema, record | {"run_id": "first-schema"})
    return header + written.getvalue()


@pytest.mark.servers
def test_what_a_release_left_on_its_way_through_kafka_arrives(release, project, pipeline):
    def stop(job):
        job.terminate()
        job.wait(60)

    def count(user):
        return len(ids(user, "status != 'incomplete'"))

    # In the tables, with the sink's offsets.
    stream, sink = pipeline.start("stream", "sink", **release.variables)
    with release.user() as old, TODAY.user() as new:
        assert old.fleet("record", "tables")
        eventually(
            lambda: (count(old), len(ids(old, "labels['stars'] = '5'"))), (RUNS_IN_A_FLEET, 1)
        )
        stop(sink)
        stored = old.tables()
        (crash,) = ids(old, CRASHES)

        # On the runs topic, in both schemas.
        assert old.fleet("record", "runs-topic")
        eventually(lambda: len({each.key() for each in pipeline.read("runs")}), 2 * RUNS_IN_A_FLEET)
        stop(stream)
        (message,) = (each for each in pipeline.read("runs") if each.key() == crash.encode())
        pipeline.send_raw("runs", [(b"first-schema", in_first_schema(release, message.value()))])

        # On the events topic, and in the spool, because the broker does not speak TLS.
        assert old.fleet("record", "events-topic")
        sent = len(pipeline.read("events"))
        tls = {"security.protocol": "ssl"}
        assert not old.fleet("record", "spool", kafka_properties=tls, flush_seconds=0.1)
        assert len(pipeline.read("events")) == sent

        pipeline.start("stream", "sink")
        new.command("flush")
        new.label({crash: "late"}, "note")
        assert new.fleet("record", "today")
        labelled = "cardinality(labels) > 0"
        eventually(lambda: (count(new), len(ids(new, labelled))), (5 * RUNS_IN_A_FLEET + 1, 5 + 1))
        now = new.tables()
        assert lost(old.tables(), now) == []

        first, was = now["runs"]["first-schema"], stored["runs"].pop(crash)
        assert lost(without(was, "run_id", "shard", "stored_at"), first) == []
        assert now["runs"][crash]["labels"] == {"note": "late"}
        assert lost(without(stored, "pending_labels", "stored_at"), now) == []

        # Wherever a fleet's runs were at the upgrade, they end like those that were stored.
        query = """
            select tags['scene'] as scene, agent, status, failed, step_count, input_tokens, error,
                   labels['stars'] as stars, (select count(*) from steps where run_id = r.run_id)
            from runs as r where version = '{}' and run_id != 'first-schema' order by all
        """
        for place in ("runs-topic", "events-topic", "spool"):
            assert new.sql(query.format(place)) == new.sql(query.format("tables")), place
        replayed = new.replay(agents(new, "version != 'today'"))
        assert Counter(each["verdict"] for each in replayed.values()) == {
            "reproduced": 4 * RUNS_IN_A_FLEET + 1
        }
        assert pipeline.read("dead") == []


def test_the_comparison_allows_new_columns_and_reports_any_loss():
    old = {"runs": {"a": {"flags": ["loop"], "score": 0.5, "error": None}}}
    assert lost(old, {"runs": {"a": old["runs"]["a"] | {"seal": 1}, "b": {}}, "more": {}}) == []
    assert lost(old, {"runs": {}}) == ["/runs/a is gone"]
    assert lost(old, {"runs": {"a": {"flags": [], "score": None}}}) == [
        "/runs/a/error is gone",
        "/runs/a/flags was ['loop'] and is []",
        "/runs/a/score was 0.5 and is None",
    ]
