"""A plain tool-calling loop on the OpenAI SDK. Nothing in it knows of runreel."""

import json
import os
from collections.abc import Callable, Iterable
from functools import cache
from typing import Any

from openai import OpenAI

Message = dict[str, Any]
Tools = Iterable[Callable[..., Any]]
model_url = os.environ.get("EXAMPLE_MODEL_URL", "http://127.0.0.1/v1")
"""Replay needs no server, so any address will do when none is set."""


@cache
def client(base_url: str) -> OpenAI:
    """One client for each address, so that connections are reused."""
    return OpenAI(base_url=base_url, api_key="stand-in")


def ask(messages: list[Message], tools: Tools) -> Message:
    """Add the model's next message to the conversation, and return it."""
    model: Any = client(model_url).chat.completions
    offered = [
        {"type": "function", "function": {"name": tool.__name__, "description": tool.__doc__ or ""}}
        for tool in tools
    ]
    completion = model.create(model="stand-in", messages=messages, tools=offered)
    reply: Message = completion.choices[0].message.model_dump(exclude_none=True)
    messages.append(reply)
    return reply


def use_tool(call: Message, tools: Tools) -> Message:
    """Run the tool that the model asked for, and write its result as a message."""
    tool = next(tool for tool in tools if tool.__name__ == call["function"]["name"])
    result = tool(**json.loads(call["function"]["arguments"]))
    content = result if isinstance(result, str) else json.dumps(result, default=str)
    return {"role": "tool", "tool_call_id": call["id"], "content": content}


def answer(
    role: str, question: str, tools: Tools, use: Callable[[Message, Tools], Message] = use_tool
) -> tuple[str, list[Message]]:
    """The model's answer, and the conversation that led to it."""
    messages = [{"role": "system", "content": role}, {"role": "user", "content": question}]
    for _ in range(5):
        reply = ask(messages, tools)
        if not reply.get("tool_calls"):
            return reply["content"], messages
        messages += [use(call, tools) for call in reply["tool_calls"]]
    return "I could not finish this.", messages
