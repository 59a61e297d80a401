"""The pipeline with lists for Kafka and Iceberg, around the real partition, joiner and merge.

One seed decides the runs, how they are delivered, and every fault.
"""

import random
from collections import Counter, deque
from dataclasses import replace
from functools import cache

from runreel.schemas import chunks, codec
from runreel.schemas.deltas import DeltaWriter
from runreel.schemas.events import Error, Heartbeat, Label, RunEnded, Silence
from runreel.schemas.messages import Assembled, Batch, DeadLetter
from runreel.settings import Settings
from runreel.sinks import merge
from runreel.stream import derive
from runreel.stream.partition import Partition
from tests.kit.runs import started, step

SETTINGS = Settings(abandon_seconds=12, fragment_seconds=8, max_message_bytes=1500)
PLOTS = 300


@cache
def plot(number):
    """One run's id and events, and the rows that one clean delivery makes of them."""
    chance, run_id = random.Random(number), f"run-{number}"
    sources = chance.choice(["a", "a", "ab"])
    writers, counts = {source: DeltaWriter() for source in sources}, Counter()
    shape, steps = chance.choice(["plain", "plain", "loop", "large"]), []
    for turn in range(chance.randint(0, 4)):
        source = chance.choice(sources)
        counts[source] += 1
        made = step(
            counts[source],
            source=source,
            started_us=1_700_000_000_000_001 + turn,
            arguments="long " * 60 if shape == "loop" else None,
            result=chance.randbytes(900).hex() if shape == "large" else "found",
            error=Error(type="Slow", message="") if chance.random() < 0.1 else None,
        )
        steps.append(writers[source].shorten(made))
    outcome = chance.choice(["ok", "ok", "error", "dies", "trace"])
    events = [started(open_ended=outcome == "trace"), *steps]
    if outcome in ("ok", "error"):
        error = Error(type="KeyError", message="'days'") if outcome == "error" else None
        events.append(RunEnded(source="a", seq=99, step_counts=dict(counts), error=error))
    for at in range(chance.choice([0, 0, 1, 2])):
        value = chance.choice(["true", "false"])
        events.append(Label(source=f"judge-{at}", at_us=at, name="success", value=value))
    tables = Tables()
    whole = derive.flagged(derive.trajectory(run_id, [*events, Silence()]), SETTINGS)
    tables.commit([whole.as_message()])
    return run_id, events, tables.rows(run_id)


class Tables:
    def __init__(self):
        self.held = {name: {} for name in merge.COMMIT_ORDER}

    def commit(self, arrived, tables=None):
        """With `tables`, the sink dies after that many of them."""
        changes = merge.merge(arrived, self.held, SETTINGS)
        for name in merge.COMMIT_ORDER[:tables]:
            for run_id in changes[name].replace:
                self.held[name].pop(run_id, None)
            for row in changes[name].append:
                self.held[name].setdefault(row["run_id"], []).append(row)

    def rows(self, run_id):
        """Whole, but for the time at which a run fell silent, which is when it was delivered."""
        runs = [
            row | {"events": Counter(map(_timeless, row["events"]))}
            for row in self.held["runs"].get(run_id, ())
        ]
        return runs, sorted(self.held["steps"].get(run_id, ()), key=lambda row: row["number"])


@cache
def _timeless(encoded):
    event = codec.decode_event(encoded)
    return codec.encode_event(replace(event, at_us=None)) if type(event) is Silence else encoded


class Simulation:
    def __init__(self, seed):
        self.chance, self.happened = random.Random(seed), Counter()
        self.plots = [plot(n) for n in self.chance.sample(range(PLOTS), self.chance.randint(1, 3))]
        self.now, self.corrupt, self.found = 1000.0, set(), []
        self.events, self.runs, self.dead = [], [], []  # the topics
        self.tables, self.committed, self.stored = Tables(), 0, 0
        self._restart_stream()
        self._restart_sink()

    def play(self):
        """Returns what differs from a clean delivery: nothing, if all is well."""
        unsent = self._messages()
        acts = {
            self._read: 30,
            self._deliver: 20,
            self._commit_offset: 12,
            self._wait: 8,
            self._sink: 6,
            self._shed: 3,
            self._kill_stream: 3,
            self._kill_sink: 2,
            self._outage: 1,
        }
        for message in [*unsent, *[None] * 4]:
            if message:
                self.events.append((*message, self.now))
            for act in self.chance.choices(list(acts), list(acts.values()), k=4):
                act()
        self._settle()
        return self._differences()

    def _messages(self):
        """Each producer's messages, interleaved; some repeated, overtaken or corrupted."""
        chance, placed = self.chance, []
        for run_id, events, _ in self.plots:
            waiting, place = list(events), 0.0
            while waiting:
                size = chance.randint(1, 3)
                batch, waiting = Batch(run_id, waiting[:size]), waiting[size:]
                values = chunks.split(batch, SETTINGS.max_message_bytes)
                self.happened["chunked"] += len(values) > 1
                place += chance.random()
                sendings = [(place, values)]
                if self._happens("reordered", 0.2):
                    sendings = [(chance.uniform(0, 6), chance.sample(values, len(values)))]
                if self._happens("duplicated", 0.2):
                    sendings.append((chance.uniform(0, 6), values))
                if self._happens("corrupt", 0.1):
                    self.corrupt.add(damaged := values[0][: chance.randrange(len(values[0]))])
                    sendings.append((chance.uniform(0, 6), [damaged]))
                if self._happens("heartbeat", 0.1):
                    sendings.append((place, [codec.encode(Batch(run_id, [Heartbeat()]))]))
                for at, sent in sendings:
                    placed += [(at + n / 9, run_id.encode(), v) for n, v in enumerate(sent)]
        return [(key, value) for _, key, value in sorted(placed)]

    def _happens(self, what, odds):
        happens = self.chance.random() < odds
        self.happened[what] += happens
        return happens

    def _restart_stream(self):
        self.partition, self.position = Partition(0, SETTINGS), self.committed
        self.in_flight = deque()

    def _kill_stream(self):
        self.happened["stream killed"] += 1
        self.happened["send lost"] += bool(self.in_flight)
        self._restart_stream()

    def _send(self, out):
        for each in out:
            self.in_flight += [(each, n) for n in range(len(each.values))]

    def _read(self):
        if self.position < len(self.events):
            key, value, at = self.events[self.position]
            self._send(self.partition.add(key, value, self.position, at))
            self.position += 1

    def _deliver(self):
        """One value at a time, so that a kill can fall between a run's chunks."""
        if self.in_flight:
            outgoing, n = self.in_flight.popleft()
            if isinstance(outgoing.message, Assembled):
                self.runs.append((outgoing.key, outgoing.values[n]))
            if n + 1 == len(outgoing.values):
                if isinstance(outgoing.message, DeadLetter):
                    self.dead.append(outgoing.message)
                self.partition.delivered(outgoing)

    def _commit_offset(self):
        if (safe := self.partition.safe_offset()) is not None:
            self.committed = safe

    def _wait(self, seconds=None):
        for _ in range(seconds or self.chance.choice([1, 1, 3, 6])):
            self.now += 3
            if self.partition.next_offset == len(self.events):
                self._send(self.partition.tick(self.now))

    def _outage(self):
        self.happened["days pass"] += 1
        self.now += 3 * 86_400

    def _shed(self):
        out = self.partition.shed(0)
        self.happened["fragment"] += bool(out)
        self._send(out)

    def _restart_sink(self):
        self.joiner, self.sink_position = chunks.Joiner(), self.stored

    def _sink(self, tables=None):
        arrived = []
        for offset in range(self.sink_position, len(self.runs)):
            if whole := self.joiner.add(*self.runs[offset], offset, 0):
                arrived.append(codec.decode(whole[0], Assembled))
        self.sink_position = len(self.runs)
        self.tables.commit(arrived, tables)
        if tables is None:
            self.stored = min([self.sink_position, *self.joiner.held_offsets()])
            rows = [
                row for piece in arrived for row in self.tables.held["runs"].get(piece.run_id, ())
            ]
            self.happened["abandoned"] += any("abandoned" in row["flags"] for row in rows)

    def _kill_sink(self):
        self.happened["sink killed between tables"] += self.sink_position < len(self.runs)
        self._sink(self.chance.randrange(1, len(merge.COMMIT_ORDER)))
        self._restart_sink()
        held = self.tables.held
        for run_id, (row, *_) in held["runs"].items():
            if row["step_count"] > len(held["steps"].get(run_id, ())):
                self.found.append(f"{run_id} could be seen before its steps")

    def _settle(self):
        while self.position < len(self.events):
            self._read()
        self._wait(12)
        while self.in_flight:
            self._deliver()
        self._sink()

    def _differences(self):
        """Chunks that came too far apart are dead letters, which an operator sends again."""
        parted = {each.offset: each for each in self.dead if each.value not in self.corrupt}
        if parted:
            self.happened["letters sent again"] += 1
            self.events += [(each.key, each.value, self.now) for each in parted.values()]
            self._settle()
        found = [run_id for run_id, _, rows in self.plots if self.tables.rows(run_id) != rows]
        found += ["a dead letter is missing"] * bool(self.corrupt - {e.value for e in self.dead})
        found += ["a good message is dead" for e in parted.values() if "chunks came" not in e.cause]
        if self.partition.safe_offset() not in (None, len(self.events)):
            found.append("the offset is held for ever")
        return self.found + found
