"""Outside a run, CPython's own tests give the same results after `init` as without it."""

import json
import re
import sys
import sysconfig
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.kit.commands import spawn

HERE = Path(__file__).parent
MODULES = (
    *("test_datetime", "test_time", "test_random", "test_uuid", "test_threading"),
    *("test_concurrent_futures", "test_asyncio.test_tasks", "test_os", "test_sqlite3"),
    "test_pathlib",
)


def is_installed(module):
    path = Path(sysconfig.get_path("stdlib"), "test", *module.split("."))
    return path.is_dir() or path.with_suffix(".py").exists()


def outcomes(module, order):
    folder = Path(order)
    folder.mkdir()
    command = sys.executable, HERE / "neighbours/cpython.py", module, order, "../" + order + ".json"
    done = spawn(*command, cwd=folder, timeout=400)
    assert done.status == 0, done.err
    return json.loads(Path(f"{order}.json").read_text()), done.out


@pytest.mark.long
@pytest.mark.parametrize("module", MODULES)
def test_each_difference_is_listed_in_the_manual(module):
    if not is_installed(module):
        pytest.skip("this Python is installed without these tests")
    with ThreadPoolExecutor() as pool:
        (bare, _), (after, traces) = pool.map(outcomes, [module] * 2, ["bare", "init"])
    different = {name for name in bare | after if bare.get(name) != after.get(name)}
    print(f"{module}: {len(bare)} tests, {len(different)} differ")
    listed = re.findall(r"`(test_\w+)`", (HERE.parents[2] / "docs/compatibility.md").read_text())
    assert "passed" in bare.values()
    assert [name for name in different if name.rpartition(".")[2] not in listed] == [], traces
