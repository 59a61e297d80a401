"""What the seal stops, what it leaves alone, and what the user can let through."""

import json
import os
import socket
import sqlite3
import subprocess
import sys
import textwrap
from contextlib import closing
from pathlib import Path

import pytest

import runreel
from runreel.producers.crossings.acts import Act
from runreel.replayer.sealing import seccomp
from runreel.replayer.sealing.allowances import Allowances
from tests.kit.commands import cli, runreel_process, script, spawn, sql
from tests.kit.model_server import completion

pytestmark = [
    pytest.mark.skipif(sys.platform != "linux", reason="the kernel's seal needs Linux"),
    pytest.mark.usefixtures("nothing_else_captured"),
]
SEALS = pytest.mark.parametrize("seal", ["kernel", "python"])
HEAD = """
import contextlib, ctypes, os, pathlib, socket, sqlite3, subprocess, sys, runreel
runreel.init()
libc = ctypes.CDLL(None)
"""
TAIL = """
@runreel.agent
def handle(name):
    return globals()[name]()

if __name__ == "__main__":
    for name in sys.argv[1:]:
        with contextlib.suppress(Exception):
            handle(name)
"""


def recorded(source, *names):
    """An agent that calls the function of the given name, and one run for each."""
    done = spawn(*script("shop.py", HEAD + textwrap.dedent(source) + TAIL), *names)
    assert done.status == 0, done.err
    return done


def replayed(*options, seal="kernel", agent="shop:handle"):
    """The rows by the function that ran."""
    workers = "--workers", int(seal == "kernel")
    done = runreel_process(
        "replay", "--where", "true", "--agent", agent, "--json", *workers, *options
    )
    assert done.status in (0, 1), done.err
    names = {
        run_id: json.loads(text)["name"] for run_id, text in sql("select run_id, input from runs")
    }
    assert {row["seal"] for row in done.rows} <= {seal, "off"}
    return {names[row["run_id"]]: row for row in done.rows}


def verdicts(rows):
    return {name: row["verdict"] for name, row in rows.items()}


@SEALS
def test_bytecode_logs_locks_temporary_files_and_plain_reads_keep_working(seal):
    for name, mode in (("plain.db", "delete"), ("wal.db", "wal"), ("held.db", "wal")):
        with closing(sqlite3.connect(name)) as database:
            database.executescript(f"pragma journal_mode={mode}; create table t as select 7 as n")
    Path("late.py").write_text("ANSWER = 42")
    Path("data.csv").write_text("a,b")
    source = """
        import asyncio, fcntl, logging, multiprocessing, platform, shutil, tempfile, threading
        held = sqlite3.connect("held.db")
        from logging.handlers import RotatingFileHandler
        logging.getLogger("early").addHandler(RotatingFileHandler("early.log", "a", 8, 1))
        loop = asyncio.new_event_loop()
        threading.Thread(target=loop.run_forever, daemon=True).start()

        def bytecode():
            import late
            return late.ANSWER

        def logs():
            logging.getLogger("late").addHandler(logging.FileHandler("late.log"))
            logging.getLogger("late").warning("line")
            logging.getLogger("early").warning("line")
            print("to the terminal")

        def locks():
            with multiprocessing.Lock(), open("job.lock", "w") as file:
                fcntl.flock(file, fcntl.LOCK_EX), file.write("1234")
            os.remove("job.lock")
            return multiprocessing.Value("i", 3).value

        def temporary():
            with tempfile.TemporaryDirectory() as folder, tempfile.NamedTemporaryFile() as file:
                file.write(b"x"), file.flush(), tempfile.TemporaryFile().write(b"x")
                os.makedirs(f"{folder}/a/b"), shutil.copy(file.name, f"{folder}/a/b/c")
                with sqlite3.connect(f"{folder}/own.db") as own:
                    own.execute("create table t (n)")
                return pathlib.Path(folder, "a/b/c").read_text()

        def own_business():
            sqlite3.connect(":memory:").execute("create table t (n)")
            os.makedirs(".", exist_ok=True), open(os.devnull, "w").close(), socket.socketpair()[0]
            woken = threading.Event()
            loop.call_soon_threadsafe(woken.set)
            return woken.wait(5), platform.platform()

        def reads():
            found = [held.execute("select n from t").fetchall(), open("data.csv").read()]
            for name in ("plain.db", "wal.db"):
                with contextlib.closing(sqlite3.connect(name)) as database:
                    database.executescript("create table if not exists t (n); -- no change\\n")
                    found.append(database.execute("select n from t").fetchall())
            return found
    """
    names = "bytecode", "logs", "locks", "temporary", "own_business", "reads"
    recorded(source, *names)
    noted = dict(sql("select input->>'name', uncaptured from runs"))
    assert [name for name in names if noted[name]] == ["reads"]
    stored = {path: path.read_bytes() for path in Path().glob("*.db")}

    rows = replayed(seal=seal)
    assert {name: (row["verdict"], row["stopped"]) for name, row in rows.items()} == dict.fromkeys(
        names, ("reproduced", [])
    )
    assert [name for name in names if rows[name]["live_reads"]] == ["reads"]
    assert [Path(f"{when}.log").read_text() for when in ("early", "late")] == ["line\nline\n"] * 2
    assert stored == {path: path.read_bytes() for path in stored}


@SEALS
def test_every_kind_of_change_to_a_file_or_database_is_stopped(seal):
    changes = {
        "made": "pathlib.Path('data/new').touch()",
        "emptied": "open('data/file', 'w')",
        "truncated": "os.truncate('data/file', 0)",
        "removed": "os.remove('data/file')",
        "tree_removed": "shutil.rmtree('data')",
        "moved_in": "shutil.move(tempfile.mkstemp()[1], 'data/file')",
        "moved_out": "os.rename('data/file', tempfile.mkdtemp() + '/file')",
        "mode": "os.chmod('data/file', 0o600)",
        "folder": "os.mkdir('data/folder')",
        "through_a_link": "os.symlink(os.getcwd(), p := mktemp()), open(p + '/data/file', 'a')",
        "hard_link": "os.link('data/file', tempfile.mktemp())",
        "beside": "tempfile.NamedTemporaryFile(dir='data', delete=False)",
        "raw": "io.FileIO('data/file', 'w')",
        "archive": "tarfile.open('data/new.tar', 'w')",
        "lock_that_is_data": "open('data/poetry.lock', 'w')",
        "new_database": "sqlite3.connect('data/new.db')",
        "cte": "db().execute('with x as (select 1) insert into t select * from x')",
        "many": "db().executemany('insert into t values (?)', [[1]])",
        "schema": "db().execute('create table u (n)')",
        "version": "db().execute('pragma user_version = 3')",
        "journal": "db().execute('pragma journal_mode = wal')",
        "vacuum": "db().execute('vacuum')",
        "backup": "sqlite3.connect(':memory:').backup(db())",
        "authorized": "(d := db()).set_authorizer(no_pragma), d.execute('delete from t')",
        "anothers_lock": "os.remove('data/job.lock')",
        "staged": "db().executescript('create temp table x (n); delete from t where n not in x')",
        "attached": "sqlite3.connect('').executescript(\"attach 'data/db' as a; delete from a.t\")",
    }
    source = "import io, shutil, tarfile, tempfile\nfrom tempfile import mktemp\n"
    source += "no_pragma = lambda action, *_: action == sqlite3.SQLITE_PRAGMA\n"
    source += "db = lambda: sqlite3.connect('data/db')\n"
    source += "".join(
        f"def {n}():\n    if 'LIVE' not in sys.modules: {c}\n" for n, c in changes.items()
    )
    recorded(source + "if __name__ == '__main__': sys.modules['LIVE'] = sys\n", *changes)
    Path("data").mkdir()
    for name in ("file", "poetry.lock"):
        Path("data", name).write_text("precious " * 20)
    Path("data/job.lock").write_text("4321")
    with closing(sqlite3.connect("data/db")) as database:
        database.execute("create table t as select 1 as n")

    def state():
        return {p: (p.read_bytes(), p.stat().st_ctime_ns) for p in Path("data").iterdir()}

    before, rows = state(), replayed(seal=seal)
    assert (verdicts(rows), state()) == (dict.fromkeys(changes, "diverged"), before)
    assert all(row["divergence_site"].startswith("shop.py:") for row in rows.values())


def test_the_kernel_stops_what_a_child_or_native_code_tries_and_lets_a_reader_run(server):
    bystander = subprocess.Popen(["sleep", "600"])
    commands = {
        "remove": "rm -f data/file",
        "move": "mv data/file data/other",
        "mode": "chmod 600 data/file",
        "touch": "touch data/file",
        "edit": "sed -i s/precious/lost/ data/file",
        "link": "ln -s file data/link",
        "copy": "cp shop.py data/file",
        "in_place": "echo lost 1<> data/file",
        "by_descriptor": "exec 7< data/file; echo lost > /dev/fd/7",
        "later": "(sleep 0.3; echo lost > data/file) &",
        "signal": f"kill {bystander.pid}",
        "tcp": f"bash -c 'echo lost > /dev/tcp/127.0.0.1/{server.server_port}'",
    }
    source = "".join(
        f"def {name}():\n    if __name__ != '__main__': os.system({command!r})\n"
        for name, command in commands.items()
    )
    source += "def mapping():\n    libc.mmap(0, 8, 3, 1, libc.open(b'data/file', os.O_RDWR), 0)\n"
    source += (
        "def reader():\n    return subprocess.getoutput('ls shop.py | sort > $(mktemp); echo hi')\n"
    )
    try:
        recorded(source, *commands, "mapping", "reader")
        Path("data").mkdir()
        Path("data/file").write_text("precious")
        before, rows = Path("data/file").stat(), replayed()
        assert bystander.poll() is None
    finally:
        bystander.kill()
        bystander.wait()
    expected = dict.fromkeys(commands, "diverged") | {"mapping": "unreplayable"}
    assert verdicts(rows) == expected | {"reader": "reproduced"}
    assert rows["reader"]["live_reads"][0].startswith("the program sh, shop.py:")
    assert (list(Path("data").iterdir()), server.connections) == ([Path("data/file")], [])
    assert Path("data/file").stat().st_ctime_ns == before.st_ctime_ns


@SEALS
def test_one_host_path_or_program_can_be_let_through_and_the_result_shows_it(seal, server):
    source = f"""
        import urllib.request
        def host(): return urllib.request.urlopen("http://localhost:{server.server_port}").status
        def path(): return open("out/a", "a").write("x")
        def database():
            with sqlite3.connect("shop.db") as database:
                database.executescript("create table if not exists t (n); insert into t values (1)")
        def program(): return subprocess.call(["touch", "touched"])
        def other_path(): return open("outside", "a").write("x")
        def other_program(): return subprocess.call(["mkdir", "-p", "made"])
        def in_a_line(): return os.system("touch touched && echo x >> outside")
        def other_port(): return socket.socket().connect_ex(("127.0.0.1", {unused_port()}))
    """
    Path("out").mkdir()
    allowed, others = (
        ("host", "path", "database", "program"),
        ("other_path", "other_program", "other_port", "in_a_line"),
    )
    recorded(source, *allowed, *others)
    Path("touched").unlink(), Path("made").rmdir()
    names = [f"localhost:{server.server_port}", "out", "shop.db", "touch"]
    rows = replayed(*(part for name in names for part in ("--allow", name)), seal=seal)
    expected = dict.fromkeys(allowed, "reproduced") | dict.fromkeys(others, "unreplayable")
    assert verdicts(rows) == expected
    assert all(row["allowed"] == names for row in rows.values())
    assert (len(server.requests), Path("out/a").read_text(), Path("outside").read_text()) == (
        2,
        "xx",
        "xx\n",
    )
    assert (Path("touched").exists(), Path("made").exists()) == (True, False)
    assert "--allow outside" in rows["other_path"]["reason"]


def unused_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def test_an_allowance_covers_no_more_than_it_names():
    allowed = Allowances(["127.0.0.1:80", "127.0.0.2", "./out"])
    assert allowed.cover(Act("network", "127.0.0.2:99"))
    assert not allowed.cover(Act("network", "127.0.0.1:81"))
    assert not allowed.cover(Act("write", str(Path("outer").absolute())))
    assert not Allowances(["./out"]).cover(Act("network", "127.0.0.1:53"))
    with pytest.raises(runreel.RunreelError, match="--allow needs"):
        Allowances([""])


@SEALS
def test_a_run_that_waits_for_a_stopped_thread_ends_and_so_does_the_next(seal):
    source = """
        import queue, threading
        work = queue.Queue()
        def serve():
            while work.get():
                open("sent", "a").write("x")
                work.task_done()
        threading.Thread(target=serve, daemon=True).start()
        def first(): work.put(1), work.join()
        second = first
    """
    recorded(source, "first", "second")
    rows = replayed(seal=seal)
    assert [row["stopped"] for row in rows.values()] == [["a change to sent, shop.py:10"]] * 2
    assert Path("sent").read_text() == "xx"


def test_code_that_retries_for_ever_is_reported_by_what_it_tried():
    recorded("def insist():\n    while libc.mkdir(b'made', 0o700): pass\n", "insist")
    Path("made").rmdir()
    row = replayed()["insist"]
    assert (row["verdict"], row["stopped"]) == ("unreplayable", ["a change to made, shop.py:6"])


@pytest.mark.parametrize(
    "first",
    [
        pytest.param("socket.setdefaulttimeout(5)", marks=pytest.mark.long),
        "from gevent import monkey; monkey.patch_all()",
    ],
)
def test_a_module_that_changes_how_sockets_block_is_sealed_like_any_other(first):
    source = f"{first}\ndef plain(): return 1\ndef native(): libc.mkdir(b'made', 0o700)\n"
    recorded(source, *["plain", "native"] * 10)
    Path("made").rmdir()
    rows = replayed()
    assert (rows["plain"]["verdict"], Path("made").exists()) == ("reproduced", False)
    assert rows["native"]["stopped"] == ["a change to made, shop.py:7"]
    assert sql("select count(distinct verdict) from replays") == [(2,)]


@pytest.mark.long
def test_isolate_gives_each_run_a_new_process():
    source = "calls = []\ndef first(): return calls.append(1) or len(calls)\nsecond = first\n"
    recorded(source, "first"), recorded(source, "second")
    assert sorted(verdicts(replayed()).values()) == ["changed", "reproduced"]
    assert set(verdicts(replayed("--isolate")).values()) == {"reproduced"}
    assert (
        cli("replay", "--where", "true", "--agent", "a:b", "--isolate", "--workers", 0).status == 2
    )
    ((run_id,),) = sql("select min(run_id) from runs")
    result = runreel.replay(run_id, "shop:handle", isolate=True)
    assert (result.verdict, result.seal, result.output) == ("reproduced", "kernel", 1)


def test_a_check_is_not_sealed(server):
    source = f"""
        import urllib.request
        def answer(): return 42
        def is_good(output):
            open("checked", "w").write(str(output))
            return urllib.request.urlopen("{server.url}").status == 200
    """
    recorded(source, "answer")
    row = replayed("--check", "shop:is_good")["answer"]
    assert (row["failed"], row["checked"], Path("checked").read_text()) == (False, True, "42")


def test_a_fork_opens_only_the_way_to_its_model_and_its_permitted_tools(server):
    server.answer = lambda path, body: completion("Fine.")
    source = f"""
        import asyncio, aiohttp, httpx, requests
        URL = "http://localhost:{server.server_port}/v1/chat/completions"
        BODY = {{"model": "gpt-4o-mini", "messages": []}}
        database = sqlite3.connect("shop.db", isolation_level=None)
        database.execute("create table if not exists refunds (n)")
        stray = socket.create_connection(("127.0.0.1", {server.server_port}))

        @runreel.tool
        def refund():
            database.execute("insert into refunds values (1)")
            return os.system("echo sent >> mail.log")

        def plain(): return requests.post(URL, json=BODY).status_code, refund()
        def with_httpx():
            async def ask(): return (await httpx.AsyncClient().post(URL, json=BODY)).status_code
            return asyncio.run(ask())
        def with_aiohttp():
            async def ask():
                async with aiohttp.request("POST", URL, json=BODY) as response:
                    return response.status
            return asyncio.run(ask())
        def careless():
            httpx.post(URL, json=BODY), refund()
            libc.mkdir(b"made", 0o700)
    """
    recorded(source, "with_httpx", "with_aiohttp", "plain", "careless")
    Path("made").rmdir()
    rows = replayed("--from-step", 1, "--live-tool", "refund")
    assert verdicts(rows) == dict.fromkeys(rows, "reproduced") | {"careless": "unreplayable"}
    assert (len(server.requests), Path("mail.log").read_text()) == (8, "sent\n" * 4)
    assert not Path("made").exists()
    fork = runreel.reproduce(rows["plain"]["fork_run_id"])
    assert [step.kind for step in fork.steps] == ["model", "tool"]
    assert rows["plain"]["cost_usd"] > 0


def test_a_replay_in_the_callers_process_says_so_and_leaves_it_as_it_was():
    recorded("def mail(): os.system('echo sent >> mail.log')\n", "mail")
    done = cli("replay", "--where", "true", "--agent", "shop:handle", "--workers", 0)
    del sys.modules["shop"]
    assert "1 run had only the Python guard" in done.err
    assert "unreplayable: the seal stopped the program sh, shop.py:5" in done.out
    assert os.system("echo again >> mail.log") == 0 and "runreel-" not in os.environ.get(
        "TMPDIR", ""
    )
    assert Path("mail.log").read_text() == "sent\nagain\n"


def test_a_worker_that_the_kernel_cannot_seal_says_so_and_has_the_guard():
    source = "import platform\nplatform.machine = lambda: 'vax'\n"
    source += "def mail(): open('mail', 'a').write('x')\n"
    recorded(source, "mail")
    done = runreel_process("replay", "--where", "true", "--agent", "shop:handle", "--json")
    assert "the kernel cannot seal this worker" in done.err
    assert (done.rows[0]["seal"], Path("mail").read_text()) == ("python", "x")


def test_pytest_says_which_seal_it_had_and_can_ask_for_workers():
    recorded("def native(): libc.mkdir(b'made', 0o700)\n", "native")
    assert cli("export", "--where", "true", "--to", "runs").status == 0
    ask = sys.executable, "-m", "pytest", "runs", "--runreel-agent", "shop:handle"
    Path("made").rmdir()
    sealed = spawn(*ask, "--runreel-workers")
    assert (sealed.status, Path("made").exists()) == (1, False)
    assert "the seal stopped a change to made, shop.py:5" in sealed.out
    assert "1 run had only the Python guard" in spawn(*ask).out


def test_the_numbers_of_the_system_calls_are_the_kernels():
    headers = ("x86_64-linux-gnu/asm/unistd_64.h", "asm-generic/unistd.h")
    for machine, header in enumerate(Path("/usr/include", name) for name in headers):
        if not header.exists():
            pytest.skip(f"{header} is not installed")
        words = [line.split() for line in header.read_text().splitlines()]
        numbers = {
            w[1].partition("_NR")[2].partition("_")[2]: int(w[2])
            for w in words
            if len(w) == 3 and w[1].startswith("__NR") and w[2].isdigit()
        }
        ours = {name: both[machine] for name, both in (seccomp._NUMBERS | seccomp._ABSENT).items()}
        ours.pop("fchmodat2")  # newer than Debian 12's headers
        assert ours == {name: numbers.get(name) for name in ours}
