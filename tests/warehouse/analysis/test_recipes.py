import datetime as dt
import re
from pathlib import Path

from runreel import settings
from runreel.schemas.events import Error, Label, Usage
from runreel.schemas.messages import Batch
from runreel.warehouse import loading
from runreel.warehouse.reader import Warehouse
from tests.kit.commands import cli, sql
from tests.kit.runs import ended, started, step

PAGE = (Path(__file__).parents[3] / "docs" / "recipes.md").read_text()
RECIPES = dict(re.findall(r"^## ([^\n]*).*?```sql\n(.*?)```", PAGE, re.DOTALL | re.MULTILINE))
BOOM = Error(type="OSError", message="")


def trial(run_id, success, error=None, found="nothing"):
    steps = [
        step(1, "find", result=found, started_us=0, ended_us=2000, usage=Usage(cost_usd=0.25)),
        step(2, "pay", error=error),
    ]
    label = Label(source="b", name="success", value=success)
    return Batch(run_id, [started(tags={"task_id": "1"}), *steps, ended(2, error=error), label])


def test_every_recipe_answers_its_question():
    runs = [
        trial("good", "true", found="order A-1042"),
        trial("also good", "true"),
        trial("silent", "false"),
        trial("crashed", "false", BOOM),
    ]
    loading.load(runs, settings.load(), print)
    verdicts = [
        {"run_id": "crashed", "verdict": verdict, "replayed_at": dt.datetime(2024, 1, day)}
        for day, verdict in ((2, "fixed"), (1, "reproduced"))
    ]
    Warehouse(settings.load()).writer.append("replays", verdicts)
    assert len(RECIPES) == PAGE.count("```sql")
    assert {title: sql(query) for title, query in RECIPES.items()} == {
        "Tools that fail or are slow": [("pay", 4, 1, None), ("find", 4, 0, 2)],
        "The last tool before a failure": [("shop", "pay", 2)],
        "Money spent on failed runs": [("shop", 1, 0.5, 0)],
        "Failures that no rule saw": [("silent", "shop", 2)],
        "Runs that mention something": [("good", 1)],
        "The latest verdict of each replayed run": [("fixed", 1)],
        "Reliability over repeated trials": [
            ("shop", k, chance) for k, chance in enumerate((0.5, 0.167, 0, 0), 1)
        ],
    }


def test_pass_k_of_tau_bench(tau_bench):
    cli("import", tau_bench)
    found = sql(RECIPES["Reliability over repeated trials"])
    assert [row[1:] for row in found] == [(1, 0.490), (2, 0.387), (3, 0.340), (4, 0.320)]
