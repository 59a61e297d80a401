"""A program that was written against a release keeps working."""

import argparse
import re
import shlex
import sys
from dataclasses import dataclass, field, make_dataclass
from pathlib import Path
from types import SimpleNamespace

import pytest

import runreel
from runreel import settings
from runreel.cli.main import new_parser
from tests.kit.commands import cli, spawn, sql
from tests.promises.interface import breaks, of_object, of_parser
from tests.promises.releases import TODAY, blocks, installed

# These need servers, files or labels that the manual only describes, or they never return.
ONLY_PARSED = {"demo", "gateway", "ui", "dead", "rebuild", "import", "learn", "doctor"}
ONLY_PARSED |= {"up", "down", "stream", "sink", "--from", "--from-step", "--set-result"}


def test_all_of_a_releases_interface_is_still_there(release):
    manual = "\n".join(release.pages().values())
    with release.user() as then, TODAY.user() as now:
        old, new = then.interface(manual), now.interface(manual)
    found = breaks(old, new)
    assert not found, "\n".join(found)

    # One of each kind, so that an inspection which finds nothing cannot pass.
    for part in [
        "runreel.fork(live_tools)",
        "runreel.Result(verdict)",
        "runreel.Trajectory.labels",
        "runreel.UnknownRun as a LookupError",
        "Reading.tool_calls",
        "runreel.warehouse.erasing.find(where)",
        "runreel.sinks.abridging.restored",
        "setting grace_seconds",
        "runreel export --format",
        "runreel show argument 1",
        "pytest --runreel-agent",
        "pytest ini runreel_check",
        "ui POST /api/label",
        "ui GET /api/clusters",
        "gateway POST /v1/traces",
        "gateway GET /proxy/-/verdict",
        "metrics GET /readyz",
        "extra replay",
    ]:
        without = {name: facts for name, facts in new.items() if name != part}
        assert breaks(old, without) == [f"{part} is gone"]


def commands(page):
    """The arguments of each `runreel` command, synopses apart."""
    lines = [line for block in blocks(page, "sh") for line in block.splitlines()]
    calls = [re.search(r"(?:^| )runreel ([a-z][^>&]*)", line.partition(" #")[0]) for line in lines]
    return [shlex.split(call[1]) for call in calls if call and " (" not in call[1]]


def test_a_releases_readme_does_what_it_said(release):
    readme = release.pages()["README.md"]
    short, shop = blocks(readme, "python")
    Path("shop.py").write_text("import random; random.seed(1)\n" + shop)
    Path("short.py").write_text(short + "handle('A-1')")
    assert [spawn(sys.executable, name).status for name in ("shop.py", "short.py")] == [0, 0]
    counts = "select service, count(*), count(*) filter (failed) from runs group by 1 order by 1"
    (_, runs, failed), other = sql(counts)
    assert (runs, failed > 0, other) == (30, True, ("support", 1, 0))

    verdicts = []
    for arguments in commands(readme):
        new_parser().parse_args(arguments)
        if arguments[0] == "replay":
            done = cli(*arguments, "--json")
            verdicts.append((done.status, [row["verdict"] for row in done.rows]))
        elif arguments[0] not in ONLY_PARSED:
            assert cli(*arguments).status == 0, arguments
    sys.modules.pop("shop", None)
    assert verdicts == [(1, ["reproduced"] * failed), (0, ["fixed"] * failed)]
    assert len(list(Path("tests/runs").glob("*.run.json"))) == failed
    done = TODAY.python("-m", *shlex.split(re.search(r"`(pytest .*?)`", readme)[1]))
    assert done.status == 0, done.out


@pytest.fixture
def new_shop(release, monkeypatch, tmp_path):
    """Makes a folder and a home with runs of the README's agent, and gives the manual's names."""
    check = "\n\ndef is_good(output):\n    return 'days' in output\n"
    source = blocks(release.pages()["README.md"], "python")[-1] + check

    def make(name):
        (folder := tmp_path / name).mkdir()
        monkeypatch.chdir(folder)
        monkeypatch.syspath_prepend(folder)
        monkeypatch.setenv("RUNREEL_HOME", str(folder / "home"))
        Path("shop.py").write_text(source)
        sys.modules.pop("shop", None)
        shop = __import__("shop")
        for number, (version, found) in enumerate([("1.5", {}), ("1.4", {"days": 2})] * 2):
            runreel.init(service="shop", version=version)
            shop.random = SimpleNamespace(choice=lambda _, it=found: it)
            with runreel.context(tags={"tenant": "ab"[number // 2]}):
                try:
                    shop.handle(f"A-{number}")
                except KeyError:
                    assert not found
        assert runreel.flush()
        return vars(shop) | {
            "run_id": sql("select max(run_id) from runs where failed")[0][0],
            "cluster": cli("clusters", "--json").rows[0]["cluster"],
            "request": SimpleNamespace(headers={}),
            "chat_id": "c",
            "ticket": "A-1",
            "scrub": str,
        }

    yield make
    sys.modules.pop("shop", None)


def test_a_releases_manual_still_runs(release, new_shop):
    pages = {name: page for name, page in release.pages().items() if name != "README.md"}
    ran, names = [], None
    for name, page in pages.items():
        names = names or new_shop(name)
        for block in blocks(page, "python"):
            exec(block.replace("to_pandas", "to_arrow"), dict(names))  # pandas is not installed
            assert not runreel.faults().causes, block
            ran.append("python")
        for given in commands(page):
            arguments = [re.sub(r"^(RUN_ID|[0-9a-f]{12})$", names["run_id"], a) for a in given]
            arguments = [re.sub(r"^[0-9a-f]{8}$", names["cluster"], a) for a in arguments]
            new_parser().parse_args(arguments)
            if not ONLY_PARSED & {*given}:
                replays = given[0] == "replay"
                done = cli(*arguments, *["--workers", "0"] * replays)
                assert done.status in (0, int(replays)), (name, given, done.err)
                ran.append("sh")
        for block in blocks(page, "toml"):
            usual = settings.load()
            Path("runreel.toml").write_text(block)
            assert settings.load() != usual, block
            Path("runreel.toml").unlink()
            ran.append("toml")
        if any(given[0] == "erase" for given in commands(page)):
            names = None
        runreel.init()  # without the settings that the page's examples passed
    assert set(ran) == {"python", "sh", "toml"}


@pytest.mark.parametrize(
    ("changed", "expected"),
    [
        (lambda run, agent=None, extra=1, *, check=None, more=2: 0, []),
        (lambda run, agent=None, check=None: 0, []),
        (lambda run, agent=None: 0, ["f(check) is gone"]),
        (
            lambda run_id, agent=None, *, check=None: 0,
            ["f(run) is gone", "f(run_id) is new and required"],
        ),
        (lambda run, extra=1, agent=None, *, check=None: 0, ["f(agent) has moved"]),
        (lambda run, *, agent=None, check=None: 0, ["f(agent) has moved"]),
        (lambda run, /, agent=None, *, check=None: 0, ["f(run) cannot be given by name"]),
        (lambda run, agent, *, check=None: 0, ["f(agent) is now required"]),
        (lambda run, agent=None, *, check=None, seal: 0, ["f(seal) is new and required"]),
    ],
)
def test_the_comparison_reports_a_changed_function(changed, expected):
    old = of_object("f", lambda run, agent=None, *, check=None: 0)
    assert breaks(old, of_object("f", changed)) == expected


def test_the_comparison_reports_a_changed_field_of_what_a_function_returns():
    @dataclass
    class Result:
        verdict: str
        reason: str = ""

    def returning(kind):
        def replay() -> list[kind]: ...

        return of_object("replay", replay)

    def with_fields(*names):
        optional = [(name, str, field(default="")) for name in names]
        return breaks(
            returning(Result), returning(make_dataclass("Result", ["verdict", *optional]))
        )

    assert with_fields("reason", "seal") == []
    assert with_fields("seal", "reason") == ["Result(reason) has moved"]
    assert with_fields() == ["Result(reason) is gone", "Result.reason is gone"]


def test_the_comparison_reports_a_changed_command():
    def export(**flags):
        parser = argparse.ArgumentParser()
        command = parser.add_subparsers().add_parser("export")
        for name, options in flags.items():
            command.add_argument(f"--{name}", **options)
        return of_parser("runreel", parser)

    old = export(json={"action": "store_true"}, format={"choices": ["run", "csv"]}, to={}, limit={})
    new = export(json={}, format={"choices": ["run", "otlp"]}, to={"required": True}, all={})
    assert breaks(old, new) == [
        "runreel export --json takes another number of values",
        "runreel export --format no longer takes csv",
        "runreel export --to is now required",
        "runreel export --limit is gone",
    ]


@pytest.mark.parametrize(("ci", "outcome"), [("", pytest.skip), ("true", pytest.fail)])
def test_without_git_history_the_tests_skip_but_fail_in_ci(ci, outcome, monkeypatch, tmp_path):
    monkeypatch.setenv("CI", ci)
    with pytest.raises((pytest.skip.Exception, pytest.fail.Exception), match="full clone") as stop:
        installed("0000000", tmp_path / "release", repository=tmp_path)
    assert stop.type is outcome.Exception
