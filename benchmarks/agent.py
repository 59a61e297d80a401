"""A tool-calling loop on the real OpenAI SDK, whose model answers from memory.

It imports nothing of runreel, so that it also runs in the peers' environment.
"""

import json
import os
import threading
import time
import zlib
from collections.abc import Sequence
from typing import Any

import httpx2
import openai

from benchmarks.recording.tracers import Function, Tracer
from benchmarks.workload import Conversation, Message

MODEL = "gpt-4o"
_MAX_MODEL_CALLS = 30
_TOOL_NAMES = (
    *("book_reservation", "calculate", "cancel_reservation", "get_reservation_details"),
    *("get_user_details", "list_all_airports", "search_direct_flight", "search_onestop_flight"),
    *("send_certificate", "think", "transfer_to_human_agents", "update_reservation_baggages"),
    *("update_reservation_flights", "update_reservation_passengers"),
)
_OFFERED = [{"type": "function", "function": {"name": name}} for name in _TOOL_NAMES]


class Agent:
    """`converse(policy, number)` plays that conversation. Each thread can play one at a time."""

    def __init__(self, conversations: list[Conversation], latency: float = 0) -> None:
        self._conversations, self._latency = conversations, latency
        self._answers = [
            [_answer(m, at) if m["role"] == "assistant" else None for at, m in enumerate(each)]
            for each in conversations
        ]
        self._place = threading.local()
        self.history: Sequence[Message] = ()
        """What each prompt holds between the policy and the conversation."""
        self.create: Function = self.client().chat.completions.create
        self.trace(Tracer())

    def client(self, kind: Any = openai.OpenAI, http: Any = httpx2.Client) -> Any:
        transport = httpx2.MockTransport(self._respond)
        return kind(api_key="sk-" + "k" * 48, http_client=http(transport=transport), max_retries=0)

    def trace(self, tracer: Tracer) -> None:
        def converse(policy: str, number: int) -> str:
            return self.play(policy, number)

        self._value, self.converse = tracer.value, tracer.agent(converse)
        self._tools = {name: tracer.tool(self._tool(name)) for name in _TOOL_NAMES}

    def play(self, policy: str, number: int) -> str:
        messages: list[Message] = [{"role": "system", "content": policy}, *self.history]
        self._place.now = number, messages
        calls: list[Message] = []
        for _ in range(_MAX_MODEL_CALLS):
            if not calls:
                said = self._value("customer", self._next_content)
                if "###STOP###" in said:
                    return "the customer left"
                messages.append({"role": "user", "content": said})
            completion = self.create(model=MODEL, messages=messages, tools=_OFFERED)
            messages.append(completion.choices[0].message.model_dump(exclude_none=True))
            for call in (calls := messages[-1].get("tool_calls", [])):
                name, arguments = call["function"]["name"], call["function"]["arguments"]
                result = self._tools[name](**json.loads(arguments))
                messages.append({"role": "tool", "tool_call_id": call["id"], "content": result})
                if name == "transfer_to_human_agents":
                    return "transferred"
        return "out of turns"

    def _tool(self, name: str) -> Function:
        def tool(**arguments: Any) -> str:
            return self._next_content()

        tool.__name__ = tool.__qualname__ = name
        return tool

    def _next(self, scripts: list[list[Any]]) -> Any:
        number, messages = self._place.now
        return scripts[number][len(messages) - len(self.history)]

    def _next_content(self) -> str:
        return str(self._next(self._conversations)["content"])

    def _respond(self, _: httpx2.Request) -> httpx2.Response:
        """Still unread, as it is when it comes from a socket."""
        if self._latency:  # uneven, or the runs would keep in step, but the same for every tracer
            number, messages = self._place.now
            time.sleep(
                self._latency * (0.5 + zlib.crc32(b"%d %d" % (number, len(messages))) / 2**32)
            )
        headers, body = self._next(self._answers)
        return httpx2.Response(200, headers=headers, stream=httpx2.ByteStream(body))


def _answer(message: Message, position: int) -> tuple[dict[str, str], bytes]:
    """With headers such as a provider sends, which runreel alone keeps and pays for."""
    asked, said = 1500 + 110 * position, len(str(message)) // 4
    reason = "tool_calls" if message.get("tool_calls") else "stop"
    completion = {
        "id": f"chatcmpl-{os.urandom(12).hex()}",
        "object": "chat.completion",
        "created": int(time.time()) + position,
        "model": MODEL,
        "choices": [{"index": 0, "message": message, "finish_reason": reason}],
        "usage": {"prompt_tokens": asked, "completion_tokens": said, "total_tokens": asked + said},
    }
    headers = {
        "date": time.strftime("%a, %d %b %Y %H:%M:%S GMT", time.gmtime(time.time() + position)),
        "content-type": "application/json",
        "connection": "keep-alive",
        "openai-processing-ms": str(300 + 9 * said),
        "openai-version": "2020-10-01",
        "x-ratelimit-remaining-requests": str(9999 - position),
        "x-ratelimit-remaining-tokens": str(2_000_000 - asked),
        "x-request-id": f"req_{os.urandom(16).hex()}",
        "strict-transport-security": "max-age=31536000; includeSubDomains; preload",
        "server": "cloudflare",
    }
    return headers, json.dumps(completion).encode()
