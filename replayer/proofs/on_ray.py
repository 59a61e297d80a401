"""Runs a proof's jobs on a Ray cluster, while the cap, the runs and the results stay here.

An actor cannot call its driver. So each job is a conversation: a call to the actor returns the
job's next request, such as for money or for a nested run, and the next call brings the answer.
"""

import threading
import uuid
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from queue import SimpleQueue
from typing import Any, NamedTuple

import ray

from runreel.errors import RunreelError
from runreel.replayer.cohorts import on_ray
from runreel.replayer.cohorts.engines import Engine
from runreel.replayer.cohorts.jobs import Host, Job
from runreel.replayer.forks.shared_cap import Cap
from runreel.replayer.plans import Fetch, Plan
from runreel.replayer.proofs.pacing import MOST_WORKERS
from runreel.replayer.proofs.trials import Version
from runreel.replayer.proofs.versions import POLL_SECONDS, Finished, Interrupted, LocalVersions


class _Request(NamedTuple):
    name: str
    arguments: tuple[Any, ...]


class _Conversation:
    """An actor's side of one job. It is the job's cap too."""

    def __init__(self) -> None:
        self.said: SimpleQueue[_Request | Finished | Exception] = SimpleQueue()
        self.heard: SimpleQueue[Any] = SimpleQueue()

    def ask(self, name: str, *arguments: Any) -> Any:
        self.said.put(_Request(name, arguments))
        if isinstance(answer := self.heard.get(), RunreelError):
            raise answer
        return answer

    def reserve(self, estimate: float) -> bool:
        return bool(self.ask("reserve", estimate))

    def settle(self, estimate: float, cost: float | None) -> None:
        self.ask("settle", estimate, cost)


class Prover:
    """A Ray actor whose workers are sealed exactly as on a single machine."""

    def __init__(self, plan: Plan, engine: Engine) -> None:
        self._conversations: dict[str, _Conversation] = {}
        self._here = threading.local()
        self._versions = LocalVersions(
            plan, lambda run_id: self._here.ask("fetch", run_id), engine, 1
        )

    def ready(self) -> None:
        """Return once the actor has found room and started."""

    def begin(self, key: str, version: Version, job: Job) -> object:
        """Start a job, and give its first request, its result or its error."""
        self._conversations[key] = conversation = _Conversation()
        threading.Thread(target=self._do, args=(conversation, version, job), daemon=True).start()
        return self._next(key)

    def answer(self, key: str, answer: object) -> object:
        """Answer a job's request, and give what comes next."""
        self._conversations[key].heard.put(answer)
        return self._next(key)

    def _next(self, key: str) -> object:
        said = self._conversations[key].said.get()
        if not isinstance(said, _Request):
            del self._conversations[key]
        return said

    def _do(self, conversation: _Conversation, version: Version, job: Job) -> None:
        self._here.ask = ask = conversation.ask
        host = Host(partial(ask, "lend"), partial(ask, "keep"))
        try:
            said = self._versions.do(version, job, conversation, host, threading.Event())
            conversation.said.put(said)
        except Exception as error:
            conversation.said.put(error)


class RayVersions:
    """Gives each job to the least busy actor, of one for each CPU of the cluster."""

    def __init__(self, plan: Plan, fetch: Fetch, engine: Engine) -> None:
        plan, most = on_ray.sendable(plan), engine.workers or MOST_WORKERS
        self._fetch, self._lock, self._busy = (
            fetch,
            threading.Lock(),
            Counter[tuple[int, Version]](),
        )
        with ExitStack() as cleanup:
            cleanup.enter_context(on_ray.joined(plan.settings.home))
            self.cores = min(on_ray.cores(), most)
            remote: Any = ray.remote(Prover).options(num_cpus=1, max_concurrency=most + 1)
            sent = replace(engine, workers=None)
            self._actors = [remote.remote(plan, sent) for _ in range(self.cores)]
            for actor in self._actors:
                cleanup.callback(ray.kill, actor)
            self._started = [actor.ready.remote() for actor in self._actors]
            self._cleanup = cleanup.pop_all()

    def do(
        self, version: Version, job: Job, cap: Cap, host: Host, stop: threading.Event
    ) -> Finished:
        """Block until the job is done. Raises Interrupted soon after `stop` is set."""
        served: dict[str, Callable[..., Any]] = {
            "reserve": cap.reserve,
            "settle": cap.settle,
            "fetch": self._fetch,
            "lend": host.lend or (lambda _: None),
            "keep": host.keep,
        }
        place, key = self._least_busy(version, stop), uuid.uuid4().hex
        actor = self._actors[place]
        try:
            said = _get(actor.begin.remote(key, version, job), stop)
            while isinstance(said, _Request):
                try:
                    answer = served[said.name](*said.arguments)
                except RunreelError as error:
                    answer = error
                said = _get(actor.answer.remote(key, answer), stop)
        finally:
            with self._lock:
                self._busy[place, version] -= 1
        if isinstance(said, Finished):
            return said
        raise said

    def close(self) -> None:
        """End the actors, whose workers follow them, and leave the cluster."""
        self._cleanup.close()

    def _least_busy(self, version: Version, stop: threading.Event) -> int:
        """An actor that has found no room gets no job, so that it holds none up."""
        with self._lock:
            _wait(self._started, stop)
            ready, _ = ray.wait(self._started, num_returns=len(self._started), timeout=0)
            place = min(map(self._started.index, ready), key=lambda at: self._busy[at, version])
            self._busy[place, version] += 1
        return place


def _wait(references: list[Any], stop: threading.Event) -> None:
    while not ray.wait(references, timeout=POLL_SECONDS)[0]:
        if stop.is_set():
            raise Interrupted


def _get(reference: Any, stop: threading.Event) -> Any:
    _wait([reference], stop)
    try:
        return ray.get(reference)
    except ray.exceptions.RayError as error:
        raise RunreelError(f"Ray failed: {error}") from error
