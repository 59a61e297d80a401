"""Requests for embeddings: OpenAI's, which many servers copy, Gemini's, Bedrock's and Ollama's."""

import re
from typing import Any

from runreel.schemas.events import Http
from runreel.schemas.providers.provider import (
    SELF_HOSTED,
    Json,
    Provider,
    Reply,
    as_json,
    first_error,
    pick,
)


class Embeddings(Provider):
    """They differ only in names: each takes texts, and bills their tokens as input."""

    name = "embeddings"
    path = re.compile(
        r"(/embeddings|/api/embed"
        r"|/models?/(?P<model>[^/]*embed[^/]*)(:embedContent|:batchEmbedContents|:predict|/invoke))$"
    )
    request_marks = (b'"(input|inputText|texts|prompt|content)"',)
    embeds = True

    def prompt(self, request: Any) -> list[Any]:
        """A message for each text."""
        given = pick(request, "input", "inputText", "texts", "prompt", "requests", "instances")
        given = [request] if given is None else given
        several = isinstance(given, list) and given and not isinstance(given[0], int)
        contents = [pick(each, "content") or each for each in (given if several else [given])]
        return [
            {"role": "user", "content": pick(each, "parts") or as_json(each)} for each in contents
        ]

    def read_reply(self, bodies: list[Json], http: Http | None) -> Reply:
        """The vectors are not read."""
        body = bodies[0] if bodies else {}
        counts = pick(body, "usage", "usageMetadata") or body
        names = ("prompt_tokens", "promptTokenCount", "inputTextTokenCount", "prompt_eval_count")
        given = pick(counts, *names, "total_tokens")
        metered = (http and http.header("x-amzn-bedrock-input-token-count")) or ""
        given = int(metered) if metered.isdecimal() else given
        return Reply(
            model=body.get("model"),
            counts=None if given is None else {"prompt_tokens": given, "completion_tokens": 0},
            items={"seller": SELF_HOSTED} if "prompt_eval_count" in body else {},
            error=first_error(bodies),
        )
