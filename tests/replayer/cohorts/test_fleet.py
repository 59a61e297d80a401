"""From three planted bugs to a proven fix, on Kafka, S3 and Ray."""

import json
import os
import shutil
import sys
from pathlib import Path

import pytest

from tests.kit.commands import cli, eventually, runreel_process, spawn, sql
from tests.kit.servers.ray_cluster import two_nodes


@pytest.mark.servers
@pytest.mark.long
def test_a_fix_is_told_from_the_other_bugs_on_processes_on_ray_and_by_forks(
    pipeline, server, full, monkeypatch
):
    size = 10_000 if full else 200
    shutil.copy(Path(__file__).with_name("fleet_shop.py"), "shop.py")
    pipeline.start("stream", "sink")
    monkeypatch.setenv("MODEL_URL", server.url)
    assert spawn(sys.executable, "shop.py", size).status == 0
    whole = "select count(*) from runs where status != 'incomplete'"
    eventually(lambda: sql(whole), [(size,)], seconds=90 + size / 20)

    clusters = cli("clusters", "--json").rows
    assert [cluster["runs"] for cluster in clusters] == [size // 50] * 3
    causes = sorted(cluster["signature"].split(": ")[1].split()[0] for cluster in clusters)
    assert causes == ["KeyError", "ZeroDivisionError", "delivery"]

    expected = {
        run_id: "reproduced" if json.loads(given)["number"] % 50 else "cleared"
        for run_id, given in sql("select run_id, input from runs")
    }
    server.requests.clear()
    ask = "replay", "--agent", "shop:handle_fixed", "--json"
    replays = [runreel_process(*ask, "--where", "true")]
    if full:  # a cluster takes a minute to start
        with two_nodes() as variables:
            on_ray = "--where", "true", "--engine", "ray"
            replays.append(runreel_process(*ask, *on_ray, env=os.environ | variables))
    for done in replays:
        assert len(done.rows) == size, done.err
        assert {row["run_id"]: row["verdict"] for row in done.rows} == expected
    differing = "select count(distinct (run_id, verdict, cause, output, error)) from replays"
    assert (sql(differing), server.requests) == ([(size,)], [])

    (crash,) = (each["cluster"] for each in clusters if "KeyError" in each["signature"])
    forked = runreel_process(*ask, "--cluster", crash, "--fork", "--live-tool", "delivery")
    assert [row["verdict"] for row in forked.rows] == ["fixed"] * (size // 50)
    assert (forked.status, len(server.requests)) == (0, size // 50)
    linked = "select count(distinct forked_from) from runs where status = 'ok' and not failed"
    eventually(lambda: sql(linked), [(size // 50,)])
