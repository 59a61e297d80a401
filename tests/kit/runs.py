"""Builds runs' events by hand, and records and replays real ones."""

import contextlib
import json

import runreel
from runreel.schemas import values
from runreel.schemas.events import Http, RunEnded, RunStarted, Step
from runreel.schemas.messages import Batch
from tests.kit.commands import sql
from tests.kit.model_server import completion


def started(**fields):
    return RunStarted(**{"source": "a", "service": "shop", "at_us": 1_700_000_000_000_000} | fields)


def step(seq, name="find", arguments=None, result="found", **fields):
    request = values.encode({"n": seq} if arguments is None else arguments).data
    content = {"request": request, "response": values.encode(result).data}
    return Step(**{"source": "a", "seq": seq, "kind": "tool", "name": name} | content | fields)


def background(seq, name="query", **fields):
    return step(seq, name, {}, "same", kind="value", attributes={"background": "stores"}, **fields)


def reply(seq, text="Hi.", calls=None, tools=None, finish=None, status=200, history=(), **fields):
    """A model step. `calls` has each tool's arguments, and `tools` each tool's schema."""
    asked = [{"function": {"name": k, "arguments": v}} for k, v in (calls or {}).items()]
    body = json.loads(completion(text, asked or None).body)
    body["choices"][0]["finish_reason"] = finish or body["choices"][0]["finish_reason"]
    request = {
        "model": "gpt-4o-mini",
        "messages": [{"role": "user", "content": "Hello"}, *history],
        "tools": [
            {"type": "function", "function": {"name": name, "parameters": schema}}
            for name, schema in (tools or {}).items()
        ],
    }
    http = Http(method="POST", url="https://api.openai.com/v1/chat/completions", status=status)
    content = {
        "request": json.dumps(request).encode(),
        "response": json.dumps(body if status == 200 else {"error": {"message": "No."}}).encode(),
    }
    return step(seq, "POST", kind="http", format="http", http=http, **content, **fields)


def ended(steps, **fields):
    return RunEnded(source="a", seq=steps + 1, step_counts={"a": steps}, **fields)


def whole(run_id, steps=3, **fields):
    return Batch(run_id, [started(), *map(step, range(1, steps + 1)), ended(steps, **fields)])


def latest():
    """The last run that this process recorded outside any other."""
    runreel.flush()
    query = "select run_id from runs where parent_run_id is null order by started_at desc limit 1"
    return runreel.reproduce(sql(query)[0][0])


def record(agent, *arguments, **named):
    """The trajectory of one call, whether or not it raises."""
    with contextlib.suppress(Exception):
        agent(*arguments, **named)
    return latest()
