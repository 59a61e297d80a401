"""What recording costs an agent, beside three tracers that keep the same content.

All of them record each run, model call and tool call in full, send every 0.2 s, and are checked
afterwards to have delivered every call. The peers post gzipped OTLP to a receiver that only saves
it; runreel writes its spool and delivers to the real broker. Times are CPU clocks.
"""

import itertools
import statistics
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

from confluent_kafka import Consumer, TopicPartition

from benchmarks import peers, workload
from benchmarks.bench import Bench, Result, variables
from benchmarks.recording.tracers import NONE, OURS, PEERS
from benchmarks.workload import Conversation
from runreel.kafka import clients
from runreel.schemas import codec
from runreel.schemas.messages import Batch
from runreel.schemas.trajectory import Trajectory
from runreel.settings import Settings
from runreel.stream import derive

Figures = dict[str, Any]
_TIMED_RUNS, _RUNS_AFTER_HISTORY = 25, 4
_HISTORY_MESSAGES = 24  # each as long as the policy: about ten times the usual prompt in all
_SENT_RUNS, _AT_ONCE, _MODEL_SECONDS = 40, 20, 1.0


def measure(bench: Bench) -> Iterator[Result]:
    yield _bytes_sent(bench)  # first, so that every library's bytecode is cached by the timing
    timed: defaultdict[str, list[Figures]] = defaultdict(list)
    for repeat in range(bench.repeats):
        for name in (OURS, NONE, *PEERS):
            bench.say(f"timing {name}")
            timed[name].append(_time(bench, name, repeat))

    def row(what: str, unit: str, figure: Callable[[Figures], float], ratio: float) -> Result:
        found = {name: list(map(figure, repeats)) for name, repeats in timed.items()}
        return Result(what, unit, found[OURS], {k: found[k] for k in PEERS}, target_ratio=ratio)

    thread, process = "Time added to the agent's thread", "CPU added to the whole process"
    for phase, when in (("usual", ""), ("long", ", at ten times the prompt")):
        median = partial(_median, phase=phase)
        yield row(f"{thread}, p50{when}", "µs a model call", median, 20)
        if phase == "usual":
            yield row(f"{thread}, p99", "µs a model call", _p99, 20)
            noise = list(map(_p99, timed[NONE]))
            yield Result("The same p99 with no tracer, which is its noise", "µs", noise)
        loop = statistics.median(figures[phase]["cpu"] for figures in timed[NONE])
        yield row(f"{process}{when}", "µs a model call", partial(_cpu, phase=phase, loop=loop), 4)
    yield row("Import and init", "CPU ms", lambda figures: figures["init"] * 1e3, 3)


def _median(figures: Figures, phase: str) -> float:
    """The second call of a pair finds warmer caches, so the two orders count equally."""
    added = figures[phase]["added"]
    return statistics.fmean(statistics.median(added[order::2]) for order in (0, 1)) * 1e6


def _p99(figures: Figures) -> float:
    return float(statistics.quantiles(figures["usual"]["added"], n=100)[-1] * 1e6)


def _cpu(figures: Figures, phase: str, loop: float) -> float:
    """`loop` is what the agent spends outside the SDK with no tracer."""
    return float((figures[phase]["cpu"] - loop) * 1e6)


def _time(bench: Bench, name: str, repeat: int) -> Figures:
    """Each repeat takes other conversations. The first of them only warms up."""
    count = bench.scaled(_TIMED_RUNS) + 1
    chosen = list(
        itertools.islice(itertools.cycle(bench.conversations), repeat * count, (repeat + 1) * count)
    )
    policy, again = chosen[0][0]["content"], min(_RUNS_AFTER_HISTORY, count)
    history = [
        {"role": "user", "content": policy.translate(workload.cipher(number))}
        for number in range(_HISTORY_MESSAGES)
    ]
    job = {"conversations": chosen, "history": history, "after_history": again}
    if name == NONE:
        return dict(
            peers.run(sys.executable, "recording.traced", name, "time", peers.job_file(bench, job))
        )
    return _traced(bench, name, "time", job, chosen + chosen[:again])[0]


def _bytes_sent(bench: Bench) -> Result:
    """With a model that takes its time, since an instant one would make every batch huge."""
    chosen = bench.conversations[: max(bench.scaled(_SENT_RUNS), _AT_ONCE)]
    job = {"conversations": chosen, "latency": _MODEL_SECONDS, "at_once": _AT_ONCE}
    peers.python(bench)
    with bench.servers(), ThreadPoolExecutor(1 + len(PEERS)) as pool:
        sizes = pool.map(lambda name: _traced(bench, name, "play", job, chosen)[1], (OURS, *PEERS))
        ours, *theirs = ([size / len(chosen)] for size in sizes)
    beside = dict(zip(PEERS, theirs, strict=True))
    return Result("Sent, with 20 runs at once", "bytes a run", ours, beside, target_ratio=4)


def _traced(
    bench: Bench, name: str, mode: str, job: Mapping[str, Any], played: list[Conversation]
) -> tuple[Figures, int]:
    """Its figures and the bytes that it sent, once everything played is known to have arrived."""
    if name != OURS:
        exported = peers.export(bench, name, mode, job)
        peers.check_whole(name, exported.spans, job["conversations"])
        calls = sum(map(peers.is_model_call, exported.spans))
        figures, size = exported.figures, exported.size
    else:
        with bench.servers() as settings:
            clients.ensure_topics(settings)
            path = peers.job_file(bench, job)
            figures = peers.run(
                sys.executable, "recording.traced", name, mode, path, given=variables(settings)
            )
            calls = _model_calls_in(settings)
            logs = bench.folder.glob(f"servers/**/{settings.topic('events')}-*/*.log")
            if not (size := sum(log.stat().st_size for log in logs)):
                raise SystemExit("the broker's log was not found")
    if calls != peers.model_calls(played):
        raise SystemExit(f"{name} delivered {calls} of {peers.model_calls(played)} model calls")
    return figures, size


def _model_calls_in(settings: Settings) -> int:
    """Those on the topic whose runs are complete, and whose requests can be rebuilt."""
    steps = [step for run in runs_in(settings) for step in run.steps]
    return sum(step.kind == "model" and bool(step.request and step.response) for step in steps)


def runs_in(settings: Settings) -> list[Trajectory]:
    """The complete runs on the events topic."""
    own = {"group.id": "count", "enable.partition.eof": True, "enable.auto.commit": False}
    consumer = Consumer(clients.client_properties(settings, own))
    topic, left = settings.topic("events"), settings.partitions
    consumer.assign([TopicPartition(topic, number, 0) for number in range(left)])
    events = defaultdict(list)
    while left and (message := consumer.poll(30)) is not None:
        if message.error():
            left -= 1
        else:
            batch = codec.decode(message.value() or b"", Batch)
            events[batch.run_id] += batch.events
    consumer.close()
    runs = [derive.trajectory(run_id, each) for run_id, each in events.items()]
    return [run for run in runs if run.complete]
