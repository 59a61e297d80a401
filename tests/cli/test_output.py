import contextlib
import io
import itertools
import unicodedata

import pytest

import runreel
from runreel.cli.main import main
from runreel.cli.output import progress, tables
from tests.kit.runs import record

MARKUP = "[red]a[/red] [/x] :smile: [link=http://a.test]b"
LONG_ID = "order-" + "0123456789" * 6


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.fixture(autouse=True)
def eighty_columns(monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    monkeypatch.setenv("TERM", "xterm")


def printed(kind, write, *arguments, **options):
    with contextlib.redirect_stdout(kind()) as out:
        write(*arguments, **options)
    return out.getvalue().splitlines()


def width(text):
    wide = sum(unicodedata.east_asian_width(character) in "WF" for character in text)
    return len(text) + wide - sum(bool(unicodedata.combining(character)) for character in text)


anywhere = pytest.mark.parametrize("kind", [io.StringIO, Terminal])
few_or_many = pytest.mark.parametrize("copies", [1, 101])


@anywhere
def test_runs_with_japanese_text_are_in_line(kind):
    for service in ("注文サポート", "shop", "cafe\u0301 🙂"):
        runreel.init(service=service)
        record(runreel.agent(lambda: None))
    heading, *lines = printed(kind, main, ["runs"])
    assert len(lines) == 3 and any("注文サポート" in line for line in lines)
    assert {width(line[: line.index("  ok")]) + 2 for line in lines} == {heading.index("status")}


def test_show_wraps_japanese_text_within_the_terminal():
    run = record(runreel.agent(lambda: "注文を確認しました。" * 12))
    lines = printed(Terminal, main, ["show", run.run_id, "--full"])
    assert max(map(width, lines)) <= 80
    assert "".join(lines).count("注") == 12


@anywhere
@few_or_many
def test_recorded_text_stays_text(kind, copies, monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    rows = [{MARKUP: MARKUP, "n": 7, "why": "[b]\x1b[2J\n"}] * copies
    monkeypatch.setenv("COLUMNS", "200")
    lines = printed(kind, tables.table, [MARKUP, "n"], rows, under="why")
    assert lines == [f"{MARKUP}  n", *[f"{MARKUP}  7", "  [b]\\x1b[2J\\n"] * copies]


@few_or_many
@pytest.mark.parametrize("columns", [20, 80, 200])
def test_a_terminal_cuts_long_text_but_no_id(copies, columns, monkeypatch):
    monkeypatch.setenv("COLUMNS", str(columns))
    row = {"run_id": LONG_ID, "a": "語" * 900, "any": "0" * 36, "b": "word " * 900, "n": 12345}
    heading, *lines = printed(Terminal, tables.table, list(row), [row] * copies)
    (line,) = set(lines)
    assert line.startswith(LONG_ID) and f" {'0' * 36} " in line and line.count("…") == 2
    assert width(line) == width(heading) <= max(columns, 66 + 3 * 36 + 5 + 8)


def test_a_pipe_gets_every_character_and_no_long_padding():
    rows = [{"a": "語" * 5000, "b": 1}, {"a": "", "b": 2}]
    _, long, short = printed(io.StringIO, tables.table, ["a", "b"], rows)
    assert long == "語" * 5000 + "  1" and len(short) < 300


@anywhere
def test_a_long_result_is_printed_as_it_is_read(kind):
    def rows():
        for number in itertools.count():
            if number == 1500:
                raise InterruptedError
            yield {"n": number}

    with contextlib.redirect_stdout(kind()) as out, pytest.raises(InterruptedError):
        tables.table(["n"], rows())
    assert out.getvalue().split() == ["n", *map(str, range(1500))]


@anywhere
def test_progress_is_a_bar_that_goes_away_or_else_lines(kind, monkeypatch):
    monkeypatch.setattr(progress, "_REDRAW_SECONDS", 0)
    with contextlib.redirect_stderr(kind()) as err, progress.Progress(2) as shown:
        shown.update(1, "[/x] :smile: 1 of 2")
    if kind is Terminal:
        assert "━" in err.getvalue() and "[/x] :smile: 1 of 2" in err.getvalue()
        assert err.getvalue().endswith("\x1b[2K")
    else:
        assert err.getvalue() == "[/x] :smile: 1 of 2\n"
