"""Gathers a stored run, its sub-agents and what is known of them into one HTML file."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from runreel.viewer import document, stored
from runreel.viewer.drawing import Drawing
from runreel.viewer.run import replaying, why
from runreel.warehouse.reader import Warehouse

_CHILDREN = """
    SELECT run_id FROM runs
    WHERE parent_run_id IN (SELECT unnest(?::VARCHAR[])) AND (forked_from IS NULL OR ?)
    ORDER BY started_at, run_id
"""


def html_file(warehouse: Warehouse, part: str) -> str:
    """The page of the run whose id has this part. Raises UnknownRun."""
    drawing = _drawing(warehouse, part)
    below = _descendants(warehouse, drawing)
    sub_agents = {run_id: partial(_drawing, warehouse, run_id) for run_id in below}
    return document.page(drawing, sub_agents=sub_agents)


def _drawing(warehouse: Warehouse, part: str) -> Drawing:
    drawing = stored.drawing(warehouse, part)
    run = drawing.run
    if found := why.finding(warehouse, run.run_id):
        found |= why.successful_answer(warehouse, run.run_id)
    more = {"why": found, "replay": replaying.offer(run, warehouse.settings)}
    return replace(drawing, known={**drawing.known, **more})


def _descendants(warehouse: Warehouse, top: Drawing) -> Iterator[str]:
    """Nearest first. An imported sub-agent names its parent, and no step names it."""
    seen, level = {top.run.run_id}, [top.run.run_id]
    while level:
        rows = warehouse.rows(_CHILDREN, [level, top.run.forked_from is not None])
        level = [row["run_id"] for row in rows if row["run_id"] not in seen]
        seen.update(level)
        yield from level
