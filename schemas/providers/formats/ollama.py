"""Ollama's own API. Its messages and tools are nearly OpenAI's, and a stream is lines of JSON."""

import re
from typing import Any

from runreel.schemas.events import Http
from runreel.schemas.providers.provider import SELF_HOSTED, Json, Provider, Reply, first_error


class Ollama(Provider):
    """Reads `/api/chat`, and `/api/generate`, which completes one prompt."""

    name = "ollama"
    path = re.compile(r"/api/(chat|generate)$")
    request_marks = (b'"model"', b'"messages"|"prompt"')
    count_names = ("prompt_eval_count", "eval_count")

    def prompt(self, request: Any) -> list[Any]:
        """The one prompt of `/api/generate` is the user's message."""
        if "prompt" in request:
            request = request | {"messages": [{"role": "user", "content": request["prompt"]}]}
        return super().prompt(request)

    def is_reply(self, body: Json) -> bool:
        """Only the last line of a stream is `done`."""
        return body.get("done") is True and ("message" in body or "response" in body)

    def read_reply(self, bodies: list[Json], http: Http | None) -> Reply:
        """A stream sends each tool call whole, and the counts on its last line."""
        pieces = [
            body.get("message") or {"content": body.get("response")}
            for body in bodies
            if "done" in body
        ]
        message = {
            "role": "assistant",
            "content": "".join(piece.get("content") or "" for piece in pieces),
            "tool_calls": [call for piece in pieces for call in piece.get("tool_calls") or ()],
        }
        last = bodies[-1] if bodies else {}
        return Reply(
            messages=[message] if pieces else [],
            model=last.get("model"),
            finish_reason=last.get("done_reason"),
            counts={name: last[name] for name in self.count_names if name in last},
            error=first_error(bodies),
        )

    def usage_items(self, counts: Json) -> Json:
        """Its models share their names with ones that are sold."""
        return {"seller": SELF_HOSTED}
