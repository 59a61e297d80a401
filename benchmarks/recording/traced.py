"""Plays conversations under one tracer, in a process of its own, and prints its figures as JSON.

Arguments: the tracer, `play` or `time`, and a JSON file of the conversations and options.
"""

import contextvars
import gc
import json
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from time import process_time, thread_time
from typing import Any

import httpx2
import openai
from openai.resources.chat.completions import Completions

from benchmarks.agent import Agent
from benchmarks.recording.tracers import TRACERS, Function, Tracer
from benchmarks.workload import Conversation


class Pairs:
    """Makes each model call twice in a row, traced and untraced, in alternating order.

    The SDK takes tens of times longer than runreel adds to it, so a difference between two
    processes would be all noise.
    """

    def __init__(self, traced: Function, plain: Function) -> None:
        self._traced, self._plain = traced, plain
        self.added: list[float] = []
        self.untraced = 0.0

    def __call__(self, **request: Any) -> Any:
        plain_first, outside = len(self.added) % 2, contextvars.Context()
        began = thread_time()
        if plain_first:
            outside.run(self._plain, **request)
        before = thread_time()
        completion = self._traced(**request)
        after = thread_time()
        if not plain_first:
            outside.run(self._plain, **request)
        plain = before - began if plain_first else thread_time() - after
        self.added.append(after - before - plain)
        self.untraced += plain
        return completion


def _untraceable(agent: Agent) -> Function:
    """A client whose classes keep the methods that the tracers are about to replace."""

    def kept(kind: type, name: str) -> Any:
        return type(kind.__name__, (kind,), {name: getattr(kind, name)})

    client = agent.client(kept(openai.OpenAI, "request"), kept(httpx2.Client, "_transport_for_url"))
    create: Function = kept(Completions, "create")(client).create
    return create


def _timed(agent: Agent, tracer: Tracer, plain: Function, play: Function) -> dict[str, Any]:
    traced = agent.create
    agent.create = pairs = Pairs(traced, plain)
    gc.collect()
    began = process_time()
    play()
    tracer.flush()
    spent, agent.create = process_time() - began, traced
    return {"added": pairs.added, "cpu": (spent - 2 * pairs.untraced) / len(pairs.added)}


def _time(agent: Agent, tracer: Tracer, plain: Function, job: dict[str, Any]) -> dict[str, Any]:
    conversations: list[Conversation] = job["conversations"]
    policy = conversations[0][0]["content"]

    def short(numbers: range) -> None:
        for number in numbers:
            agent.converse(conversations[number][0]["content"], number)

    def lengthy() -> None:
        for number in range(job["after_history"]):
            agent.play(policy, number)

    _timed(agent, tracer, plain, lambda: short(range(1)))  # lazy imports, and connecting
    usual = _timed(agent, tracer, plain, lambda: short(range(1, len(conversations))))
    agent.history = job["history"]
    return {"usual": usual, "long": _timed(agent, tracer, plain, tracer.agent(lengthy))}


def main(name: str, mode: str, path: str) -> None:
    job = json.loads(Path(path).read_text())
    agent = Agent(job["conversations"], job.get("latency", 0))
    plain = _untraceable(agent)
    gc.collect()
    began = process_time()
    tracer = TRACERS[name]()
    figures = {"init": process_time() - began}
    agent.create = agent.client().chat.completions.create
    agent.trace(tracer)
    if mode == "time":
        figures |= _time(agent, tracer, plain, job)
    else:
        policies = [each[0]["content"] for each in job["conversations"]]
        with ThreadPoolExecutor(job.get("at_once", 1)) as pool:
            list(pool.map(agent.converse, policies, range(len(policies))))
        tracer.flush()
    print(json.dumps(figures))


if __name__ == "__main__":
    main(*sys.argv[1:])
