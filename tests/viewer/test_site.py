import json
from contextlib import closing

import pytest

from runreel import settings
from runreel.schemas.events import RunEnded
from runreel.viewer.site import Site
from runreel.warehouse.confined import ConfinedWarehouse
from tests.kit.commands import eventually
from tests.kit.runs import step
from tests.viewer.scenes import order, store


def test_a_run_that_lacks_its_start_is_on_every_page(site):
    store({"tail": [step(1), RunEnded(source="a", seq=2)]})
    assert site.answer("fleet", {})["services"][0]["service"] is None
    assert site.answer("run", {"id": "tail"})["status"] == "incomplete"
    assert site.answer("relatives", {"id": "tail"})["turns"] == []
    assert "rows" not in site.answer("compare", {"a": "tail"})


def test_a_list_cuts_an_agents_one_long_argument_inside_its_json(site):
    store({"a": order(0, {"task": "é" * 5000}), "b": order(1, {"a": "x" * 5000, "b": 1})})
    several, one = (run["input"] for run in site.answer("runs", {})["runs"])
    assert json.loads(one)["task"].startswith("é" * 1000)
    assert len(several) < 1100 > len(json.loads(one)["task"])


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
