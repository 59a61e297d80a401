import bz2
import gzip
import json
import lzma
import shutil
from pathlib import Path

import pytest
import zstandard

from runreel import settings
from runreel.producers import importers
from runreel.producers.importers import documents
from runreel.stream import derive


def call(call_id, name, **arguments):
    return {"id": call_id, "function": {"name": name, "arguments": json.dumps(arguments)}}


def chat(number):
    return {
        "messages": [
            {"role": "system", "content": "Be brief."},
            {"role": "user", "content": f"Café {number}?"},
            {
                "role": "assistant",
                "content": None,
                "tool_calls": [call("c", "f", n=1), call("c", "f", n=2)],
            },
            {"role": "tool", "tool_call_id": "c", "content": ""},
            {"role": "tool", "tool_call_id": "c", "content": "two"},
            {"role": "assistant", "content": "Yes."},
        ],
        "task_id": number,
        "reward": 0.5,
    }


CHATS = [chat(number) for number in range(3)]
LINES = [json.dumps(each, ensure_ascii=False) for each in CHATS]


def read(content, **arguments):
    Path("in.json").write_bytes(content if isinstance(content, bytes) else content.encode())
    return list(importers.read("in.json", settings.load(**arguments)))


def test_a_transcript_becomes_steps_tags_and_labels():
    (batch,) = read(LINES[1])
    run = derive.trajectory(batch.run_id, batch.events)
    assert [(step.kind, step.arguments, step.result) for step in run.steps] == [
        ("value", None, "Café 1?"),
        ("model", None, None),
        ("tool", {"n": 1}, ""),
        ("tool", {"n": 2}, "two"),
        ("model", None, None),
    ]
    assert json.loads(run.steps[4].request) == {"messages": CHATS[1]["messages"][:5]}
    assert (run.tags, run.labels) == ({"task_id": "1"}, {"success": "false", "reward": "0.5"})
    assert (run.status, run.output, run.started.at_us) == ("ok", "Yes.", None)


def test_a_data_frames_floats_are_read_as_they_were_meant():
    (batch,) = read(json.dumps(chat(1) | {"task_id": 1.0, "reward": float("nan")}))
    run = derive.trajectory(batch.run_id, batch.events)
    assert (run.tags, run.labels) == ({"task_id": "1"}, {})


def test_success_may_be_a_number_or_text_and_a_role_beside_messages_is_a_tag():
    lines = [
        json.dumps(chat(1) | {"success": each, "reward": 1, "role": "r"}) for each in (0, "False")
    ]
    runs = [derive.trajectory("r", batch.events) for batch in read("\n".join(lines))]
    assert [(run.failed, run.tags["role"]) for run in runs] == [(True, "r")] * 2


def test_the_id_depends_on_the_service_and_the_content():
    ids = [read(line, service=service)[0].run_id for line in LINES[:2] for service in "ab"]
    assert len(set(ids)) == 4


@pytest.mark.parametrize("block", [1 << 20, 7])
@pytest.mark.parametrize(
    "content",
    [
        json.dumps(CHATS),
        json.dumps(CHATS, indent=2, sort_keys=True),
        "\n".join(json.dumps(each, indent=2) for each in CHATS),
        "\ufeff" + "\r\n\r\n".join(LINES) + "\r\n",
        "\n".join(LINES).encode("utf-16"),
        "\n".join(LINES).encode("utf-16-be"),
        gzip.compress("\n".join(LINES).encode()),
    ],
    ids=["array", "indented", "objects", "bom-crlf", "utf-16", "utf-16-be", "gzip"],
)
def test_a_file_reads_the_same_however_it_was_saved(content, block, monkeypatch):
    expected = [batch.run_id for batch in read("\n".join(LINES))]
    monkeypatch.setattr(documents, "_BLOCK", block)
    assert [batch.run_id for batch in read(content)] == expected


def test_bare_messages_are_one_run_for_each_array_or_file():
    messages = [each["messages"] for each in CHATS]
    assert len(read(json.dumps(messages[0]))) == 1
    assert len(read("\n".join(map(json.dumps, messages)))) == 3
    assert read("\n".join(map(json.dumps, messages[0]))) == read(json.dumps(messages[0]))


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (LINES[1][:-30].encode(), "not valid JSON"),
        (b"plain words", "not valid JSON"),
        (LINES[1].encode("latin-1"), "not UTF-8"),
        (b'{"other": 1}', "has the keys ['other']"),
        (b'{"messages": []}', "at least one message"),
        (b'{"messages": [{"role": "robot"}]}', "needs a role"),
        (b'{"messages": [{"role": "user"}], "reward": "high"}', "must be a number"),
        (b'{"messages": ' + b"[" * 100_000, "JSON"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_record_is_named_by_its_line_and_the_rest_go_in(line, cause):
    first, fault, last = read(b"\n".join([LINES[0].encode(), line, LINES[2].encode()]))
    assert str(fault).startswith("in.json, line 2: ")
    assert cause in fault.cause
    assert [first, last] == read(f"{LINES[0]}\n{LINES[2]}")


def test_an_array_that_is_cut_off_says_so():
    assert "ends before" in str(read(json.dumps(CHATS)[:-1])[-1])
    assert "not valid JSON" in str(read(json.dumps(CHATS)[:-40])[-1])


def test_a_file_of_bare_messages_is_not_read_past_the_limit():
    (fault,) = read('{"role": "user"}\n' * 4 + "never reached", max_steps=3)
    assert fault.cause == "it has more than max_steps (3) messages; reading stops here"


@pytest.mark.parametrize(("name", "advice"), [("a.CSV.gz", "JSON lines"), ("a.zip", "unpack")])
def test_a_file_of_another_kind_is_refused_once_with_what_to_do(name, advice):
    Path(name).write_text('run_id,args\n1,"\n{}\n[x"')
    (fault,) = importers.read(name, settings.load())
    assert advice in fault.cause


@pytest.mark.parametrize("kind", ["zip", "tar", "gztar", "bztar", "xztar"])
def test_an_archive_is_called_one_whatever_its_name(kind):
    Path("runs").mkdir()
    Path("runs/a.json").write_text(json.dumps(chat(1)))
    made = shutil.make_archive("made", kind, "runs")
    for path in (made, shutil.copy(made, "download"), shutil.copy(made, "runs.json")):
        (fault,) = importers.read(path, settings.load())
        assert fault.cause.startswith("this is an archive")


@pytest.mark.parametrize("module", [bz2, lzma, zstandard])
def test_a_compression_that_is_not_read_is_named(module):
    Path("runs.json").write_bytes(module.compress(json.dumps(chat(1)).encode()))
    (fault,) = importers.read("runs.json", settings.load())
    assert "only gzip is read" in fault.cause


def test_text_is_not_taken_for_an_archive():
    opening = '{"messages": [{"role": "user", "content": "'
    (run,) = read(opening.ljust(256) + 'mustar  "}]}')
    assert not isinstance(run, documents.Fault)
