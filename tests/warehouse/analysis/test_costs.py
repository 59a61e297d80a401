import random
import time
from contextlib import suppress

import pytest

import runreel
from runreel import settings
from runreel.schemas.events import Error, Usage
from runreel.schemas.messages import Batch
from runreel.warehouse import loading
from tests.kit.commands import cli
from tests.kit.runs import ended, started, step

GIVEN = "cost", "--rate", 0.02, "--run-cost", 0.05, "--run-seconds", 40, "--hourly", 120
BOOM = Error(type="OSError", message="")


def test_given_figures_need_no_warehouse(home):
    text = cli(*GIVEN).out
    assert all(part in text for part in ("50 runs", "$2.50", "$66.67", "$69.17", "unknown"))
    assert "1 failure in 6,917 runs" in cli(*GIVEN, "--trace-cost", 0.01).out
    (row,) = cli(*GIVEN, "--rate", "2%", "--trace-cost", 0.01, "--json").rows
    assert (row["reruns"], row["reruns_95"], row["world_share"]) == (50, 149, None)
    assert row["break_even_rate"] == pytest.approx(1 / 6916.67)
    assert not home.exists()


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("--rate 1", "takes 1 run on"),
        ("--trace-cost 0", "always pay"),
        ("--trace-cost 99", "Break-even: none"),
        ("--trace-cost 1 --hourly 0 --run-cost 0", "Break-even: none"),
    ],
)
def test_extreme_figures_are_answered(arguments, words):
    assert words in cli(*GIVEN, *arguments.split()).out


@pytest.mark.parametrize(
    ("argument", "cause"),
    [
        *((f"--rate={bad}", "--rate must be above 0") for bad in ("0", "nan", "-1", "2", "x", "")),
        ("--rate=1e-320", "too small"),
        ("--hourly=-1", "--hourly must be"),
        ("--run-cost=inf", "--run-cost must be"),
    ],
)
def test_impossible_figures_are_refused(argument, cause):
    done = cli(*GIVEN, argument)
    assert (done.status, done.out) == (2, "")
    assert cause in done.err


def test_each_service_is_priced_from_its_own_runs(home):
    noise = random.Random(1)

    def shop(number, failed, kind="model", **fields):
        call = step(1, kind=kind, result=noise.randbytes(9000).hex(), usage=Usage(cost_usd=0.05))
        end = ended(1, at_us=started().at_us + 36_000_000, error=BOOM if failed else None)
        return Batch(f"shop-{number}", [started(**fields), call, end])

    fleet = [shop(0, True, "tool"), shop(1, True), *(shop(n, False) for n in range(2, 10))]
    quiet = Batch("quiet", [started(service="quiet", at_us=None), ended(0)])
    loading.load([*fleet, quiet], settings.load(), print)
    calm, busy = cli("cost", "--json", "--storage-price", 2, "--months", 3).rows
    names = "rate", "run_cost", "run_seconds", "total_cost", "world_share"
    assert [busy[name] for name in names] == pytest.approx([0.2, 0.05, 36, 5.25, 0.5])
    assert [calm[name] for name in names] == [0, None, None, None, None]
    on_disk = sum(file.stat().st_size for file in home.rglob("*.parquet"))
    assert 10 * busy["bytes_per_run"] + calm["bytes_per_run"] == pytest.approx(on_disk)
    assert busy["bytes_per_run"] > 9000 > calm["bytes_per_run"]
    assert busy["trace_cost"] == pytest.approx(busy["bytes_per_run"] * 6 / 2**30)
    assert "no failure to reproduce" in cli("cost").out
    text = cli("cost", "--rate", 0.5, "--where", "service = 'quiet'").out
    assert all(part in text for part in ("2 runs", "give --run-cost", "give --run-seconds"))

    fork = shop(10, True, attributes={"forked_from": "shop-0"})
    loading.load([fork], settings.load(), print)
    (row,) = cli("cost", "--json", "--run-cost", 1, "--where", "service = 'shop'").rows
    assert (row["runs"], row["token_cost"]) == (10, 5)


def test_reading_the_clock_is_reading_the_world_and_chance_is_not():
    runreel.init(service="shop")

    @runreel.agent
    def handle(timed):
        raise ValueError(time.time() if timed else random.random())

    for timed in (True, False, False, False):
        with suppress(ValueError):
            handle(timed)
    runreel.flush()
    assert cli("cost", "--json").rows[0]["world_share"] == 0.25


def test_without_data_it_says_what_to_give():
    done = cli("cost")
    assert (done.status, done.out, "--run-seconds" in done.err) == (0, "", True)
    assert "50 runs" in cli("cost", "--rate", 0.02).out
