import asyncio
import contextvars
import datetime as dt
import gc
import logging
import pickle
import random
import time
import uuid
from dataclasses import dataclass, field
from random import choice
from time import time as now

import runreel
from tests.kit.runs import latest, record


@dataclass
class Ticket:
    id: uuid.UUID = field(default_factory=uuid.uuid4)  # taken before `init`


@runreel.tool
def send(text):
    return len(text)


def test_the_clock_randomness_and_ids_replay_however_they_were_imported():
    runreel.init()

    @runreel.agent
    def handle():
        deck = list(range(20))
        random.shuffle(deck)
        return [
            *(now(), time.time_ns(), time.monotonic(), time.perf_counter(), time.strftime("%c")),
            *(dt.datetime.now(), dt.datetime.now(dt.UTC), dt.datetime.today(), dt.date.today()),
            *(deck, choice(deck), random.random(), random.gauss(), random.Random().random()),
            *(Ticket(), uuid.uuid1(), random.getrandbits(200), tuple(time.gmtime())),
        ]

    run = record(handle)
    result = runreel.replay(run, handle)
    assert (result.verdict, result.output, run.steps) == ("reproduced", run.output, [])
    assert handle() != run.output


def test_an_extra_or_missing_read_is_no_divergence():
    runreel.init()

    def stamp():
        return time.time(), random.random()

    def original():
        stamp()
        return send(f"{time.time()} {random.random()}")

    run = record(runreel.agent(original))

    def original():
        logging.getLogger("shop").warning("id %s, %s", uuid.uuid4(), (lambda: time.time())())
        return send(f"{time.time()} {random.random()}"), time.time(), random.random()

    assert runreel.replay(run, lambda: original()[0]).verdict == "reproduced"


def test_sleeps_take_no_time_in_replay_and_still_move_the_clock():
    runreel.init()
    run = record(runreel.agent(lambda: send("a")))

    def patient():
        began = time.monotonic()
        time.sleep(86_400)
        asyncio.run(asyncio.sleep(86_400))
        assert time.monotonic() - began >= 2 * 86_400
        return send("a")

    assert runreel.replay(run, patient).verdict == "reproduced"


def test_the_patched_functions_behave_as_the_originals():
    runreel.init()

    class Timer:
        read = time.monotonic

    class Moment(dt.datetime):
        pass

    def seeded():
        random.seed(7)
        return random.random(), random.randint(1, 9), random.gauss(1, 2)

    reference = random.Random(7)
    expected = reference.random(), reference.randint(1, 9), reference.gauss(1, 2)
    assert runreel.agent(seeded)() == seeded() == expected
    assert (type(Timer().read()), type(runreel.agent(Moment.now)())) == (float, Moment)
    assert pickle.loads(pickle.dumps(time.time)) == time.time
    assert pickle.loads(pickle.dumps(random.random))() == random.random()  # a copy's next value


def test_values_drawn_under_one_seed_do_not_answer_for_another():
    runreel.init()

    def draw(seed):
        random.seed(seed)
        return random.random()

    run = record(runreel.agent(draw), 1)
    assert runreel.replay(run, draw).verdict == "reproduced"
    assert runreel.replay(run, lambda seed: draw(2)).output == random.Random(2).random()


def test_the_garbage_collector_cannot_take_a_task_out_of_its_run():
    runreel.init()

    @runreel.tool
    async def ping():
        await asyncio.sleep(0)

    @runreel.agent
    async def handle():
        abandoned.close()  # as the collector would, in whichever run it interrupts
        for _ in range(200):
            await asyncio.gather(ping(), ping())

    def reads_the_clock(phase, info):
        time.perf_counter()

    abandoned = runreel.agent(asyncio.sleep)(0)
    contextvars.copy_context().run(abandoned.send, None)
    thresholds = gc.get_threshold()
    gc.callbacks.append(reads_the_clock)
    gc.set_threshold(7, 1000, 1000)
    try:
        asyncio.run(handle())
    finally:
        gc.set_threshold(*thresholds)
        gc.callbacks.remove(reads_the_clock)
    assert len(latest().steps) == 400
