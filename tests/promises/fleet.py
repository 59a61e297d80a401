"""A user's agents, written against the first release. Every release must run them as they are."""

import asyncio
import contextlib
import datetime as dt
import enum
import json
import os
import random
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from decimal import Decimal
from typing import NamedTuple

import openai
import pydantic

import runreel

MODEL = "gpt-4o-mini"
client = openai.OpenAI(max_retries=0)
executed = []
"""The tools whose bodies have run."""


class Size(enum.Enum):
    LARGE = "large"


class Place(NamedTuple):
    shelf: int
    row: str


class Customer(pydantic.BaseModel):
    name: str
    since: dt.date


@dataclass
class PackedEvents:
    size: Size
    price: Decimal
    place: Place
    customer: Customer
    rest: tuple


class OutOfStock(Exception):
    pass


@runreel.tool
def find_order(order_id: str) -> dict:
    executed.append("find_order")
    return {} if order_id == "lost" else {"days": 2, "note": 'left at the "café",\nby the door'}


@runreel.tool
def pack(size: Size, count: int) -> PackedEvents:
    executed.append("pack")
    if count > 1:
        raise OutOfStock("one is left", 1)
    rest = b"\x00\xff", {1: {2}}, uuid.UUID(int=7), dt.timedelta(days=1), 2**70, float("inf")
    customer = Customer(name="Zoë", since=dt.date(2020, 2, 29))
    return PackedEvents(size, Decimal("9.90"), Place(3, "b"), customer, rest)


@runreel.tool
def pages(count: int):
    executed.append("pages")
    yield from range(count)


@runreel.tool
def terms() -> str:
    """Longer than a text column, and enough for maintenance to abridge the steps beside it."""
    executed.append("terms")
    return "No refunds on Sundays. " * 8000


@runreel.tool
async def quote(carrier: str, seconds: float) -> str:
    executed.append("quote")
    await asyncio.sleep(seconds)
    return carrier


def ask(messages, **options):
    return client.chat.completions.create(model=MODEL, messages=messages, **options)


def _support(order_id, days):
    messages = [
        {"role": "system", "content": "You answer questions about orders. " * 40},
        {"role": "user", "content": f"Where is my order {order_id}?"},
    ]
    messages.append({"role": "assistant", "content": ask(messages).choices[0].message.content})
    order = find_order(order_id)
    messages.append({"role": "user", "content": json.dumps(order)})
    words = [part.choices[0].delta.content or "" for part in ask(messages, stream=True)]
    return f"{''.join(words)} It takes {days(order)} days."


@runreel.agent(tags={"team": "support"})
def support(order_id: str) -> str:
    return _support(order_id, lambda order: order["days"])


def support_fixed(order_id: str) -> str:
    return _support(order_id, lambda order: order.get("days", "a few"))


def support_reworded(order_id: str) -> str:
    return ask([{"role": "user", "content": f"Find {order_id}."}]).choices[0].message.content


@runreel.agent
def typed(size: Size):
    try:
        pack(size, 2)
    except OutOfStock as error:
        return pack(size, error.args[1]), list(pages(3))


@runreel.agent
async def racing():
    tasks = [asyncio.create_task(quote(*each)) for each in (("slow", 0.03), ("fast", 0))]
    order = [await next_done for next_done in asyncio.as_completed(tasks)]
    with contextlib.suppress(TimeoutError):
        order.append(await asyncio.wait_for(quote("never", 60), 0.01))
    async with openai.AsyncOpenAI(max_retries=0) as model:
        messages = [{"role": "user", "content": str(order)}]
        parts = await model.chat.completions.create(model=MODEL, messages=messages, stream=True)
        return order, [part.choices[0].delta.content async for part in parts]


@runreel.agent
def nesting():
    with ThreadPoolExecutor(2) as pool:
        found = list(pool.map(find_order, ["A-2", "A-3"]))
    return support("A-4"), found, len(terms())


@runreel.agent
def chancy():
    stamp = [time.time(), dt.datetime.now(dt.UTC), random.random(), uuid.uuid4()]
    find_order(str(stamp))
    return stamp, runreel.value("pid", os.getpid), random.sample(range(100), 3)


@runreel.agent
def yielding():
    yield find_order("A-5")["days"]
    yield "done"


@runreel.agent
def looping():
    return [find_order("A-6") for _ in range(4)][-1]


@runreel.agent
def refused():
    return ask([{"role": "user", "content": "overload"}])


def block(order_id):
    return find_order(order_id)["days"]


@runreel.agent
def refund(number: int) -> str:
    """Odd numbers fail in silence, in a way that a detector can learn."""
    if find_order("lost" if number % 2 else f"A-{number}"):
        return "It is on its way. Thank you."
    return "Sorry, I cannot find it. Can you ask again?"


@contextlib.contextmanager
def _scene(name):
    """Names the runs that start in the block."""
    with (
        runreel.context(tags={"scene": name}, conversation=f"chat-{name}"),
        contextlib.suppress(KeyError, openai.InternalServerError),
    ):
        yield


def record(version, **settings):
    """One run of each kind. Returns whether all were delivered."""
    runreel.init(service="shop", version=version, **settings)
    for name, call in {
        "good": lambda: support("A-1"),
        "crash": lambda: support("lost"),
        "typed": lambda: typed(Size.LARGE),
        "racing": lambda: asyncio.run(racing()),
        "nesting": nesting,
        "chancy": chancy,
        "yielding": lambda: list(yielding()),
        "looping": looping,
        "refused": refused,
    }.items():
        with _scene(name):
            call()
    with _scene("block"), runreel.run("block", input={"order_id": "A-7"}) as run:
        run.output = block("A-7")
    runreel.label(run.id, "stars", 5)
    return runreel.flush()


def record_refunds(version, count):
    runreel.init(service="refunds", version=version)
    for number in range(count):
        with runreel.context(tags={"scene": f"refund-{number}"}):
            refund(number)
    return runreel.flush()


def die_in_a_run():
    runreel.init(service="shop", version="killed")
    with _scene("killed"), runreel.run("killed"):
        find_order("A-8")
        runreel.flush()
        os._exit(9)
