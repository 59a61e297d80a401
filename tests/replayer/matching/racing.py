"""An agent with parallel tools, races, timeouts, the clock and randomness, in tasks and threads.

CHANGE names one edit to it. The tools' timing is seeded; what the scheduler makes of it is not.
"""

import asyncio
import datetime as dt
import os
import random
import time
import uuid
from concurrent import futures
from functools import cache

import openai

import runreel

CHANGE = None
TIMEOUT = 0.02


@cache
def model():
    return openai.OpenAI(base_url=os.environ["MODEL_URL"], api_key="key").chat.completions


def delay(seed, source):
    return random.Random(f"{seed}{source}").choice([0, 0, 0.001, 0.002, TIMEOUT, 0.04])


@runreel.tool
async def fetch(seed, source):
    await asyncio.sleep(delay(seed, source))
    return f"{source}:{os.urandom(2).hex()}"


@runreel.tool
def load(seed, source):
    time.sleep(delay(seed, source))
    return f"{source}:{os.urandom(2).hex()}"


async def two_hops(seed, source):
    return await fetch(seed, (await fetch(seed, source))[0] + "2")


async def gather(seed):
    found = list(await asyncio.gather(fetch(seed, "same"), fetch(seed, "same")))
    async with asyncio.TaskGroup() as group:
        tasks = [group.create_task(two_hops(seed, source)) for source in "ab"]
    return found + [task.result() for task in tasks]


async def first_wins(seed):
    tasks = [asyncio.create_task(two_hops(seed, source)) for source in "cde"]
    done, pending = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    for task in pending:
        task.cancel()
    return [task.result() for task in done]


async def in_order_of_arrival(seed):
    calls = [fetch(seed, "f"), two_hops(seed, "g"), asyncio.to_thread(load, seed, "h")]
    return [await arrival for arrival in asyncio.as_completed(calls)]


async def impatient(seed):
    limit = 10 if CHANGE == "timeout" else TIMEOUT
    slow = fetch(seed, "slow") if seed % 2 else asyncio.to_thread(load, seed, "slow")
    try:
        if seed % 5 == 0:
            return [await asyncio.wait_for(slow, limit)]
        async with asyncio.timeout(limit):
            return await asyncio.gather(slow, fetch(seed, "also")) if seed % 5 < 3 else [await slow]
    except TimeoutError:
        return ["timed out"]


def threads(seed):
    pool = futures.ThreadPoolExecutor(3)
    try:
        found = [
            each.result()
            for each in futures.as_completed(pool.submit(load, seed, s) for s in "ijk")
        ]
        racers = [pool.submit(lambda s: load(seed, load(seed, s)[0] + "2"), s) for s in "lm"]
        done, _ = futures.wait(racers, return_when=futures.FIRST_COMPLETED)
        return found + [each.result() for each in done]
    finally:
        pool.shutdown(wait=False)


@runreel.agent
async def handle(seed):
    began = time.monotonic()
    found = [str(uuid.uuid4()), dt.datetime.now(dt.UTC).isoformat(), random.sample(range(99), 3)]
    parts = await asyncio.gather(gather(seed), first_wins(seed), in_order_of_arrival(seed))
    found += [*parts, await impatient(seed), await asyncio.to_thread(threads, seed)]
    if random.random() < 0.5:
        await asyncio.sleep(random.uniform(0, 0.002))
        found.append(await fetch(seed, "EXTRA" if CHANGE == "arguments" else "extra"))
    prompt = f"{'Summarise' if CHANGE == 'prompt' else 'Sum up'}: {found}"
    ask = {"model": "m", "messages": [{"role": "user", "content": prompt}]}
    reply = await asyncio.to_thread(lambda: model().create(**ask).choices[0].message.content)
    if seed % 3 == 0 and CHANGE != "logic":
        await fetch(seed, "audit")
    return reply, found, time.monotonic() - began, time.time()
