import dataclasses
import datetime as dt
import json
import random
import shlex
import unicodedata
from decimal import Decimal

import duckdb
import pyarrow as pa
import pytest

from runreel import settings
from runreel.errors import RunreelError
from runreel.schemas import values
from runreel.schemas.events import Error, Label
from runreel.sinks import rows
from runreel.sinks.tables import SCHEMAS
from runreel.stream import derive
from runreel.stream.trajectories.readings import read_steps
from runreel.viewer.drawing import Drawing
from runreel.warehouse.sql import search
from tests.kit.commands import cli
from tests.kit.runs import ended, reply, started, step
from tests.viewer.scenes import PIXEL, order, store

WORDS = [
    *(
        "kettle",
        "Ice",
        "nice",
        "too",
        "oo",
        "2019",
        "u00e9",
        "café",
        "CAFÉ",
        "日本語",
        "Привет",
        "😀",
    ),
    *(
        "it's",
        "it\u2019s",
        'say"hi',
        '"q"',
        "C:\\new",
        "a\\\\b",
        "\\",
        "100%",
        "a_b",
        "a.b",
        "(x)",
        "<b>",
    ),
    *("$x", "[1]", "question", "my key", "AAAA"),
]
PLAIN = str.maketrans("\u2018\u2019“”", "''\"\"")


@dataclasses.dataclass
class Parcel:
    weight: Decimal
    due: dt.date
    note: str


class Runs:
    """The runs' real rows in a bare database, which answers a query sooner than a warehouse."""

    def __init__(self, events):
        self.runs = {i: derive.judged(i, each, settings.load()) for i, each in events.items()}
        made = [rows.to_rows(run) for run in self.runs.values()]
        tables = {"runs": [run for run, _ in made], "steps": [s for _, own in made for s in own]}
        self.database = duckdb.connect(config={"threads": 1})
        for name, table in tables.items():
            self.database.from_arrow(pa.Table.from_pylist(table, SCHEMAS[name])).create(name)

    def find(self, text, in_steps=False):
        sql = f"SELECT run_id FROM runs WHERE {search.condition(text, in_steps)}"
        return {run_id for (run_id,) in self.database.execute(sql).fetchall()}


def run_of(given, *steps, output=None, **fields):
    opening = started(input=values.encode(given).data, **fields)
    return [opening, *steps, ended(len(steps), output=values.encode(output).data)]


def random_run(chance):
    def text():
        return "".join(w + chance.choice("  \n\t") for w in chance.choices(WORDS, k=2)).strip()

    def value():
        tree = chance.choice([{"to": text(), "n": [1, text()]}, [text()], {"question": text()}])
        dumped = json.dumps(tree, ensure_ascii=chance.random() < 0.7)
        parcel = Parcel(Decimal("1.5"), dt.date(2031, 1, 2), text())
        picture = f"{text()} data:image/png;base64,{PIXEL}"
        return chance.choice([text(), tree, dumped, parcel, picture, (text(), 1)])

    given = chance.choice([value(), {"question": value()}, {"my key": text()}])
    asks = reply(2, text(), {"find": json.dumps({"to": text()})})
    label = Label(source="b", name="why", value=text())
    events = run_of(
        given, step(1, "get", {"to": value()}, value()), asks, output=value(), tags={"t": text()}
    )
    return [*events, label]


def as_drawn(text, is_input=False):
    """What the page's script makes of a text: a lone argument alone, and JSON's strings decoded."""

    def write(tree):
        if isinstance(tree, dict):
            return "{" + ", ".join(f"{write(k)}: {write(v)}" for k, v in tree.items()) + "}"
        if isinstance(tree, list):
            return f"[{', '.join(map(write, tree))}]"
        return f'"{tree}"' if isinstance(tree, str) else json.dumps(tree)

    try:
        tree = json.loads(text) if text[0] in "{[" else None
    except ValueError:
        tree = None
    if is_input and isinstance(tree, dict) and [*map(type, tree.values())] == [str]:
        return as_drawn(*tree.values())
    return text if tree is None else write(tree)


def shown(run, in_steps):
    page = Drawing(run, read_steps(run)).whole()
    texts = [as_drawn(page["input"], True), as_drawn(page["output"])]
    texts += [*page["tags"].values(), *page["labels"].values()]
    parts = [part["text"] for each in page["steps"] for part in each["parts"]] if in_steps else []
    return [text.replace("[image]", "") for text in (*texts, *map(as_drawn, parts))]


def folded(text):
    return " ".join(text.lower().translate(PLAIN).split())


@pytest.mark.parametrize("searches", [50, pytest.param(1000, marks=pytest.mark.long)])
def test_a_search_finds_just_the_runs_that_show_every_term(searches):
    chance = random.Random(searches)
    stored = Runs({f"r{n}": random_run(chance) for n in range(60)})
    pages = [{i: shown(run, deep) for i, run in stored.runs.items()} for deep in (False, True)]
    hits = 0
    for _ in range(searches):
        in_steps = chance.random() < 0.3
        page = pages[in_steps]
        words = chance.choice(chance.choice(list(page.values()))).split()
        at = chance.randrange(len(words))
        copied = words[at : at + chance.randint(1, 4)]
        phrase = " ".join(copied)
        text = chance.choice(
            [
                " ".join(chance.sample(copied, len(copied))).swapcase(),
                f'"{phrase}"' if '"' not in phrase else phrase,
                " ".join(chance.sample(WORDS, chance.randint(1, 2))),
            ]
        )
        terms = list(map(folded, search.terms(text)))
        expected = {
            run_id
            for run_id, texts in page.items()
            if all(any(term in folded(each) for each in texts) for term in terms)
        }
        found = stored.find(text, in_steps)
        # A backslash is also looked for in the text as stored, which "Raw" shows.
        assert found >= expected if "\\" in text else found == expected, (text, in_steps)
        hits += 0 < len(expected) < 30
    assert hits > searches / 2


def test_hard_texts_are_found_as_they_are_shown():
    failure = Error(type="OSError", message="\x1b[31mno disk\0")
    runs = Runs(
        {
            "typed": run_of([Parcel(Decimal("1.5"), dt.date(2031, 1, 2), "x"), {1: (2,)}]),
            "escaped": run_of(json.dumps({"a": "Don\u2019t\nice Zoë 😀", "b": 1})),
            "compact": run_of("Go", output='{"status":"shipped","items":[ 1,2 ]}'),
            "accents": run_of(unicodedata.normalize("NFD", "Crème brûlée")),
            "control": [started(), ended(0, error=failure)],
            "broken": run_of('["\\ud800 half"]', output='{"cut": "sho'),
            "named": run_of("blue", output="kettle", service="billing", tags={"tier": "gold"}),
            "stepped": run_of("red", step(1, result="teapot"), step(2, error=failure)),
        }
    )
    for text, expected in {
        "1.5 2031-01-02 weight": "typed",
        "Parcel": "",
        "dataclass": "",
        "don't ZOË 😀": "escaped",
        '"don\u2019t ice"': "escaped",
        "“ice zoë”": "escaped",
        "zo\\u00eb": "escaped",
        "nice": "",
        "2019": "",
        '"status": "shipped", "items": [1, 2]}': "compact",
        "crème BRÛLÉE": "accents",
        "\\x1b[31mno disk\0": "control",
        "half sho": "broken",
        "kettle tier: gold named": "named",
        '"blue kettle"': "",
        "blu.": "",
        "'; --": "",
        "\ud800": "broken",
        "red teapot": "",
    }.items():
        assert runs.find(text) == set(expected.split()), text
    assert runs.find("disk red teapot", True) == {"stepped"}
    assert runs.find("red teapot kettle", True) == set()
    (flag,) = runs.runs["stepped"].flags.values()
    assert runs.find(f"red {flag.rule} {flag.evidence}", True) == {"stepped"}
    assert runs.find("billing kettle", True) == {"named"}
    assert len(runs.find(" \n")) == 8
    assert runs.find(" ".join(f"w{n}" for n in range(400)), True) == set()
    with pytest.raises(RunreelError, match="at most 2,000 characters"):
        search.condition("x" * 2001)


def test_json_that_is_cut_or_has_half_a_character_is_still_searched_as_it_is_shown():
    def long(padding):
        return json.dumps({"a": "Zürich new\nice", "b": "x" * padding + "😀" * 9000})

    # The cut falls at each place in an escaped pair.
    cut = {f"cut {n}": run_of("Go", output=long(n)) for n in range(12)}
    others = {
        "stepped": run_of("Go", step(1, result=long(0))),
        "half": run_of("Go", output=json.dumps({"a": "Köln 😀", "b": "\ud83d"})),
        "log": run_of("Go", output='[INFO] "C:\\news" ' + "x" * 100_000),
    }
    runs = Runs(cut | others)
    assert runs.find('zürich "new ice"') == set(cut)
    assert runs.find("zürich", True) == {*cut, "stepped"}
    assert runs.find("nice") == set()
    assert (runs.find("köln 😀"), runs.find("\\news"), runs.find("news")) == (
        {"half"},
        {"log"},
        {"log"},
    )


def test_a_recorded_command_is_found_by_the_line_that_its_page_shows():
    def ran(request):
        return run_of("Go", dataclasses.replace(step(1, "run", request), kind="value"))

    words = ["git", "commit", "-m", "Don't stop", "é"]
    runs = Runs(
        {
            "child": ran({"command": words}),
            "pipeline": ran({"commands": [["INCRBY", "seen", 2], ["GET", "cart"]]}),
            "cut": ran({"command": ["cat", "x" * 100_000]}),
        }
    )
    assert runs.find('"git commit"', True) == runs.find(shlex.join(words), True) == {"child"}
    assert runs.find('"incrby seen 2" "get cart"', True) == {"pipeline"}
    assert runs.find("cat", True) == {"cut"} and runs.find('"commit git"', True) == set()


def test_the_command_has_the_same_search():
    store({"a": order(0, {"question": "Where is my\nblue kettle?"}), "b": order(1, "Hi", True)})

    def found(*words):
        return [row["run_id"] for row in cli("runs", "--json", "--search", *words).rows]

    assert found("KETTLE where") == ["a"]
    assert found("question") == found("kettle", "--where", "failed") == found("kettle days") == []
    assert found("kettle days", "--in-steps") == ["a"]
    assert "--in-steps" in cli("runs", "--search", "kettle days").err
    assert "needs --search" in cli("runs", "--in-steps").err
    assert "needs a word" in cli("runs", "--search", " ").err
