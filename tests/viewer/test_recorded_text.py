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
from runreel.replayer.causes import stored_explanations
from runreel.replayer.causes.explanations import Explanation, TriedStep
from runreel.schemas import crossings, values
from runreel.schemas.events import Error, Http, Label, RunEnded, RunStarted, Step
from runreel.sinks.tables import SCHEMAS
from runreel.warehouse.api import open_warehouse
from runreel.warehouse.judging import labels as judges_labels
from runreel.warehouse.judging.judges import Answer
from tests.kit.commands import cli
from tests.kit.runs import reply
from tests.viewer.scenes import BEGAN, PIXEL, store

MARKUP = "=1+1</script><!--<img src=/lure onerror=alert(1)><b id=injected>'\"&amp;"
TEXT, SHOWN = f"{MARKUP}\x1b[2J\x9b\u202e", f"{MARKUP}\\x1b[2J\\x9b\\u202e"
OBEYED = set("\x1b\x9b\u202e")
LAID_OUT = (
    *(f"[data-role={role}]" for role in ("SQL", "rows", "path", "variable", "command", "stdout")),
    *(".fold .facts", ".fold .pill", ".block[data-side]", ".patch[data-side]", ".prose code"),
    *(".flag:has-text('judgement')", ".evidence:has-text('judgement') small", ".related .note"),
)
OF_WHY = (".flag:has-text('at fault')", ".evidence:has-text('at fault') small", ".instead")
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


def laid_out():
    """A query, a file, a variable, a command, an edit with a patch, and a judge's labels."""

    def made(seq, kind, request, response, form="value"):
        bodies = {"request": values.encode(request).data, "response": values.encode(response).data}
        attributes = {"background": kind} if kind else {}
        return Step(
            source=TEXT,
            seq=seq,
            kind="value",
            name="io.open",
            format=form,
            attributes=attributes,
            **bodies,
        )

    patch = f"diff --git {TEXT}\n-{TEXT}\n+{TEXT}\n"
    return [
        made(5, "stores", {"sql": TEXT, TEXT: TEXT}, {"rows": [{TEXT: TEXT}]}, "values"),
        made(6, "files", {"path": TEXT}, {"error": [2, TEXT]}),
        made(7, "variables", {"name": TEXT}, {"value": TEXT}),
        made(8, "processes", {"command": TEXT}, {"stdout": TEXT, "returncode": 1}),
        made(9, None, {"old_string": f"{TEXT}\n", TEXT: patch}, f"```\n{TEXT}\n```"),
        *judges_labels.events(TEXT, Answer(MARKUP, False, TEXT), TEXT, TEXT, 1, "a"),
    ]


def explain():
    tried = (TriedStep(2, TEXT, 3, 1, 0, 0.75),)
    found = Explanation(MARKUP, 2, "model", TEXT, tried=tried, successful_fork_id="other")
    stored_explanations.store(open_warehouse(), found, [], TEXT, TEXT)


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
        *laid_out(),
    ]
    seen = {"uncaptured": crossings.written([crossings.Crossing("read", TEXT, TEXT, TEXT)])}
    end = filled(RunEnded, seq=10, step_counts={TEXT: 9}, attributes=seen | {TEXT: TEXT})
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

    def check_run(frame, *more):
        frame.locator(".fold summary").click()
        frame.locator(".show-raw").evaluate_all("buttons => buttons.forEach(each => each.click())")
        frame.locator(".raw:has-text('javascript:')").wait_for()
        frame.locator("main:not(:has(.loading))").wait_for()
        assert frame.locator("img").evaluate_all("all => all.map(i => i.src)") == [PICTURE]
        check(frame, 70)
        for place in (*LAID_OUT, *more):
            assert SHOWN in frame.locator(place).first.text_content(), place

    explain()
    check(tab.open(address).page, 4)
    check(tab.click("nav >> text=Replays").page, 8)
    check(tab.click("text=with its replay").page, 15)
    check(tab.click("nav >> text=Runs").page, 4)
    check_run(tab.click("tbody a").page, *OF_WHY)
    assert tab.text(".id") == MARKUP
    check(tab.open(f"{address}compare?a=injected&b=other").page, 25)

    page = cli("show", "injected", "--html").out
    assert page.replace("\n", "").isprintable() and page.isascii()
    Path("run.html").write_text(page)
    asked = len(tab.requests)
    check_run(tab.open(Path("run.html").absolute().as_uri()).page, *OF_WHY)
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
