import threading
from contextlib import closing

import pytest

import runreel
from runreel import settings
from runreel.producers.delivery import spool
from runreel.producers.delivery.spool_purge import purge
from tests.kit.commands import sql


def on_disk(home):
    return b"".join(path.read_bytes() for path in (home / "spool").rglob("*") if path.is_file())


def values(path):
    with closing(spool.open_segment(path)) as segment:
        return [getattr(item, "value", "damage") for item in segment.read()]


def test_a_run_leaves_live_delivered_and_other_destinations_segments(home):
    live = spool.SpoolWriter(settings.load())
    live.append([(b"gone", b"secret 1"), (b"kept", b"one")])
    with closing(spool.open_segment(live.path)) as segment:
        segment.delivered(live.size)
    live.append([(b"kept", b"two"), (b"gone", b"secret 2")])
    with closing(spool.SpoolWriter(settings.load(namespace="other"))) as other:
        other.append([(b"gone", b"secret 3")])
        elsewhere = other.path

    assert purge(settings.load(), ["gone"]) == 3
    assert (b"secret" in on_disk(home), b"gone" in on_disk(home)) == (False, False)
    live.append([(b"kept", b"three")])
    assert (values(live.path), values(elsewhere)) == ([b"two", b"three"], [])
    assert purge(settings.load(), ["gone"]) == 0
    live.close()


def test_torn_records_and_set_aside_files_of_the_run_go_and_others_stay(home):
    with closing(spool.SpoolWriter(settings.load())) as writer:
        writer.append([(b"gone", b"secret chunk"), (b"kept", b"other"), (b"gone", b"secret torn")])
        path = writer.path
    path.write_bytes(path.read_bytes()[:-2])
    with closing(spool.open_segment(path)) as segment:
        items = list(segment.read())
        for item in items:
            segment.set_aside(getattr(item, "value", None) or item.data, item.start)
        assert purge(settings.load(), ["gone"]) == 4
        segment.set_aside(items[0].value, items[0].start)  # a reader that was slow
    assert b"secret" not in on_disk(home)
    assert [each.read_bytes() for each in home.rglob("*.bin")] == [b"other"]
    assert values(path) == [b"other"]


def test_other_runs_are_stored_without_a_warning_and_the_segment_is_deleted(home, caplog):
    runreel.init(max_message_bytes=2000)
    ids = []
    for text in ("secret" * 2000, "public", "secret"):
        with runreel.run("job", input=text) as run:
            ids.append(run.id)
    runreel.init()
    assert purge(settings.load(), ids[::2]) > 2
    assert b"secret" not in on_disk(home)
    assert sql("select run_id, status from runs") == [(ids[1], "ok")]
    assert (caplog.messages, list(home.rglob("*.spool"))) == ([], [])


def test_a_reader_beside_a_purge_meets_no_damage():
    with closing(spool.SpoolWriter(settings.load())) as writer:
        writer.append([(b"gone", b"s" * 30_000), (b"kept", b"k")] * 300)
        purging = threading.Thread(target=purge, args=(settings.load(), ["gone"]))
        purging.start()
        while True:
            last, seen = not purging.is_alive(), values(writer.path)
            assert (seen.count("damage"), seen.count(b"k")) == (0, 300)
            if last:
                break
        assert len(seen) == 300


def test_a_newer_releases_segment_that_holds_the_run_is_reported():
    with closing(spool.SpoolWriter(settings.load())) as writer:
        writer.append([(b"gone", b"secret")])
        writer.path.write_bytes(writer.path.read_bytes().replace(b"runreel1", b"runreel2"))
        with pytest.raises(runreel.RunreelError, match="newer release"):
            purge(settings.load(), ["gone"])
