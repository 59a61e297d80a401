"""Records or replays conversations in a process of its own, and prints the CPU seconds taken.

Arguments: who does it, `record` or `replay`, and a JSON file of the conversations.
"""

import json
import sys
from collections.abc import Callable
from pathlib import Path
from time import process_time

from benchmarks.agent import Agent
from benchmarks.tracers import OURS, TRACERS

Play = Callable[[list[str]], None]
"""Given the policies of the first so many conversations."""


def from_memory(agent: Agent) -> Play:
    def play(policies: list[str]) -> None:
        for number, policy in enumerate(policies):
            agent.converse(policy, number)

    return play


def with_runreel(agent: Agent, recording: bool) -> Play:
    import runreel

    agent.trace(TRACERS[OURS]())

    def replay(policies: list[str]) -> None:
        results = runreel.replay_cohort("true", agent.converse, limit=len(policies))
        if [result.verdict for result in results] != ["reproduced"] * len(policies):
            raise SystemExit(f"not every run was reproduced: {results}")

    return from_memory(agent) if recording else replay


def with_vcrpy(agent: Agent, recording: bool, folder: Path) -> Play:
    """With its default YAML cassettes, which it reads with libyaml."""
    import vcr

    match_on = ("method", "uri", "body")
    recorder = vcr.VCR(record_mode="all" if recording else "none", match_on=match_on)

    def play(policies: list[str]) -> None:
        for number, policy in enumerate(policies):
            with recorder.use_cassette(str(folder / f"{number}.yaml")) as cassette:
                agent.converse(policy, number)
            if not (recording or (cassette.all_played and len(cassette))):
                raise SystemExit(f"vcrpy did not play the whole of cassette {number}")

    return play


def main(name: str, mode: str, path: str) -> None:
    conversations = json.loads(Path(path).read_text())["conversations"]
    policies, recording = [each[0]["content"] for each in conversations], mode == "record"
    if name == OURS:
        play = with_runreel(Agent(conversations if recording else []), recording)
    elif name == "vcrpy":
        play = with_vcrpy(Agent(conversations), recording, Path(path).parent)
    else:
        play = from_memory(Agent(conversations))
    if not recording:
        play(policies[:1])
    began = process_time()
    play(policies)
    print(process_time() - began)


if __name__ == "__main__":
    main(*sys.argv[1:])
