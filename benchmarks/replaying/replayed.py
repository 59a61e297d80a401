"""Records or replays conversations in a process of its own, and prints the CPU seconds taken.

Arguments: who does it, `record` or `replay`, and a JSON file of the conversations.
"""

import json
import resource
import sys
from collections.abc import Callable
from pathlib import Path

from benchmarks.agent import Agent
from benchmarks.recording.tracers import OURS, TRACERS

_SEALED = "benchmarks.replaying.sealed_agent:converse"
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
        results = runreel.replay_cohort("true", _SEALED, limit=len(policies), workers=1)
        found = [(result.verdict, result.seal) for result in results]
        if found != [("reproduced", "kernel")] * len(policies):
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
    if recording:
        print(_seconds(play, policies))
        return
    play(policies[:1])
    print(json.dumps({"one": _seconds(play, policies[:1]), "all": _seconds(play, policies)}))


def _seconds(play: Play, policies: list[str]) -> float:
    """Of this process and its workers, in the kernel too."""

    def used() -> float:
        both = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
        return sum(each.ru_utime + each.ru_stime for each in both)

    began = used()
    play(policies)
    return used() - began


if __name__ == "__main__":
    main(*sys.argv[1:])
