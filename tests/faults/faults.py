"""Each fault, as a function that injects it, lets it last, and heals it.

A lane's faults come one after another, and the lanes run at once.
"""

import re
import resource
import signal
import time
from contextlib import closing, contextmanager, suppress
from functools import partial
from pathlib import Path

import psutil
from confluent_kafka import KafkaException, TopicPartition

from runreel.kafka import clients
from runreel.producers.delivery.packing import Packer
from runreel.producers.ids import new_run_id
from runreel.schemas import values
from runreel.schemas.events import Error, Label
from tests.faults.scripts import script_of
from tests.faults.world import patiently
from tests.kit.commands import eventually
from tests.kit.runs import ended, started, step
from tests.kit.servers.cluster import BROKERS, CLIENTS

SERVERS = ("kafka", "s3")
SESSION_SECONDS = 10  # after which Kafka gives a silent member's partitions to the others


@contextmanager
def victim(role, world, chance):
    """A server that did not survive is started again here, and any other process by the world."""
    if role == "kafka" and world.cluster:
        process, restart = world.cluster.process(chance.choice(BROKERS)), world.cluster.up
    elif role in SERVERS:
        process, restart = world.stack.processes.find(role), partial(world.stack.up, [role])
    else:
        process, restart = world.working(role, chance), lambda: None
    with suppress(psutil.NoSuchProcess):
        yield psutil.Process(process.pid)
    restart()


def partition(others, world, chance):
    """One broker is cut off from those hosts, at times for long enough to lose its partitions."""
    with world.cluster.partitioned(chance.choice(BROKERS), others):
        time.sleep(chance.choice([3, SESSION_SECONDS + 5, SESSION_SECONDS + 15]))
    world.cluster.up()


def kill(role, world, chance):
    with victim(role, world, chance) as process:
        process.kill()
        time.sleep(chance.uniform(0.5, 2))


def pause(role, world, chance):
    with victim(role, world, chance) as process:
        process.suspend()
        time.sleep(chance.choice([1, 2, 4, SESSION_SECONDS + 3]))
        process.resume()


def fill_disk(role, world, chance):
    """Every write to a file fails, as on a full disk, with no need to be root."""
    with victim(role, world, chance) as process:
        process.rlimit(resource.RLIMIT_FSIZE, (0, resource.RLIM_INFINITY))
        time.sleep(chance.uniform(2, 4))
        if role in SERVERS:  # neither takes writes again by itself
            process.kill()
            time.sleep(1)
        else:
            process.rlimit(resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)


def leave_and_join(role, world, chance):
    leaving = world.working(role, chance)
    world.wanted[role] -= 1
    leaving.send_signal(signal.SIGTERM)
    leaving.wait(180)
    time.sleep(chance.uniform(0, 3))
    world.wanted[role] += 1


def spring(trap, world, chance):
    """Returns the sink that walked into the trap."""
    for _ in range(20):
        sink = world.working("sink", chance)
        path = Path(f"{trap}-{sink.pid}")
        path.touch()
        eventually(lambda p=path, s=sink: not p.exists() or s.poll() is not None, True, 300)
        if not path.exists():
            return sink
    raise AssertionError(f"every sink died before it could {trap}")


def wake_stale(world, chance):
    """A sink stops just before its commit, and goes on once another has committed in its place."""
    sink = spring("freeze", world, chance)
    time.sleep(SESSION_SECONDS + 2)
    journal = Path("commits.jsonl")
    before = journal.read_text().count('["runs"')
    with suppress(AssertionError):  # it may have stopped with the catalog's lock in its hand
        eventually(lambda: journal.read_text().count('["runs"') > before + 2, True, 20)
    sink.send_signal(signal.SIGCONT)


def send(world, topic, messages):
    """Leaves out those of runs that Spark deletes, which any new message rightly stores again."""
    name = world.settings.topic(topic)
    with world.sending:
        kept = [
            (key, value) for key, value in messages if (key or b"").decode() not in world.doomed
        ]
        patiently(lambda: clients.send(clients.new_producer(world.settings), name, kept))
    return kept


def some_messages(world, topic, chance, count):
    found = []

    def read():
        with closing(world.consumer("reader")) as consumer, suppress(KafkaException):
            partition = chance.choice(world.partitions(topic))
            partition.offset = chance.randrange(consumer.get_watermark_offsets(partition, 9)[1] + 1)
            consumer.assign([partition])
            found.extend((m.key(), m.value()) for m in consumer.consume(count, 2) if not m.error())
        return bool(found)

    eventually(read, True, 300)
    return found


def duplicate(world, chance):
    for topic in ("events", "runs"):
        send(world, topic, some_messages(world, topic, chance, 200))


def duplicate_stored(world, chance):
    """All of the runs topic again, once some of it is certainly in the tables."""
    journal = Path("commits.jsonl")
    eventually(lambda: bool(re.search(r'\["runs", \d+, \{"', journal.read_text())), True, 300)
    with closing(world.consumer("reader")) as consumer:
        consumer.assign([TopicPartition(p.topic, p.partition, 0) for p in world.partitions("runs")])
        messages = consumer.consume(sum(world.offsets("runs")), 60)
    send(world, "runs", [(message.key(), message.value()) for message in messages])


def corrupt(world, chance):
    for topic in ("events", "runs"):
        damaged = [
            (key, chance.choice([value[: len(value) // 2], value + b"!", b"?" + value[1:]]))
            for key, value in some_messages(world, topic, chance, 10)
            if value not in world.corrupt and len(value) < 50_000
        ]
        world.corrupt.update(value for _, value in send(world, topic, damaged))


def out_of_order(delay, world, chance):
    """Twenty runs with their messages shuffled, and half of them sent `delay` seconds later."""
    messages, runs = [], {}
    for _ in range(20):
        run_id, key = new_run_id(), chance.randbytes(8).hex()
        script, packer = script_of(key), Packer(run_id, world.settings)
        error = Error(type="LookupError", message=key) if script.raises else None
        events = [
            started(input=values.encode({"key": key}).data),
            *(step(seq, "look_up", *call) for seq, call in enumerate(script.calls, 1)),
            ended(
                len(script.calls), error=error, output=None if error else values.encode(key).data
            ),
            *[Label(source="judge", name="success", value="false")] * script.labelled_bad,
        ]
        messages += [message for event in events for message in packer.pack([event])]
        runs[run_id] = (key, len(script.calls), True)
    chance.shuffle(messages)
    # A message's chunks come from one call, so they are never far apart.
    late = [m for m in messages[::2] if len(m[1]) < 10_000]
    send(world, "events", [message for message in messages if message not in late])
    time.sleep(delay)
    send(world, "events", late)
    world.flushed.update(runs)


def _on(role, *faults):
    return {f"{fault.__name__} {role}": partial(fault, role) for fault in faults}


LANES = {
    "agents": _on("agent", kill, pause, fill_disk),
    "stream": _on("stream", kill, pause, leave_and_join),
    "sinks": {
        **_on("sink", kill, pause, leave_and_join, fill_disk),
        "wake a stale sink": wake_stale,
        "lose a commit's answer": partial(spring, "deafen"),
        "kill between tables": partial(spring, "die"),
    },
    "servers": _on("kafka", kill, pause, fill_disk) | _on("s3", kill, pause, fill_disk),
    "network": {
        "cut a broker off from the others": partial(partition, BROKERS),
        "cut a broker off from its clients": partial(partition, [CLIENTS]),
        "cut a broker off from all": partial(partition, [*BROKERS, CLIENTS]),
    },
    "events": {
        "duplicate": duplicate,
        "corrupt": corrupt,
        "reorder": partial(out_of_order, 0),
        "late": partial(out_of_order, 12),
    },
}
