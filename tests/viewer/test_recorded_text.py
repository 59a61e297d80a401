"""Markup, script, terminal escapes and a formula, in every field that holds text, stay text."""

import csv
import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import fields, replace
from pathlib import Path

import pyarrow as pa
import pytest

import runreel
from runreel.schemas import values
from runreel.schemas.events import Error, Http, Label, RunEnded, RunStarted, Step
from runreel.sinks.tables import SCHEMAS
from tests.kit.commands import cli
from tests.kit.runs import reply
from tests.viewer.scenes import BEGAN, PIXEL, store

MARKUP = "=1+1</script><!--<img src=/lure onerror=alert(1)><b id=injected>'\"&amp;"
TEXT, SHOWN = f"{MARKUP}\x1b[2J\x9b\u202e", f"{MARKUP}\\x1b[2J\\x9b\\u202e"
OBEYED = set("\x1b\x9b\u202e")
PICTURE = f"data:image/png;base64,{PIXEL}"


def filled(kind, /, **given):
    """Every field that can hold text holds TEXT, so a field that is added is covered too."""
    by_type = {
        str: TEXT,
        str | None: TEXT,
        bytes | None: values.encode(TEXT).data,
        Mapping[str, str]: {TEXT: TEXT, "__proto__": TEXT},
        Sequence[str]: [TEXT, TEXT],
    }
    return kind(**{f.name: by_type[f.type] for f in fields(kind) if f.type in by_type} | given)


@pytest.fixture(autouse=True)
def runs():
    pictures = ["/lure.png", "data:image/svg+xml;base64,PHN2Zy8+", PICTURE]
    parts = [{"type": "image_url", "image_url": {"url": url}} for url in pictures]
    history = [{"role": TEXT, "content": TEXT}, {"role": "user", "content": parts}]
    said = reply(1, TEXT, {TEXT: TEXT}, history=history, finish=TEXT)
    renamed = json.dumps(json.loads(said.response) | {"model": TEXT}).encode()
    http, error = filled(Http, url=f"javascript:{TEXT}"), filled(Error)
    events = [
        replace(said, source=TEXT, response=renamed),
        filled(Step, seq=2, kind="tool", format="value", error=error),
        filled(Step, seq=3, kind="http", format="http", http=http, response=TEXT.encode()),
        filled(Step, seq=4, kind="value", attributes={TEXT: TEXT, "child_run_id": TEXT}),
        filled(Label, source="label"),
    ]
    end = filled(RunEnded, seq=5, step_counts={TEXT: 4})
    texts = [each.name for each in SCHEMAS["replays"] if each.type == pa.large_string()]
    store(
        {
            MARKUP: [filled(RunStarted, at_us=BEGAN + 1), *events, replace(end, error=error)],
            "other": [filled(RunStarted, at_us=BEGAN, version="0"), *events, end],
        },
        [dict.fromkeys(texts, TEXT) | {"run_id": MARKUP, "fork_run_id": None}],
    )


def test_in_the_pages_the_html_file_and_a_notebook(tab, address):
    def check(frame, least):
        text = frame.locator("main").text_content()
        assert text.count(SHOWN) >= least and not set(text) & OBEYED
        assert frame.locator("#injected, img:not(.picture), main script").count() == 0
        links = frame.locator("a[href]").evaluate_all("links => links.map(link => link.href)")
        assert all(link.startswith(address) for link in links)

    def check_run(frame):
        frame.locator(".show-raw").evaluate_all("buttons => buttons.forEach(each => each.click())")
        frame.locator(".raw:has-text('javascript:')").wait_for()
        frame.locator("main:not(:has(.loading))").wait_for()
        assert frame.locator("img").evaluate_all("all => all.map(i => i.src)") == [PICTURE]
        check(frame, 35)

    check(tab.open(address).page, 4)
    check(tab.click("nav >> text=Replays").page, 8)
    check(tab.click("text=with its replay").page, 15)
    check(tab.click("nav >> text=Runs").page, 4)
    check_run(tab.click("tbody a").page)
    assert tab.text(".id") == MARKUP
    check(tab.open(f"{address}compare?a=injected&b=other").page, 25)

    page = cli("show", "injected", "--html").out
    assert page.replace("\n", "").isprintable() and page.isascii()
    Path("run.html").write_text(page)
    asked = len(tab.requests)
    check_run(tab.open(Path("run.html").absolute().as_uri()).page)
    Path("notebook.html").write_text(runreel.reproduce(MARKUP)._repr_html_())
    tab.page.goto(Path("notebook.html").absolute().as_uri())
    check_run(tab.page.frame_locator("iframe[sandbox=allow-scripts]"))
    assert [url for url in tab.requests[asked:] if url.startswith("http")] == []
    assert [url for url in tab.requests if re.match(r"[^?]*/lure", url)] == []


def test_in_the_terminal():
    for command in (
        ["show", "injected"],
        ["show", "injected", "--full"],
        ["runs"],
        ["clusters"],
        ["failures", "--by", "service,version,signature"],
        ["cost"],
        *(["sql", f"from {table}"] for table in ("runs", "steps", "replays")),
    ):
        for form, escape in (([], "\\x1b[2J"), (["--json"], "\\u001b[2J")):
            done = cli(*command, *form)
            assert escape in done.out and not set(done.out + done.err) & OBEYED, command
    assert cli("show", "injected", "--json").rows[0]["service"] == TEXT


@pytest.mark.parametrize("table", ["runs", "steps"])
def test_in_csv(table):
    assert cli("export", "--where", "true", "--table", table, "--to", "out.csv").status == 0
    with Path("out.csv").open(encoding="utf-8-sig", newline="") as file:
        cells = [cell for row in csv.reader(file) for cell in row]
    assert sum(cell.startswith("'=1+1") for cell in cells) >= 12
    assert [cell for cell in cells if re.search("^=|[\x1b\x9b]", cell)] == []
