"""`runreel verify`: the share of recent runs that reproduces, and what to change for the rest."""

from pathlib import Path

import pytest

from tests.kit.commands import cli, script, spawn

pytestmark = pytest.mark.usefixtures("nothing_else_captured")
SHOP = """
import os, pathlib, secrets, sys, threading, runreel

runreel.init(service="shop", version=sys.argv[1] if __name__ == "__main__" else None)
find = runreel.tool(lambda key: 5, name="find")

@runreel.agent
def price(order): return find(order)

@runreel.agent
def handle(order):
    if order == 0:
        pathlib.Path(f"receipt{secrets.token_hex()}").touch()
        os.system("true")
    if order == 1: find(secrets.token_hex())
    if order == 2: find(threading.Lock())
    if order == 3: return secrets.token_hex()
    if order == 4: os.getenv("REGION")
    return price(order)

@runreel.agent(name="night shift")
def clean_up(): return find(0)

if __name__ == "__main__":
    [handle(order % 10) for order in range(20)], clean_up()
"""


def test_it_gives_the_share_and_the_line_for_each_cause():
    assert spawn(*script("shop.py", SHOP), "1.0").status == 0
    done = cli("verify", "--agent", "shop:handle")
    assert done.status == 1
    assert done.out.splitlines()[0] == "shop/handle: 12 of 20 runs reproduce (60%)"
    assert "shop.py:13: move it into a function with @runreel.tool" in done.out
    assert "shop/night shift: not verified; name its code with --agent shop:clean_up" in done.err

    handle, other = cli("verify", "--json", "--agent=shop:handle", "--agent=shop:clean_up").rows
    causes = {each["site"]: (each["blocks"], len(each["run_ids"])) for each in handle["causes"]}
    assert causes == {f"shop.py:{line}": (line != 18, 2) for line in (10, 13, 14, 15, 16, 18)}
    assert (other["agent"], other["share"], other["causes"]) == ("night shift", 1, [])


def test_it_takes_the_latest_version_and_notices_other_code():
    spawn(*script("shop.py", SHOP.replace("order % 10", "1")), "1.0")
    spawn(*script("shop.py", SHOP.replace("order % 10", "9")), "2.0")
    Path("runreel.toml").write_text('[services.shop]\nagent = "shop:handle"')
    done = cli("verify", "--limit", 30)
    assert (done.status, done.out) == (0, "shop/handle: 20 of 20 runs reproduce (100%)\n")
    assert (
        "recorded with other code: the module shop"
        in cli("verify", "--where", "version = '1.0'").out
    )


def test_a_recording_never_chooses_the_code():
    assert "no finished run" in cli("verify").err
    spawn(*script("shop.py", SHOP + "else: pathlib.Path('imported').touch()"), "1.0")
    done = cli("verify")
    assert (done.status, Path("imported").exists()) == (2, False)
    assert "--agent shop:handle" in done.err
