"""Runs the manual's code, on the README's agent."""

import ast
import re
import shlex
import sys
from dataclasses import fields
from pathlib import Path
from types import SimpleNamespace

import pytest

import runreel
from runreel import settings
from runreel.cli.main import new_parser
from runreel.producers.sdk import process
from runreel.references import load
from runreel.sinks.tables import SCHEMAS
from tests.kit.commands import cli, runreel_process, spawn

ROOT = Path(__file__).parents[1]
PAGES = ["README.md", "CONTRIBUTING.md"]
PAGES += sorted(f"docs/{page.name}" for page in ROOT.glob("docs/*.md"))
# Other tests give these the servers, models, files and labels that they need.
ONLY_PARSED = {"demo", "gateway", "ui", "dead", "gaps", "rebuild", "import", "learn", "doctor"}
ONLY_PARSED |= {"judge", "mcp"}


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def commands(page):
    """The arguments of each `runreel` command, synopses apart."""
    lines = [line for block in blocks(page, "sh") for line in block.splitlines()]
    call = re.compile(r"""(?:^| )runreel ([a-z](?:'[^']*'|"[^"]*"|[^>&])*)""")  # up to a > or &
    calls = [call.search(line) for line in lines]
    found = [call[1] for call in calls if call and not call[1].startswith(("export (", "catalog"))]
    return [shlex.split(line, comments=True) for line in found]


def pages_with(find):
    pages = [page for page in PAGES[1:] if page != "docs/tutorial.md"]  # see test_tutorial.py
    return pytest.mark.parametrize("page", [page for page in pages if find(page)])


@pytest.fixture
def shop(monkeypatch):
    """The README's agent with some runs, and the names that the manual gives its parts."""
    check = "\n\ndef is_good(output):\n    return 'days' in output\n"
    Path("shop.py").write_text(blocks("README.md", "python")[-1] + check)
    monkeypatch.syspath_prepend(Path.cwd())
    monkeypatch.delitem(sys.modules, "shop", raising=False)
    module = __import__("shop")
    for number, (version, found) in enumerate([("1.4", {"days": 2}), ("1.5", {})] * 2):
        runreel.init(service="shop", version=version)
        monkeypatch.setattr(module, "random", SimpleNamespace(choice=lambda _, it=found: it))
        with runreel.context(tags={"tenant": "ab"[number // 2]}):
            try:
                module.handle(f"A-{number}")
            except KeyError:
                assert not found
    assert runreel.flush()
    run_id = cli("runs", "--json", "--where", "failed").rows[0]["run_id"]
    yield SimpleNamespace(**vars(module), run_id=run_id)
    del sys.modules["shop"]


def test_the_readmes_agent_and_commands_do_what_it_says():
    Path("shop.py").write_text(
        "import random; random.seed(1)\n" + blocks("README.md", "python")[-1]
    )
    Path("short.py").write_text(blocks("README.md", "python")[0] + "handle('A-1')")
    assert spawn(sys.executable, "shop.py").status == 0
    for line in blocks("README.md", "sh")[-1].splitlines()[1:]:
        arguments = shlex.split(line, comments=True)[1:]
        if arguments[0] not in ONLY_PARSED:
            run = runreel_process if arguments[0] == "replay" else cli
            assert (line.partition("# ")[2] or "shop") in run(*arguments).out
    assert spawn(sys.executable, "short.py").status == 0
    assert "support" in cli("runs").out


@pages_with(commands)
def test_the_manuals_commands_run(page, shop):
    cluster = cli("clusters", "--json").rows[0]["cluster"]
    for given in commands(page):
        arguments = [re.sub(r"^(RUN_ID|[0-9a-f]{12})$", shop.run_id, each) for each in given]
        arguments = [re.sub(r"^[0-9a-f]{8}$", cluster, each) for each in arguments]
        options = new_parser().parse_args(arguments)
        if options.command in ONLY_PARSED or {"--from", "--from-step", "--set-result"} & {*given}:
            continue
        if "--judge" in given:  # which needs a model
            continue
        replays = options.command in ("replay", "prove", "why")
        done = cli(*arguments, *["--workers", "0"] * replays)
        assert done.status in ((0, 1) if replays else (0,)), (given, done.err)


@pages_with(lambda page: blocks(page, "python"))
def test_the_manuals_python_runs(page, shop):
    given = {"request": SimpleNamespace(headers={}), "chat_id": "c", "ticket": "A-1", "scrub": str}
    shop.random.choice = lambda _: {"days": 1}
    for block in blocks(page, "python"):
        if "to_pandas" in block:
            block = block.replace("to_pandas", "to_arrow")  # pandas is the user's to install
        exec(block, vars(shop) | given)
    assert not runreel.faults().causes


@pages_with(lambda page: blocks(page, "toml"))
def test_the_manuals_settings_load(page):
    usual = settings.load()
    for block in blocks(page, "toml"):
        Path("runreel.toml").write_text(block)
        assert settings.load() != usual
    Path("runreel.toml").unlink()
    process.configure({})


def test_every_link_leads_to_a_file_and_a_heading():
    def anchors(path):
        headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
        return {re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings}

    broken = []
    for page in map(ROOT.joinpath, PAGES):
        for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / name if name else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append((page.name, name, anchor))
    assert broken == []
    assert [page for page in PAGES[1:] if f"({page})" not in (ROOT / PAGES[0]).read_text()] == []


def test_every_setting_command_and_column_is_in_the_manual():
    listed, tables = ((ROOT / f"docs/{page}.md").read_text() for page in ("settings", "tables"))
    names = [each.name for each in fields(settings.Settings) if each.name != "on_stack"]
    names += new_parser()._subparsers._group_actions[0].choices
    assert [name for name in names if not re.search(rf"`{name}[` ]", listed)] == []
    columns = [name for schema in SCHEMAS.values() for name in schema.names]
    assert [name for name in columns if f"`{name}`" not in tables] == []


def test_every_public_name_is_in_the_api_reference_with_a_docstring():
    listed = re.findall(r"^::: runreel\.(\w+)$", (ROOT / "docs/api.md").read_text(), re.MULTILINE)
    assert sorted(listed) == sorted(runreel.__all__)
    assert [name for name in listed if not getattr(runreel, name).__doc__] == []


def test_the_usual_fixes_make_runs_replay():
    source = "\n".join(blocks("docs/troubleshooting.md", "python"))
    Path("mended.py").write_text(f"import runreel\nrunreel.init()\n{source}")
    mended = load("mended:open_case"), load("mended:count_words_in_replay")
    for agent in mended:
        agent("Where is it?")
    for agent, name in zip(mended, ["open_case", "count_words"], strict=True):
        (result,) = runreel.replay_cohort(f"agent = '{name}'", agent)
        assert result.verdict == "reproduced"


def test_each_message_that_troubleshooting_explains_is_one_that_the_code_gives():
    tables = re.findall(
        r"^\| Message .*\n((?:\|.*\n)+)", (ROOT / "docs/troubleshooting.md").read_text(), re.M
    )
    cells = [row.split("|")[1] for table in tables for row in table.splitlines()]
    quoted = [each for cell in cells for each in re.findall(r"`(.+?)`", cell)]
    folders = ["cli", "producers", "replayer", "schemas", "sinks", "warehouse"]
    files = [path for folder in folders for path in (ROOT / folder).rglob("*.py")]
    strings = "\n".join(
        node.value
        for path in [*files, *ROOT.glob("src/runreel/*.py")]
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.Constant) and isinstance(node.value, str)
    )
    assert len(quoted) > 30
    parts = [part.strip() for each in quoted for part in each.split("…")]
    assert [part for part in parts if part not in strings] == []
