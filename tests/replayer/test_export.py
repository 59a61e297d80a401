"""Run files: what `export` writes, what `import` and replay read, and the tests they become."""

import base64
import io
import json
import random
import sys
import urllib.parse
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import openai
import pytest
from hypothesis import given
from hypothesis import settings as hypothesis_settings
from hypothesis import strategies as st

import runreel
from runreel import settings
from runreel.errors import RunreelError
from runreel.producers import importers
from runreel.replayer import exported
from runreel.replayer.runner import replay_run
from runreel.schemas.deltas import DeltaWriter
from runreel.schemas.events import Delta, Error, Http, Label, Silence, Usage
from runreel.schemas.messages import Assembled, Batch, Flag
from runreel.schemas.run_files import bodies, run_file
from runreel.schemas.run_files.json_layout import format_json
from runreel.schemas.run_files.run_file import BadRunFile, RunFile
from runreel.warehouse import loading
from tests.kit.commands import cli, script, spawn, sql
from tests.kit.model_server import streamed
from tests.kit.runs import ended, record, started, step, whole

JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(st.characters(), max_size=8),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner),
    max_leaves=6,
)
SPELLED = st.builds(
    lambda value, options, escaped, before, after: (
        before + json.dumps(value, ensure_ascii=escaped, **options) + after
    ).encode(errors="surrogatepass"),
    JSON,
    st.sampled_from([{}, {"separators": (",", ":")}, {"indent": 2}, {"indent": 3}]),
    st.booleans(),
    st.sampled_from(["", ",", ", ", "data: ", " ", "\ufeff"]),
    st.sampled_from(["", "\n", "\r\n\r\n", ",1", "]"]),
)
FULL = Assembled(
    "full",
    [
        started(input=b'{"q":"caf\xc3\xa9"}', tags={"b": "1", "a": "\x1b[2J\u202e"}),
        step(1, usage=Usage(cost_usd=0.5), response=b"\xff\x00", pieces=[1, 1], piece_us=[3, 4]),
        step(
            2,
            "GET /",
            request=b"",
            delta=Delta(base=1, size=2, digest=-(2**63), copies=[0, 0, 2]),
            http=Http(method="GET", url="/", status=200, headers=["a", "b"]),
            ending="cancelled",
        ),
        ended(2, error=Error(type="E", message="m", traceback="a\n\n b\r\nc", value=b"null")),
        Label(source="b", at_us=1_800_000_000_000_000, name="success", value="false"),
    ],
    [Flag("loop", "failure", "again", 2)],
    0.25,
)
TEXT = run_file.encode(RunFile(FULL)).decode()


def store(*batches):
    loading.load(batches, settings.load(), print)


def export(*arguments, to="out"):
    done = cli("export", "--json", "--to", to, *arguments)
    assert done.status == 0, done.err
    return {row["run_id"]: Path(row["file"]) for row in done.rows}


def read(path, **arguments):
    return exported.read(Path(path), settings.load(**arguments))


def resealed(change):
    """The sample file, changed by someone who also computes the checksum again."""
    document = json.loads(TEXT)
    change(document)
    return json.dumps(document | {"checksum": run_file.checksum(document)})


@hypothesis_settings(max_examples=200)
@given(st.lists(SPELLED | st.binary(max_size=6), max_size=3).map(b"".join))
def test_any_body_comes_back_byte_for_byte(data):
    assert bodies.from_json(json.loads(format_json(bodies.to_json(data)).decode())) == data


@pytest.mark.parametrize(
    ("data", "body"),
    [
        ('{"a":"é"}'.encode(), {"json": {"a": "é"}}),
        (b'{"a": "\\u00e9"}', {"json": {"a": "é"}, "style": "spaced", "ascii": True}),
        (b'{\n  "a": 1\n}\n', {"json": {"a": 1}, "style": "indented", "after": "\n"}),
        (b',{"a":1},{"b":2}', {"before": ",", "items": [{"a": 1}, {"b": 2}]}),
        (b"data: {}\n\nend", [{"before": "data: ", "json": {}, "after": "\n\n"}, "end"]),
        (b'{"a":1.50}', '{"a":1.50}'),
        (b'{"a":1,"a":2}', '{"a":1,"a":2}'),
        (b"[NaN]", "[NaN]"),
        (b"[" * 60 + b"]" * 60, "[" * 60 + "]" * 60),
        (b"\xff", {"base64": "/w=="}),
    ],
)
def test_a_body_is_json_where_that_is_exact_then_text_then_base64(data, body):
    assert bodies.to_json(data) == body


def test_every_field_survives_and_no_control_character_is_in_the_file():
    silent = Assembled("inner", [started(), Silence(at_us=5)], [])
    file = RunFile(FULL, [silent])
    assert run_file.decode(run_file.encode(file)) == file
    assert TEXT.replace("\n", "").isprintable() and "café" in TEXT


@pytest.mark.parametrize(
    "data",
    [
        TEXT.replace("\n", "\r\n").encode("utf-8-sig"),
        TEXT.encode("utf-16"),
        json.dumps(json.loads(TEXT), indent="\t").encode(),
    ],
    ids=["windows", "powershell", "formatter"],
)
def test_saving_a_file_in_another_way_does_not_damage_it(data):
    assert run_file.decode(data).run == FULL


DAMAGE = {
    "it is empty": "",
    "cut short": TEXT[:300],
    "merge conflict": TEXT.replace("\n", "\n<<<<<<< HEAD\n", 1),
    "git lfs pull": "version https://git-lfs.github.com/spec/v1\n",
    "line 3 is not valid JSON": TEXT.replace('"version"', "version"),
    "nested too deeply": "[" * 100_000,
    "not an exported run": "[]",
    "version 2.*upgrade": TEXT.replace('"version": 1', '"version": 2, "new": 0'),
    "it was edited": TEXT.replace("café", "tea"),
    "checksum must be text": TEXT[: TEXT.rindex(",")] + "}",
    "unknown key 'agent'": resealed(lambda d: d.update(agent="os:abort")),
    r"events\[0\].service is missing": resealed(lambda d: d["events"][0].pop("service")),
    r"events\[1\].seq must be a whole": resealed(lambda d: d["events"][1].update(seq="1")),
    "event must be one of": resealed(lambda d: d["events"][1].update(event="Flag")),
    "is not a body": resealed(lambda d: d["events"][1].update(request={"n": 1})),
    "no run can": resealed(lambda d: d["events"][1].update(seq=2**70)),
    "run id is 1 to 200": resealed(lambda d: d.update(run_id="a\nb")),
    "max_payload_bytes": resealed(lambda d: d["events"][2]["delta"].update(size=2**29)),
}


@pytest.mark.parametrize("cause", DAMAGE)
def test_a_bad_file_is_refused_with_its_name_and_the_cause(cause):
    Path("bad.run.json").write_text(DAMAGE[cause])
    with pytest.raises(RunreelError, match=f"^bad.run.json: .*{cause}"):
        read("bad.run.json")


@pytest.mark.parametrize("limit", ["max_buffer_bytes", "max_steps"])
def test_a_file_past_a_limit_names_it(limit):
    Path("big.run.json").write_text(TEXT)
    with pytest.raises(RunreelError, match=limit):
        read("big.run.json", **{limit: 1})


def test_any_wrong_value_anywhere_is_refused_or_read_and_never_a_crash():
    def places(node):
        if isinstance(node, dict | list):
            for key in node if isinstance(node, dict) else range(len(node)):
                yield node, key
                yield from places(node[key])

    document, refused = json.loads(TEXT), 0
    for holder, key in list(places(document)):
        original = holder[key]
        for holder[key] in (None, True, -1, 10**400, float("nan"), "\ud800", [[]], {"json": {}}):
            try:
                run_file.from_document(document | {"checksum": run_file.checksum(document)})
            except BadRunFile:
                refused += 1
        holder[key] = original
    assert refused > 300


def test_any_id_makes_a_safe_and_distinct_file_name():
    ids = ["a", "A", "../a", "..", "a\\b:c*", "con", "con.txt", "-rf", "%41", "é" * 200, "é" * 199]
    names = [run_file.file_name(run_id) for run_id in ids]
    assert names[0] == "a.run.json" and len({name.lower() for name in names}) == len(ids)
    for name in names:
        stem = name.removesuffix(".run.json")
        assert urllib.parse.quote(stem, safe="%") == stem and "." not in stem
        assert len(name) < 130 and stem[0] != "-" and stem != "con"


def test_files_are_found_once_and_in_order_and_a_path_with_none_is_an_error():
    for name in ("r/b.run.json", "r/a/z.run.json", "r/._b.run.json", "r/c.json", "none/c.json"):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).touch()
    found = exported.files([Path("r"), Path("r/b.run.json")])
    assert list(map(str, found)) == ["r/a/z.run.json", "r/b.run.json"]
    for path in ("none", "missing"):
        with pytest.raises(RunreelError, match=path):
            list(exported.files([Path(path)]))


def test_a_cohort_is_chosen_by_ids_condition_or_cluster_and_forks_only_on_request():
    crash = Error(type="KeyError", message="'x'")
    fork = [started(attributes={"forked_from": "../Bad"}), ended(0, error=crash)]
    open_run = Batch("open", [started()])
    store(whole("good"), whole("../Bad", error=crash), Batch("fork", fork), open_run)

    assert list(export("--where", "failed or run_id = 'good' -- both")) == ["../Bad", "good"]
    assert list(export("--where", "FORKED_FROM is not null")) == ["fork"]
    assert list(export("--where", "true", "--limit", 1)) == ["../Bad"]
    assert list(export("goo", "fork", "good")) == ["good", "fork"]
    (cluster,) = cli("clusters", "--json").rows
    (path,) = export("--cluster", cluster["cluster"], to="deep/er").values()
    assert list(Path("deep").rglob("*.*")) == [path]
    assert path.read_bytes() == (Path("out") / path.name).read_bytes()
    assert list(read(path)[0].flags) == ["exception"]
    assert "1 cannot be replayed" in cli("export", "open", "--to", "out").err

    for arguments, cause in [
        (["--to", "out"], "give one of"),
        (["good", "--where", "true", "--to", "out"], "give one of"),
        (["--cluster", "0" * len(cluster["cluster"]), "--to", "out"], "no run is in cluster"),
        (["good", "--to", path], "not a folder"),
    ]:
        done = cli("export", *arguments)
        assert (done.status, cause in done.err) == (2, True), done.err


def test_a_write_that_fails_leaves_the_old_file_and_no_other(monkeypatch):
    store(whole("good"))
    path = export("good")["good"]
    before = path.read_bytes()

    class FullDisk(io.FileIO):
        def write(self, data):
            super().write(data[:1])
            raise OSError(28, "No space left on device")

    def opened(self, mode="r", *rest, usual=Path.open, **named):
        return FullDisk(self, "w") if mode == "wb" else usual(self, mode, *rest, **named)

    monkeypatch.setattr(Path, "open", opened)
    assert "No space left" in cli("export", "good", "--to", "out").err
    assert (list(Path("out").iterdir()), path.read_bytes()) == ([path], before)


def test_a_run_with_an_image_and_nested_agents_moves_to_another_warehouse(server, monkeypatch):
    runreel.init(service="shop")
    client = openai.OpenAI(base_url=f"{server.url}/v1", api_key="unused")
    image = base64.b64encode(random.Random(1).randbytes(3_750_000)).decode()
    server.queue.append(streamed("A ", "cat."))

    @runreel.agent
    def innermost():
        return random.random()

    @runreel.agent
    def look():
        content = [{"type": "image_url", "image_url": {"url": f"data:image/png;base64,{image}"}}]
        ask = {"model": "gpt-4o-mini", "messages": [{"role": "user", "content": content}]}
        said = list(client.chat.completions.create(**ask, stream=True))
        for turn in range(3):
            ask["messages"].append({"role": "user", "content": f"And then, {turn}?"})
            client.chat.completions.create(**ask)
        return len(said), innermost()

    @runreel.agent
    def handle():
        return look()

    run = record(handle)
    server.stop()
    path = export(run.run_id)[run.run_id]
    text = [line for line in path.read_text().splitlines() if '"code": ' not in line]
    assert len(image) < sum(map(len, text)) < len(image) + 20_000
    assert '{"role": "user", "content": "And then, 2?"}' in path.read_text()
    from_file, load = read(path)
    assert from_file.events == run.events
    assert replay_run(from_file, handle, settings.load(), load).verdict == "reproduced"

    monkeypatch.setenv("RUNREEL_HOME", str(Path("elsewhere").absolute()))
    assert cli("import", "--json", "out").rows == [{"runs": 3, "new": 3, "skipped": 0}]
    assert cli("import", "--json", path).rows == [{"runs": 3, "new": 0, "skipped": 0}]
    assert sql("select count(*) from steps") == [(6,)]
    assert export(run.run_id, to="again")[run.run_id].read_bytes() == path.read_bytes()
    assert runreel.replay(run.run_id, handle).verdict == "reproduced"


def test_import_knows_a_run_file_by_its_content_and_goes_on_past_a_bad_one():
    Path("runs").mkdir()
    Path("runs/a.run.json").write_text(TEXT[:300])
    silent = Assembled("silent", [started(), step(1), Silence(at_us=1_800_000_000_000_000)], [])
    Path("runs/b.run.json").write_bytes(run_file.encode(RunFile(silent)))
    Path("renamed.txt").write_text(TEXT)
    done = cli("import", "runs", "renamed.txt")
    assert (done.status, "a.run.json: it is cut short" in done.err) == (2, True)
    assert runreel.reproduce("full").events == FULL.events
    assert "abandoned" in runreel.reproduce("silent").flags


def test_import_redacts_inside_deltas_and_keeps_them_readable(monkeypatch):
    shorten, history = DeltaWriter().shorten, ["ann@example.com", "padding " * 80]
    steps = [
        shorten(step(1, "ask", history)),
        shorten(step(2, "ask", [*history, "bo@example.com"])),
    ]
    assert steps[1].delta
    run = Assembled("r", [started(), *steps, ended(2)], [])
    Path("r.run.json").write_bytes(run_file.encode(RunFile(run)))
    assert list(importers.read("r.run.json", settings.load())) == [Batch("r", run.events)]

    monkeypatch.setenv("RUNREEL_REDACT", r"\w+@example\.com")
    assert cli("import", "r.run.json").status == 0
    second = runreel.reproduce("r").steps[1]
    assert second.event.delta and second.arguments == ["_REDACTED_", history[1], "_REDACTED_"]


SHOP = """
    import asyncio
    import runreel

    runreel.init(service="shop")

    @runreel.tool
    def find(order):
        raise SystemExit("a tool was executed")

    @runreel.agent
    def buggy(order):
        return find(order)["days"]

    @runreel.agent
    def fixed(order):
        return find(order).get("days", "soon")

    @runreel.agent
    async def fixed_async(order):
        await asyncio.sleep(60)
        return find(order).get("days", "soon")

    @runreel.agent
    def careless(order):
        return find(order.lower()).get("days")

    def dated(output):
        return output != "soon"
"""


@pytest.fixture
def project():
    """A good run and a failed one of `shop`, in a project with its agent at the root."""
    script("shop.py", SHOP)
    Path("tests/runs").mkdir(parents=True)
    crash = Error(type="KeyError", message="'days'")
    begin = started(agent="buggy", input=b'{"order":"A-1"}')
    for name, found, end, flags in [
        ("good", {"days": 2}, ended(1, output=b"2"), []),
        ("bad", {}, ended(1, error=crash), [Flag("exception", "failure", str(crash))]),
    ]:
        add_run(name, [begin, step(1, "find", {"order": "A-1"}, found), end], flags)
    return begin


def add_run(name, events, flags=()):
    file = RunFile(Assembled(name, events, flags))
    Path(f"tests/runs/{name}.run.json").write_bytes(run_file.encode(file))


def run_pytest(*arguments, cwd="."):
    """The output, and each test's outcome and message by its file's name."""
    report = Path("report.xml").absolute()
    # -P keeps the folder off the path, as the `pytest` command does.
    command = [sys.executable, "-P", "-m", "pytest", "--disable-plugin-autoload", "-p", "runreel"]
    done = spawn(*command, "-rs", "--strict-markers", f"--junitxml={report}", *arguments, cwd=cwd)
    outcomes = {}
    for case in ElementTree.parse(report).iter("testcase"):
        bad = next((each for each in case if each.tag != "properties"), None)
        name = case.get("classname").split(".")[-3]
        outcomes[name] = "passed" if bad is None else f"{bad.tag}: {bad.text}"
    return done.out, outcomes


def test_each_file_is_a_test_that_says_why_it_fails_or_is_skipped(project, home):
    add_run("open", [project])
    add_run("renamed", [replace(project, input=b'{"a":1,"b":2}'), ended(0)])
    call = step(1, "buggy", {"order": "A-1"}, attributes={"child_run_id": "lost"})
    add_run("outer", [replace(project, agent="outer"), call, ended(1)])
    Path("tests/runs/torn.run.json").write_text(TEXT[:300])
    out, outcomes = run_pytest("--runreel-agent", "shop:buggy")
    assert outcomes.pop("good") == "passed"
    for name, start, part in [
        ("bad", "failure: reproduced", 'find(order)["days"]'),
        ("bad", "failure: reproduced", "file: tests/runs/bad.run.json"),
        ("open", "skipped", "the run has not ended"),
        ("outer", "skipped", "the nested agent buggy is not stored"),
        ("renamed", "failure: unreplayable", "the agent takes (order)"),
        ("torn", "failure: runreel:", "torn.run.json: it is cut short"),
    ]:
        assert outcomes[name].startswith(start) and part in outcomes[name]
    assert "pytest_plugin" not in out and "replayer" not in out and "producers" not in out
    assert not home.exists()


def test_the_agent_comes_from_the_option_then_the_ini_file_then_the_settings(project):
    assert "name the agent for the service 'shop'" in run_pytest()[1]["good"]

    Path("pytest.ini").write_text("[pytest]\n")
    Path("runreel.toml").write_text("agent='shop:buggy'\nservices.shop.agent='shop.py:fixed_async'")
    out, outcomes = run_pytest("-p", "xdist", "-n2", cwd="tests")
    assert outcomes == {"good": "passed", "bad": "passed"} and "1 fixed" in out

    Path("pytest.ini").write_text("[pytest]\nrunreel_agent=shop:careless\nrunreel_check=shop:dated")
    lines = run_pytest("-k", "good")[1].pop("good").splitlines()
    assert lines[0].startswith("failure: diverged at step 1 (tool find), shop.py:")
    assert lines[1:3] == ['  - order: "A-1"', '  + order: "a-1"']

    _, outcomes = run_pytest("--runreel-agent", "shop:fixed", "-m", "runreel", "-k", "bad")
    assert list(outcomes) == ["bad"] and "output: soon" in outcomes["bad"]


def test_the_plugin_loads_nothing_in_a_project_without_run_files():
    source = "import sys, runreel.replayer.pytest_plugin; print(*sys.modules)"
    loaded = spawn(sys.executable, "-c", source).out.split()
    assert {name for name in loaded if name.startswith(("runreel.", "fastavro"))} == {
        "runreel.errors",
        "runreel.replayer",
        "runreel.replayer.pytest_plugin",
    }
