"""Random operations give the same values, types and exceptions plain, recorded and replayed."""

import asyncio
import glob
import os
import random
import shutil
import subprocess
from pathlib import Path
from subprocess import DEVNULL, PIPE, STDOUT

import pytest

import runreel
from tests.kit.runs import record

NAMES = ["a", "b.txt", "d", "d/c", "d/e", "d/e/f", "missing/g", "link"]
TEXTS = ["", "one\ntwo\r\n", "ünï\0code", '{"a":  1}', "x" * 20_000]
SCRIPTS = [
    "cat",
    "cat a",
    "echo out; echo err >&2; exit 3",
    r"printf '\377\r\nx'",
    "echo child >> b.txt",
    "seq 3000",
    "rm -f a",
    "kill -9 $$",
]


def use_file(pick, path):
    mode = pick(["r", "w", "a", "x", "r+", "w+", "a+"]) + pick(["", "b"])
    data = pick(TEXTS)
    data = data.encode() + b"\xff" if "b" in mode else data
    with open(path, mode) as file:  # noqa: PTH123
        uses = [
            *(file.read, file.readline, file.readlines, file.tell, file.truncate, file.flush),
            *(lambda: file.write(data), lambda: file.read(3), lambda: file.seek(0)),
        ]
        return [type(file), file.name, file.mode, *(outcome(pick(uses)) for _ in range(4))]


def entries(path):
    with os.scandir(path) as found:
        listed = sorted(found, key=os.fspath)
    return [
        (isinstance(e, os.DirEntry), e.name, e.path, e.is_dir(), e.is_file(), e.is_symlink())
        for e in listed
    ]


def use_child(pick):
    options = {"stdin": PIPE, "stdout": PIPE, "stderr": DEVNULL, "text": pick([True, False])}
    with subprocess.Popen(["cat"], bufsize=pick([-1, 0]), **options) as child:
        line = "first\nsecond\n" if child.text_mode else b"first\nsecond\n"
        found = [type(child), type(child.stdout), child.poll(), child.stdin.write(line)]
        child.stdin.flush()
        found += [child.stdout.readline(), child.stdout.read(7)]
        endings = [
            lambda: child.communicate(line),
            lambda: child.wait(0.001),
            lambda: (child.kill(), child.wait()),
            lambda: (child.stdin.close(), list(child.stdout)),
        ]
        found.append(outcome(pick(endings)))
    return [*found, child.returncode, child.stdout.closed]


async def use_loop(script, data):
    child = await asyncio.create_subprocess_shell(script, stdin=PIPE, stdout=PIPE, stderr=PIPE)
    return type(child), await child.communicate(data), child.returncode


def operation(pick):
    path, other, script = pick([str, Path])(pick(NAMES)), pick(NAMES), pick(SCRIPTS)
    options = {"shell": True, "stderr": pick([PIPE, STDOUT, DEVNULL]), "text": pick([True, False])}
    return pick(
        [
            *[lambda: use_file(pick, path)] * 5,
            lambda: Path(path).read_text(),
            lambda: Path(path).write_text(pick(TEXTS)),
            lambda: (Path(path).exists(), Path(path).is_dir(), os.path.lexists(path)),
            lambda: (type(found := os.stat(path)), found.st_mode, Path(path).stat().st_nlink),  # noqa: PTH116
            lambda: os.access(path, os.R_OK),
            lambda: sorted(os.listdir(path)),  # noqa: PTH208
            lambda: entries(pick([".", "d", b"d"])),
            lambda: sorted((top, sorted(files)) for top, _, files in os.walk(".")),
            lambda: (sorted(Path().rglob("*")), sorted(glob.glob("d/*"))),  # noqa: PTH207
            lambda: Path(path).mkdir(parents=pick([True, False]), exist_ok=pick([True, False])),
            lambda: Path("d/e").mkdir(parents=True),
            lambda: Path(path).touch(),
            lambda: Path(path).unlink(),
            lambda: Path(path).rmdir(),
            lambda: Path(path).rename(other),
            lambda: Path("link").symlink_to(other),
            lambda: Path("link").readlink(),
            lambda: shutil.copy2(path, other),
            lambda: shutil.rmtree(path),
            lambda: vars(subprocess.run(script, stdin=DEVNULL, stdout=PIPE, **options)),
            lambda: subprocess.check_output(script, input=None, **options),
            lambda: subprocess.call(["no-such-program"], cwd=pick([".", "missing"])),
            lambda: os.system(f"({script}) </dev/null >/dev/null 2>&1"),
            lambda: use_child(pick),
            lambda: asyncio.run(use_loop(script, b"data")),
        ]
    )


def outcome(function):
    try:
        return repr(function())
    except Exception as error:
        return f"{type(error)} {error} {getattr(error, 'output', '')!r}"


def operations(seed, count):
    pick = random.Random(seed).choice
    return [outcome(operation(pick)) for _ in range(count)]


def disk():
    return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}


@pytest.mark.parametrize(
    "seed", [3, *(pytest.param(n, marks=pytest.mark.long) for n in (1, 2, *range(4, 17)))]
)
def test_random_operations_are_equal_all_three_ways(seed, tmp_path, monkeypatch):
    def start_in(name):
        (tmp_path / name).mkdir()
        monkeypatch.chdir(tmp_path / name)

    start_in("plain")
    plain, left = operations(seed, 250), disk()
    start_in("recorded")
    recorded = []
    run = record(runreel.agent(lambda: recorded.extend(operations(seed, 250))))
    assert (recorded, disk(), run.uncaptured) == (plain, left, [])
    start_in("replayed")
    replayed = []
    result = runreel.replay(run, lambda: replayed.extend(operations(seed, 250)))
    assert (result.verdict, result.reason, result.live_reads) == ("reproduced", None, ())
    assert [pair for pair in zip(plain, replayed, strict=True) if pair[0] != pair[1]] == []
    assert disk() == {}
