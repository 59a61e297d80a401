"""The benchmarks' agent, as a worker imports it. It has no answers, so it can only be replayed."""

from benchmarks.agent import Agent
from benchmarks.recording.tracers import OURS, TRACERS

_agent = Agent([])
_agent.trace(TRACERS[OURS]())
converse = _agent.converse
