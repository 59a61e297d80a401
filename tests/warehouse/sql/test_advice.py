import random
import shlex

import pytest

from runreel import settings
from runreel.cli.main import new_parser
from runreel.errors import RunreelError
from runreel.sinks.tables import SCHEMAS
from runreel.warehouse.confined import ConfinedWarehouse
from runreel.warehouse.reader import Warehouse
from runreel.warehouse.sql.advice import BadCondition
from runreel.warehouse.sql.repairs import repaired
from tests.kit.commands import cli, unused_address
from tests.viewer.scenes import order, store

MEANT = {
    "service = shop": "service = 'shop'",
    'service = "shop"': "service = 'shop'",
    'service = "shop" and version != 2': "service = 'shop' and version != '2'",
    "service = “shop”": "service = 'shop'",
    "`service` = 'shop": "service = 'shop'",
    "service = my-shop eu AND failed": "service = 'my-shop eu' AND failed",
    "service == shop": "service == 'shop'",
    "service === 'it''s'": "service = 'it''s'",
    "service:shop": "service = 'shop'",
    "service IN (shop, 'billing')": "service IN ('shop', 'billing')",
    'service IN ("shop", "billing")': "service IN ('shop', 'billing')",
    "version = 1.2": "version = '1.2'",
    "status = failed": "failed",
    "flags = 'loop'": "list_contains(flags, 'loop')",
    "flag = loop": "list_contains(flags, 'loop')",
    "flags != 'loop'": "NOT list_contains(flags, 'loop')",
    "flags IN ('loop', 'error')": "list_has_any(flags, ['loop', 'error'])",
    "flags LIKE '%loo%'": "len([x FOR x IN flags IF x LIKE '%loo%']) > 0",
    "tools NOT LIKE 'find*'": "len([x FOR x IN tools IF x LIKE 'find%']) = 0",
    "status != failed": "NOT failed",
    "status <> good": "failed",
    "status NOT IN (error, incomplete)": "status NOT IN ('error', 'incomplete')",
    'service IN ("agent", shop)': "service IN ('agent', 'shop')",
    "flag = error": "list_contains(flags, 'error')",
    'faild OR list_contains(tools, "input")': "failed OR list_contains(tools, 'input')",
    "faild OR input = output": "failed OR input = output",
    "faild AND input LIKE '%2*3%'": "failed AND input LIKE '%2*3%'",
    "error contains rate limit AND failed": "contains(error, 'rate limit') AND failed",
    "date != 2023-11-01": "started_at::DATE != '2023-11-01'",
    "kind = 'tool' AND number > 5": (
        "run_id IN (SELECT run_id FROM steps WHERE kind = 'tool' AND number > 5)"
    ),
    "model = gpt-4o": "list_contains(models, 'gpt-4o')",
    "list_contains(tools, find)": "list_contains(tools, 'find')",
    "WHERE failed": "failed",
    "select * from runs where failed order by started_at limit 5;": "failed",
    "failed;": "failed",
    "failed AND": "failed",
    "(failed OR step_count > 1": "(failed OR step_count > 1)",
    "failed && input = 'a && b'": "failed AND input = 'a && b'",
    "service = 'a' || service = 'b'": "service = 'a' OR service = 'b'",
    "servce || '/' || version = 'a/1'": "service || '/' || version = 'a/1'",
    "!failed": "NOT failed",
    "step_count => 2": "step_count >= 2",
    "faild AND cost > 0.5 AND steps > 3": "failed AND cost_usd > 0.5 AND step_count > 3",
    "tag.tenant = a": "tags.tenant = 'a'",
    "tags.user-id = 'a'": "tags['user-id'] = 'a'",
    "tags[tenant] = 'a'": "tags['tenant'] = 'a'",
    'tags["tenant"] = "a"': "tags['tenant'] = 'a'",
    "tags = 'a'": "list_contains(map_values(tags), 'a')",
    "error = None": "error IS NULL",
    "error is not None": "error IS NOT NULL",
    "error": "error IS NOT NULL",
    "input contains 'kettle'": "contains(input, 'kettle')",
    "started_at > 2023-11-01": "started_at > '2023-11-01'",
    "duration_ms > 5": "run_id IN (SELECT run_id FROM steps WHERE duration_ms > 5)",
}


@pytest.fixture
def stored():
    store({"a": order(0, "Hi", True, version="1.2.x", tags={"tenant": "a"}), "b": order(1, "Ho")})


def advice_on(warehouse, where):
    try:
        with warehouse.advising(where):
            getattr(warehouse, "check", str)(where)
            warehouse.cohort(where)
    except BadCondition as bad:
        return bad
    pytest.fail(f"{where} ran")


def test_each_usual_slip_is_repaired():
    assert {where: repaired(where, SCHEMAS["runs"]).condition for where in MEANT} == MEANT


def test_a_slip_with_two_readings_or_none_gets_no_guess():
    for where in (
        *("replayable", "not_failed", "turn_id = 'a'", "failed AND limit = 5"),
        *("service != 'shop AND failed", 'service != "shop OR failed', "service = my--shop"),
        *("(failed OR step_count > 1 AND service = 'a'", "NOT (failed AND service = 'a'"),
        *("status NOT IN (failed, incomplete)", "NOT kind = 'tool' AND name = 'find'"),
        "kind = 'tool' AND failed AND name = 'find'",
    ):
        assert repaired(where, SCHEMAS["runs"]).slips == (), where


def test_a_command_says_what_to_type_in_its_shells_quotes(stored):
    done = cli("runs", "--where", "service = shop")
    assert done.status == 2 and "instead: --where \"service = 'shop'\"\nColumns: " in done.err


@pytest.mark.long
def test_each_usual_slip_is_answered_with_what_to_type(stored):
    confined = ConfinedWarehouse(settings.load(), 30, 200)
    assert {where: advice_on(confined, where).instead for where in MEANT} == MEANT
    said = str(advice_on(Warehouse(settings.load()), "flags = loop")).splitlines()
    assert said[0].endswith("text goes in straight single quotes; flags is a list")
    assert said[2].startswith("Columns: run_id, service, version")


def test_with_no_guess_that_runs_the_cause_and_an_example_are_given(stored):
    for warehouse in (ConfinedWarehouse(settings.load(), 30, 200), Warehouse(settings.load())):
        for where, cause in {
            "tenant = 'a'": "a tag is written tags['tenant']",
            "blue kettle": "use the search",
            "step_count >": "stops short",
            "service = a AND nosuch(1)": "nosuch does not exist",
            "started_at > 'yesterday'": "invalid timestamp",
        }.items():
            bad = advice_on(warehouse, where)
            assert bad.instead is None and cause in bad.cause and "such as" in str(bad), where


def test_a_sound_condition_is_not_blamed_for_another_error(stored):
    warehouse = Warehouse(settings.load())
    for where in ("service == 'shop'", "tags.tenant = 'a'", "'error' IN flags"):
        with pytest.raises(RunreelError, match=r"failed.*nosuch"), warehouse.advising(where):
            warehouse.rows(f"SELECT nosuch FROM runs WHERE {where}")


@pytest.mark.long
def test_a_condition_that_runs_and_finds_nothing_by_a_slip_gets_a_hint(stored):
    assert "Did you mean --where 'error IS NULL'?" in cli("runs", "--where", "error = NULL").err
    assert "Did you mean --where failed?" in cli("runs", "--where", "status = 'failed'").err
    assert "status = 'error'" in cli("runs", "--where", "status = error").err
    assert cli("runs", "--where", "service = 'none'").err == ""


@pytest.mark.long
def test_every_command_with_where_says_what_to_type(stored):
    (commands,) = (each.choices for each in new_parser()._actions if each.dest == "command")
    agent = ["--agent", "json:loads"]
    needed = {
        "replay": agent,
        "erase": ["--dry-run"],
        "prove": [*agent, "--baseline", "json:dumps"],
        "export": ["--to", "out"],
        "judge": [
            "Good?",
            "--label",
            "x",
            "--judge-model",
            "m",
            "--max-calls",
            "1",
            "--dry-run",
            "--judge-url",
            f"http://{unused_address()}",
        ],
    }
    having = [name for name, each in commands.items() if "--where" in each._option_string_actions]
    assert len(having) > 10
    for name in having:
        done = cli(name, "--where", "service = shop", *needed.get(name, ()))
        assert done.status == 2 and "Columns: run_id" in done.err, (name, done.err)
        typed = done.err.partition("Type this instead: ")[2].splitlines()[0]
        assert shlex.split(typed) == ["--where", "service = 'shop'"]


def test_no_text_makes_the_guessing_raise():
    chance = random.Random(1)
    pieces = [*"'\"“”`()[]{}.,:;=!<>&|*\\\n ", "--", *" ".join(MEANT).split()]
    for _ in range(500):
        where = chance.choice(["", " "]).join(chance.choices(pieces, k=chance.randint(1, 8)))
        repair = repaired(where, SCHEMAS["runs"])
        assert "\0" not in repair.condition + "".join(repair.slips), where
