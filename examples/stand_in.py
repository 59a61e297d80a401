"""A model server on loopback that speaks OpenAI's chat API, and a model for it that samples."""

import json
import os
import random
import re
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from runreel.examples import chat

Message = dict[str, Any]
_sampler = random.Random()


def sample(request: Message) -> Message:
    """Calls the tool on offer until it has a result, and now and then cuts its arguments short."""
    messages, tool = request["messages"], request["tools"][0]["function"]["name"]
    subject = re.findall(r"[A-Z]-\d+|topic \d+", messages[1]["content"])[0]
    result = messages[-1]["content"] if messages[-1]["role"] == "tool" else ""
    if result.startswith(("{", '["')):
        opening = _sampler.choice(["Thanks for asking.", "Here is what I found.", "All set."])
        status = re.search(r'"status": "(.+?)"', result)
        told = f"{subject} is {status[1]}." if status else f"I have dealt with {subject}."
        return {"role": "assistant", "content": f"{opening} {told}"}
    arguments = json.dumps(
        {
            "find_order": {"order_id": subject},
            "refund": {"invoice": subject, "amount": _sampler.randrange(500, 9000) / 100},
            "search": {"query": subject},
        }[tool]
    )
    if tool == "find_order" and _sampler.random() < 0.025:
        arguments = arguments[:-1]
    return calling(tool, arguments)


def returns_model(seed: int) -> Callable[[Message], Message]:
    """A model for the returns agent. It often assumes the US, unless its prompt says "country"."""
    chance = random.Random(seed)

    def model(request: Message) -> Message:
        role, ticket, *rest = (message.get("content") for message in request["messages"])
        if not rest:
            order_id = re.findall(r"C-\d+", ticket)[0]
            return calling("find_delivery", json.dumps({"order_id": order_id}))
        found = json.loads(rest[-1])
        if "days" in found:
            return {"role": "assistant", "content": f"You have {found['days']} days to return it."}
        assumes = "country" not in role and chance.random() < 0.6
        country = "US" if assumes else found["country"]
        return calling("return_policy", json.dumps({"country": country}))

    return model


def calling(tool: str, arguments: str) -> Message:
    """A reply that calls one tool, with arguments as JSON text."""
    function = {"name": tool, "arguments": arguments}
    call = {"id": f"call_{_sampler.getrandbits(40):x}", "type": "function", "function": function}
    return {"role": "assistant", "content": None, "tool_calls": [call]}


def model_server(model: Callable[[Message], Message], port: int = 0) -> ThreadingHTTPServer:
    """A server on loopback that answers with `model`. It is bound, and not yet serving."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            sent = self.rfile.read(int(self.headers["content-length"]))
            body = json.dumps(_completion(model(json.loads(sent)), len(sent))).encode()
            self.send_response(200)
            self.send_header("content-type", "application/json")
            self.send_header("content-length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, format: str, *args: object) -> None:
            pass

    return ThreadingHTTPServer(("127.0.0.1", port), Handler)


@contextmanager
def serving(model: Callable[[Message], Message] = sample) -> Iterator[None]:
    """For the length of the block, the example agents talk to `model`."""
    with model_server(model) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        before, chat.model_url = chat.model_url, f"http://127.0.0.1:{server.server_port}/v1"
        os.environ["EXAMPLE_MODEL_URL"] = chat.model_url  # for child processes
        try:
            yield
        finally:
            chat.model_url = before
            del os.environ["EXAMPLE_MODEL_URL"]
            server.shutdown()


def _completion(message: Message, request_bytes: int) -> Message:
    """Its token counts are estimates, at four bytes a token."""
    used = {"prompt_tokens": request_bytes // 4, "completion_tokens": len(json.dumps(message)) // 4}
    finish_reason = "tool_calls" if message.get("tool_calls") else "stop"
    return {
        "id": f"chatcmpl-{_sampler.getrandbits(48):x}",
        "object": "chat.completion",
        "created": 0,
        "model": "stand-in",
        "choices": [{"index": 0, "message": message, "finish_reason": finish_reason}],
        "usage": used | {"total_tokens": sum(used.values())},
    }
