"""How long each page of the viewer takes over a large fleet, and how a long run scrolls."""

import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import psutil

from benchmarks.bench import Bench, Result, variables
from benchmarks.tables import fleet
from runreel import settings
from runreel.producers import ids
from runreel.schemas import values
from runreel.schemas.events import Error, Event, RunEnded, RunStarted, Step
from runreel.settings import Settings
from runreel.stream import derive
from runreel.warehouse.analysis import clusters
from runreel.warehouse.reader import Warehouse
from tests.kit.browser import SETTLED, Tab, chromium

_RUNS, _STEPS, _VERDICTS, _FRAMES = 1_000_000, 10_000, 10_000, 120
# Playwright's own wait looks only twice a second.
_DRAWN = """async (selector) => {
    while (!document.querySelector(selector)) await new Promise((go) => setTimeout(go, 15));
    await new Promise(requestAnimationFrame);
}"""
_SCROLL = """async ([selector, frames]) => {
    const pane = document.querySelector(selector), times = [];
    const frame = () => new Promise(requestAnimationFrame);
    for (let last = await frame(); times.length < frames; last += times.at(-1)) {
        pane.scrollTop += 60;
        times.push((await frame()) - last);
    }
    return times;
}"""


def measure(bench: Bench) -> Iterator[Result]:
    """From asking for a page's address until its last part is drawn. No answer is cached."""
    count, steps = bench.scaled(_RUNS), bench.scaled(_STEPS)
    local = settings.load(home=bench.folder / "viewer", kafka=settings.EMBEDDED)
    real = fleet.fill(local, bench.conversations, count)
    pages = _pages(Warehouse(local), real[0], _long_run(bench, steps))
    with _viewer(local) as (address, server), chromium() as browser:
        tab = Tab(browser.new_page(viewport={"width": 1440, "height": 900}))
        tab.page.set_default_timeout(120_000)
        for name, path in pages.items():
            waited, worked = [], []
            for _ in range(bench.repeats):
                began, used = time.perf_counter(), _cpu(server)
                tab.page.goto(address + path)
                tab.page.evaluate(_DRAWN, SETTLED)
                waited.append(time.perf_counter() - began)
                tab.page.wait_for_load_state("networkidle")  # a run's page also finds the next run
                worked.append(_cpu(server) - used)
                assert not tab.faults and not tab.texts(".problem"), tab.text()
            pairs = (f"{wall:.2f} ({cpu:.2f})" for wall, cpu in zip(waited, worked, strict=True))
            bench.say(f"  {name}: seconds (server's CPU) {', '.join(pairs)}")
            yield Result(f"Viewer over {count:,} runs: {name}", "s", waited, target=1.0)
        for name, pane in (("conversation", ".conversation"), ("timeline", ".ticks")):
            slow = [_slow_frame(bench, tab, pane) for _ in range(bench.repeats)]
            title = f"Scrolling the {name} of {steps:,} steps: 95th percentile frame"
            yield Result(title, "ms", slow, target=17.0)


@contextmanager
def _viewer(local: Settings) -> Iterator[tuple[str, psutil.Process]]:
    """The real command, so that its CPU is told apart from the browser's driver's."""
    command = [sys.executable, "-m", "runreel", "ui", "--port", "0", "--query-seconds", "120"]
    environment = variables(local) | {"RUNREEL_KAFKA": settings.EMBEDDED}
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment) as server:
        try:
            assert server.stdout
            yield server.stdout.readline().strip(), psutil.Process(server.pid)
        finally:
            server.terminate()


def _cpu(server: psutil.Process) -> float:
    return float(sum(server.cpu_times()[:2]))


def _slow_frame(bench: Bench, tab: Any, pane: str) -> float:
    session = tab.page.context.new_cdp_session(tab.page)
    session.send("Performance.enable", {"timeDomain": "threadTicks"})
    times = tab.page.evaluate(_SCROLL, [pane, _FRAMES])
    spent = {m["name"]: m["value"] for m in session.send("Performance.getMetrics")["metrics"]}
    session.detach()
    work = spent["TaskDuration"] * 1000 / _FRAMES
    bench.say(f"  {pane}: median frame {statistics.median(times):.1f} ms, page's CPU {work:.1f} ms")
    return statistics.quantiles(times, n=20)[-1]


def _pages(warehouse: Warehouse, real: str, events: list[Event]) -> dict[str, str]:
    long, failed = ids.new_run_id(), warehouse.cohort("failed", _VERDICTS)
    warehouse.writer.commit([derive.judged(long, events, warehouse.settings).as_message()])
    (sample,) = warehouse.rows("SELECT now() AS replayed_at, 'r' AS replay_id, false AS failed")
    verdicts = [
        sample | {"run_id": run_id, "verdict": "diverged", "cause": f"cause {number % 20}"}
        for number, run_id in enumerate(failed)
    ]
    warehouse.writer.append("replays", verdicts)
    cluster = clusters.find(warehouse, f"run_id = '{failed[0]}'")[0]["cluster"]
    return {
        "fleet": "",
        "runs": "runs",
        "a cluster's runs": f"runs?cluster={cluster}",
        "text search": "runs?q=baggage",
        "one run": f"run?id={real}",
        "compare with the most similar": f"compare?a={failed[0]}",
        "replays": "replays",
        "a long run": f"run?id={long}",
    }


def _long_run(bench: Bench, count: int) -> list[Event]:
    """The real conversations' tool results in four lanes, with a failure half way."""
    said = [m for each in bench.conversations for m in each if m["role"] == "tool"]
    began, error = ids.now_us(), Error(type="OSError", message="the disk is full")
    steps = [
        Step(
            source="a",
            seq=seq,
            kind="tool",
            name=said[seq % len(said)].get("name", "tool"),
            lane=f"0.{seq % 4}",
            started_us=began + seq * 1000,
            ended_us=began + seq * 1000 + 3500,
            request=values.encode({"page": seq}).data,
            response=values.encode(said[seq % len(said)]["content"]).data,
            error=error if seq == count // 2 else None,
        )
        for seq in range(1, count + 1)
    ]
    ended = RunEnded(source="a", seq=count + 1, step_counts={"a": count}, error=error)
    return [RunStarted(source="a", at_us=began, service="crawler"), *steps, ended]
