import logging
import pickle

import pytest

from runreel import settings
from runreel.sinks.iceberg.file_io import CachingFileIO
from runreel.sinks.iceberg.pinned import PinnedLake, pin
from runreel.warehouse.reader import Warehouse
from tests.sinks.test_writer import new_writer, runs


@pytest.mark.servers
def test_pinned_tables_on_s3_stay_as_they_were_and_are_read_like_the_catalogs(pipeline, caplog):
    caplog.set_level(logging.INFO, "pyiceberg.io")
    configured, writer = settings.load(), new_writer()
    writer.commit(runs("a"))
    pinned = PinnedLake(configured, pickle.loads(pickle.dumps(pin(writer.lake, ["runs"]))))
    writer.commit(runs("b"))
    assert Warehouse(configured, pinned).known(["a", "b"]) == {"a"}
    assert {type(lake.table("runs").io) for lake in (pinned, writer.lake)} == {CachingFileIO}
    assert "FileIO" not in caplog.text
