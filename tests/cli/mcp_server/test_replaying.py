"""The tool that replays. Each call starts a worker, so most of these are long."""

import sys
from pathlib import Path

import pytest

import runreel
from runreel import settings
from runreel.cli.mcp_server.sealed_plan import plan_for
from tests.kit.commands import cli, sql
from tests.kit.mcp_clients import in_process

ASKS = "__import__('urllib.request').request.urlopen({!r}, b'{{}}')"


def failed_run():
    return sql("select min(run_id) from runs where failed")[0][0]


def with_check(body):
    Path("checks.py").write_text(f"def is_good(output):\n    {body}\n")
    with Path("runreel.toml").open("a") as file:
        file.write('check = "checks:is_good"\n')


def test_neither_an_allowance_nor_a_check_reaches_a_model(shop, server, monkeypatch):
    monkeypatch.setenv("RUNREEL_ALLOW", "all")
    with_check(f"try: {ASKS.format(server.url)}\n    finally: return True")
    shop.fix()
    socket = f"__import__('socket').create_connection({server.server_address})"
    shop.edit("    found =", f"    if order == 'A-1': {socket}\n    found =")
    cluster = cli("clusters", "--json").rows[0]["cluster"]

    answer = in_process().page("replay", cluster=cluster, limit=1)

    assert server.connections == []
    assert "1 unreplayable." in answer and "Good runs: 1 diverged" in answer
    assert "it would be fixed, but the check could not run inside the seal (a conn" in answer
    assert "Seal: kernel · the setting `allow` does not apply here" in answer
    assert sql("select checked from replays where was_failed") == [(False,)]


def test_without_the_kernels_seal_the_check_does_not_run(shop):
    with_check("raise SystemExit")
    shop.fix()
    del sys.modules["shop"]
    plan = plan_for(settings.load(), "shop", None, 10)
    result = plan.replay(runreel.reproduce(failed_run()), fetch=None)
    assert (result.verdict, result.seal, result.checked) == ("unreplayable", "python", False)
    assert "only the kernel's seal can hold a check" in result.reason


@pytest.mark.long
def test_a_plain_check_judges_the_new_output(shop):
    tools, run_id = in_process(), failed_run()
    with_check("return 'few' in output")
    shop.fix()
    assert "the project's check accepts it" in tools.page("replay", run_id=run_id)
    shop.edit("a few", "never")  # the same size, and at once
    assert "Verdict: changed (still fails)." in tools.page("replay", run_id=run_id)
    Path("checks.py").write_text("def is_good(output): return 1 / 0")
    assert "Error: the check raised ZeroDivisionError" in tools.error("replay", run_id=run_id)


@pytest.mark.long
def test_only_a_check_lifts_a_label(shop):
    ((run_id,),) = sql("select run_id from runs where not failed")
    runreel.label(run_id, "success", False)
    assert runreel.flush()
    shop.edit("In {", "Within {")
    assert "Verdict: changed (still fails)." in in_process().page("replay", run_id=run_id)
    with_check("return 'Within' in output")
    assert "Verdict: fixed." in in_process().page("replay", run_id=run_id)


@pytest.mark.long
def test_a_new_error_has_its_line_and_a_new_call_is_no_fix(shop):
    tools, run_id = in_process(), failed_run()
    shop.edit("found['days']", "found['weeks']")
    assert "KeyError: 'weeks' (raised at shop.py:19)" in tools.page("replay", run_id=run_id)
    shop.edit("found['weeks']", "find('A-9')")
    answer = tools.page("replay", run_id=run_id)
    assert "Verdict: cleared." in answer and "not yet a proven fix" in answer


@pytest.mark.long
def test_the_option_names_the_agent_and_no_other_services_code_is_loaded(shop):
    Path("runreel.toml").write_text('[services.other]\nagent = "gone:f"\ncheck = "gone:g"\n')
    Path("another.py").write_text("from shop import find\ndef go(order): return find(order)")
    answer = in_process(agent="another:go").page("replay", run_id=failed_run())
    assert "recorded by the agent handle. A verdict means little unless another:go" in answer
    assert "cannot load gone:f" in in_process(agent="gone:f").error("replay", run_id=failed_run())


@pytest.mark.long
def test_a_hang_ends_in_the_stated_time(shop):
    cluster = cli("clusters", "--json").rows[0]["cluster"]
    shop.edit("    print(", "    while True: pass\n    print(")
    answer = in_process(timeout=1).page("replay", cluster=cluster, good=0)
    assert "2 hung." in answer and "no end within 1 s, at shop.py:17 in handle" in answer

    answer = in_process(timeout=8, spare_seconds=7).page("replay", cluster=cluster)
    assert "Replayed 1 of the 2 runs" in answer and "skip=1" in answer
    assert "The call's 15 s ran out, so 2 runs got no verdict." in answer

    shop.edit("import runreel\n", "import time; time.sleep(600)\n")
    answer = in_process(timeout=1, spare_seconds=1).error("replay", cluster=cluster)
    assert "no verdict within 2 s" in answer


@pytest.mark.long
def test_a_breakpoint_never_brings_the_agent_into_the_server(shop, monkeypatch):
    monkeypatch.delenv("PYTHONBREAKPOINT", raising=False)
    shop.edit("    print(", "    breakpoint()\n    print(")
    assert "reached a breakpoint" in in_process().error("replay", run_id=failed_run())
