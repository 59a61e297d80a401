"""What a measure is given, and what it gives back."""

import json
import os
import statistics
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

from benchmarks.workload import Conversation
from runreel import settings
from runreel.infra.stack import Stack
from runreel.settings import Settings


@dataclass(frozen=True)
class Result:
    """One row of the table. A target is a ratio to a peer, a bound on our own figure, or both."""

    measure: str
    unit: str
    ours: Sequence[float]
    """One figure for each repeat."""
    peers: Mapping[str, Sequence[float]] = field(default_factory=dict)
    more_is_better: bool = False
    against: str | None = None
    """The peer that the ratio is taken to. By default, the best."""
    target_ratio: float | None = None
    """How many times better than that peer. Within 3× of it is 1/3."""
    target: float | None = None

    @property
    def peer(self) -> str | None:
        best = max if self.more_is_better else min
        return self.against or best(self.peers, key=self._median, default=None)

    @property
    def ratio(self) -> float | None:
        """Above 1, runreel is the better."""
        if self.peer is None:
            return None
        ours, theirs = statistics.median(self.ours), self._median(self.peer)
        better, worse = (ours, theirs) if self.more_is_better else (theirs, ours)
        return better / worse if worse > 0 else float("inf")

    @property
    def met(self) -> bool | None:
        checks, ours = [], statistics.median(self.ours)
        if self.target_ratio is not None:
            checks.append((self.ratio or 0) >= self.target_ratio)
        if self.target is not None:
            checks.append(ours >= self.target if self.more_is_better else ours <= self.target)
        return all(checks) if checks else None

    def _median(self, peer: str) -> float:
        return statistics.median(self.peers[peer])


@dataclass(frozen=True)
class Bench:
    conversations: list[Conversation]
    """The 100 real ones."""
    folder: Path
    """Empty, and deleted afterwards."""
    cache: Path
    """For what is slow to make and the same next time, such as the peers' environment."""
    scale: float = 1.0
    repeats: int = 5

    def scaled(self, count: int) -> int:
        return max(round(count * self.scale), 1)

    def say(self, progress: str) -> None:
        print(progress, file=sys.stderr, flush=True)

    @contextmanager
    def servers(self) -> Iterator[Settings]:
        """Real Kafka and S3, started once for all measures, with new topics and a new namespace."""
        stack = Stack(settings.load(home=self.folder / "servers"))
        name = f"bench_{os.urandom(4).hex()}"
        reached = stack.up(["kafka", "s3"])
        yield replace(
            reached, home=self.folder / name, topic_prefix=name, namespace=name, on_stack=False
        )

    def stop_servers(self) -> None:
        Stack(settings.load(home=self.folder / "servers")).down()


def variables(reached: Settings) -> dict[str, str]:
    """The environment that gives another process these servers, topics and tables."""
    names = ("home", "kafka", "topic_prefix", "partitions", "warehouse", "namespace")
    given = {name: str(getattr(reached, name) or "") for name in names}
    given["catalog"] = json.dumps(dict(reached.catalog))
    return os.environ | {f"RUNREEL_{name.upper()}": value for name, value in given.items()}
