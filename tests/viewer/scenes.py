"""Runs for the viewer to show."""

import datetime as dt

from runreel import settings
from runreel.schemas import values
from runreel.schemas.events import Error
from runreel.stream import derive
from runreel.warehouse.reader import Warehouse
from tests.kit.runs import background, ended, reply, started, step

BEGAN = 1_700_000_000_000_000
PIXEL = (
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAA"
    "DUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg=="
)


def store(runs, replays=()):
    """`runs` has each run's events by its id."""
    loaded = settings.load()
    writer = Warehouse(loaded).writer
    writer.commit([derive.judged(i, events, loaded).as_message() for i, events in runs.items()])
    shared = {"replay_id": "r1", "replayed_at": dt.datetime.now(dt.UTC), "failed": False}
    if replays:
        writer.append("replays", [shared | row for row in replays])


def order(minute, question, fails=False, **fields):
    """A model asks for a tool, which answers or raises."""
    at = BEGAN + minute * 60_000_000
    error = Error(type="KeyError", message="'days'") if fails else None
    outcome = {"error": error} if fails else {"output": b'"Soon."'}
    steps = [
        reply(1, None, {"find": "{}"}, {"find": None}, started_us=at, ended_us=at + 9000),
        step(2, "find", {}, {"days": 2}, error=error, started_us=at + 9000, ended_us=at + 9900),
        *([] if fails else [reply(3, "Soon.")]),
    ]
    opening = started(at_us=at, input=values.encode(question).data, **fields)
    return [opening, *steps, ended(len(steps), at_us=at + 20_000, **outcome)]


def shop():
    """Version 2 broke the tool. Run 5 is the good one that is most like run 25, which failed."""
    topics = {5: "Where is my blue kettle?", 25: "Where is my blue kettle now?"}
    return {
        f"run-{n:02}": order(
            n, topics.get(n, f"Cancel order {n}"), n in range(22, 30), version=str(1 + (n >= 20))
        )
        for n in range(30)
    }


def with_background():
    """Steps 1 to 4 and step 7 went well in the background, and step 6 failed there."""
    missing = Error(type="FileNotFoundError", message="no such file: rates.csv")
    steps = [background(1, "self"), *map(background, (2, 3, 4)), step(5)]
    steps += [background(6, "open", error=missing), background(7), reply(8)]
    return [started(), *steps, ended(8, output=b'"Hi."')]
