"""runreel as a user gets it: outside the checkout, from a wheel or a git URL."""

import os
import shutil
import sys
from pathlib import Path

import pytest

from tests.kit.commands import cli, script, spawn, sql

ROOT = Path(__file__).parents[1]
UV = os.environ.get("UV") or "uv"
pytestmark = pytest.mark.install


def succeed(*command, **options):
    done = spawn(*command, timeout=600, **options)
    assert done.status == 0, done.err
    return done.out


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The working tree as a new repository, so that uncommitted changes are tested too."""
    unwanted = shutil.ignore_patterns(".*", "__pycache__", "*.egg-info", "build", "dist", "uv.lock")
    copy = tmp_path_factory.mktemp("checkout") / "repository"
    shutil.copytree(ROOT, copy, symlinks=True, ignore=unwanted)
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
    for command in (["init"], ["add", "."], [*identity, "commit", "--no-gpg-sign", "-m", "Copy"]):
        succeed("git", *command, cwd=copy)
    return copy


@pytest.fixture(scope="module")
def wheel(repository, tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    succeed(UV, "build", "--wheel", "--out-dir", folder, repository)
    return next(folder.glob("*.whl"))


def install(*requirements):
    succeed(UV, "venv", "--allow-existing", "--python", sys.executable, "env")
    succeed(UV, "pip", "install", "--python", "env", *requirements)


def test_the_base_wheel_records_and_names_the_line_that_installs_the_rest(wheel):
    install(wheel)
    installed = succeed(UV, "pip", "list", "--python", "env")
    assert not any(name in installed for name in ("pyarrow", "pyiceberg", "faust", "duckdb"))
    succeed("env/bin/python", script("agent.py", "import runreel; runreel.agent(lambda: 1)()")[1])
    assert sql("select output from runs") == [("1",)]

    refused = spawn("env/bin/runreel", "runs")
    assert refused.status == 2
    install(refused.err.partition("pip install ")[2].strip("'\n"))
    assert "reproduced" in succeed("env/bin/runreel", "demo", "--embedded")


SHOP = """
    import random
    import runreel

    runreel.init(service="shop")

    @runreel.tool
    def find_order(number):
        return {"days_left": random.randint(1, 5)} if number % 2 else {}

    @runreel.agent
    def handle(number):
        return f"Days left: {find_order(number)['days_left']}"

    if __name__ == "__main__":
        for number in range(6):
            try:
                handle(number)
            except KeyError:
                pass
"""


def test_an_exported_cohort_fails_and_then_passes_in_a_project_with_no_warehouse(wheel):
    Path("project").mkdir()
    succeed(*script("project/shop.py", SHOP))
    assert cli("export", "--where", "true", "--to", "project/tests/runs").status == 0
    Path("project/pytest.ini").write_text("[pytest]\nrunreel_agent = shop:handle\n")
    nowhere = Path("nowhere").absolute()
    variables = os.environ | {"RUNREEL_HOME": str(nowhere), "PYTHONDONTWRITEBYTECODE": "1"}

    def run_pytest():
        return spawn(Path("env/bin/pytest").absolute(), cwd="project", env=variables)

    install(wheel, "pytest")
    assert "pip install 'runreel[replay] @ " in run_pytest().out

    install(f"runreel[replay] @ {wheel.as_uri()}")
    installed = succeed(UV, "pip", "list", "--python", "env")
    assert not any(name in installed for name in ("pyarrow", "pyiceberg", "faust", "duckdb"))
    buggy = run_pytest()
    assert (buggy.status, "3 failed, 3 passed" in buggy.out) == (1, True), buggy.out

    script("project/shop.py", SHOP.replace("['days_left']", ".get('days_left', 'unknown')"))
    fixed = run_pytest()
    assert (fixed.status, "6 passed" in fixed.out, "3 fixed" in fixed.out) == (0, True, True)
    assert not nowhere.exists()


@pytest.mark.servers
@pytest.mark.long
def test_the_demo_runs_from_a_git_url(repository):
    install(f"runreel[all] @ git+file://{repository}")
    assert "through Kafka" in succeed("env/bin/runreel", "demo")
