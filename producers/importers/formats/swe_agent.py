"""SWE-agent's `.traj` files."""

import itertools
from collections.abc import Iterator
from typing import Any

from runreel.producers.importers import usage
from runreel.producers.importers.building import Outline
from runreel.producers.importers.fields import first, objects, table, text
from runreel.producers.importers.transcript import Note, Transcript
from runreel.schemas.events import Error, Usage
from runreel.schemas.providers.messages import Message, to_chat


def recognises(record: Any) -> bool:
    """Whether it has a `trajectory` beside SWE-agent's other fields."""
    return (
        isinstance(record, dict)
        and isinstance(record.get("trajectory"), list)
        and bool(record.keys() & {"history", "info", "environment"})
    )


def transcript(record: dict[str, Any]) -> Transcript:
    """The steps come from `trajectory`, since `history` lacks the last result and may be cut."""
    history = objects(record.get("history"), "history")
    opening = list(itertools.takewhile(lambda message: not _is_action(message), history))
    turns = [
        (message, Note(context=bool(raw.get("is_demo"))))
        for raw in opening
        for message in to_chat(raw) or ()
    ]
    tasks = [m["content"] for m, note in turns if m["role"] == "user" and not note.context]
    turns += _actions(objects(record["trajectory"], "trajectory"), history)

    info, config = table(record.get("info")), table(record.get("replay_config"))
    model = table(table(config.get("agent")).get("model")).get("name")
    status = text(info.get("exit_status"))
    gave_up = status and not status.startswith("submitted")
    return Transcript(
        "swe-agent",
        [message for message, _ in turns],
        {"exit_status": status, "instance_id": table(config.get("problem_statement")).get("id")},
        request={"model": model} if model else {},
        notes={index: note for index, (_, note) in enumerate(turns)},
        totals=_totals(table(info.get("model_stats"))),
        outline=Outline(
            agent="swe-agent",
            version=text(info.get("swe_agent_version")),
            input=tasks[-1] if tasks else None,
            output=first(info, "submission"),
            error=Error(type=status, message="") if status and gave_up else None,
        ),
    )


def _is_action(message: dict[str, Any]) -> bool:
    return message.get("role") == "assistant" and not message.get("is_demo")


def _actions(
    steps: list[dict[str, Any]], history: list[dict[str, Any]]
) -> Iterator[tuple[Message, Note]]:
    said: dict[str, list[dict[str, Any]]] = {}
    for message in filter(_is_action, history):
        said.setdefault(str(message.get("action")).strip(), []).append(message)
    for step in steps:
        action = text(step.get("action")) or ""
        matches = said.get(action.strip())
        calls = objects(matches.pop(0).get("tool_calls") if matches else None, "tool_calls")
        reply = {"role": "assistant", "content": first(step, "response", "thought")}
        yield reply | ({"tool_calls": calls} if calls else {}), Note()
        seen = step.get("observation")
        if calls:
            yield {"role": "tool", "tool_call_id": calls[0].get("id"), "content": seen}, Note()
        elif words := action.split(maxsplit=1):
            command = {"command": action.strip()}
            yield {"role": "user", "content": seen}, Note(name=words[0], arguments=command)


def _totals(stats: dict[str, Any]) -> Usage | None:
    """`total_cost` is of a whole batch of instances. Counts of 0 were never taken."""
    counts = {
        "input_tokens": usage.count(stats, "tokens_sent") or None,
        "output_tokens": usage.count(stats, "tokens_received") or None,
    }
    return usage.read(counts, stats.get("instance_cost"))
