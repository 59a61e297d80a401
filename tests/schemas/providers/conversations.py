"""One conversation with a tool, in each provider's format, and the client that sends it."""

import json
from collections.abc import Callable
from dataclasses import dataclass

from tests.matrix.clients import bedrock_client

SYSTEM, QUESTION, RESULT, ANSWER = "Be brief.", "Weather in Oslo?", "4 degrees", "It is cold."
CITY = {"city": "Oslo"}
SCHEMA = {"type": "object", "required": ["city"], "properties": {"city": {"type": "string"}}}
FUNCTION = {"name": "weather", "parameters": SCHEMA}


@dataclass
class Conversation:
    """Each reply reports 1,000 tokens in, 600 of them cached if the format can say, and 50 out."""

    model: str
    request: dict
    """Without its messages, which go under `key`."""
    key: str
    messages: list
    """Up to the tool's result. The last two are the call and that result."""
    replies: list
    send: Callable

    def requests(self):
        return [self.request | {self.key: said} for said in (self.messages[:-2], self.messages)]

    def transcript(self):
        asked, answered = self.replies
        said = [*self.messages[:-2], asked, self.messages[-1], answered]
        return self.request | {self.key: said}


def post(path):
    def send(url, body):
        import httpx

        return httpx.post(url + path, json=body).raise_for_status().json()

    return send


def openai_client(url):
    import openai

    return openai.OpenAI(base_url=url, api_key="key", max_retries=0)


def chat():
    function = {"name": "weather", "arguments": json.dumps(CITY)}
    call = {"role": "assistant", "tool_calls": [{"id": "c", "function": function}]}
    details = {"prompt_tokens_details": {"cached_tokens": 600}}
    usage = {"prompt_tokens": 1000, "completion_tokens": 50, **details}
    return Conversation(
        "gpt-4o",
        {"model": "gpt-4o", "tools": [{"type": "function", "function": FUNCTION}]},
        "messages",
        [
            {"role": "system", "content": SYSTEM},
            {"role": "user", "content": QUESTION},
            call,
            {"role": "tool", "tool_call_id": "c", "content": RESULT},
        ],
        [
            {"model": "gpt-4o", "choices": [{"message": m, "finish_reason": why}], "usage": usage}
            for m, why in ((call, "tool_calls"), ({"role": "assistant", "content": ANSWER}, "stop"))
        ],
        lambda url, body: openai_client(url).chat.completions.create(**body),
    )


def responses():
    call = {"type": "function_call", "call_id": "c", "name": "weather"}
    call["arguments"] = json.dumps(CITY)
    words = [{"type": "output_text", "text": ANSWER}]
    details = {"input_tokens_details": {"cached_tokens": 600}}
    head = {"object": "response", "model": "gpt-4o", "status": "completed"}
    head["usage"] = {"input_tokens": 1000, "output_tokens": 50, **details}
    return Conversation(
        "gpt-4o",
        {"model": "gpt-4o", "instructions": SYSTEM, "tools": [{"type": "function", **FUNCTION}]},
        "input",
        [
            {"role": "user", "content": [{"type": "input_text", "text": QUESTION}]},
            call,
            {"type": "function_call_output", "call_id": "c", "output": RESULT},
        ],
        [
            head | {"output": [{"type": "reasoning", "summary": []}, item]}
            for item in (call, {"type": "message", "role": "assistant", "content": words})
        ],
        lambda url, body: openai_client(url).responses.create(**body),
    )


def anthropic():
    def send(url, body):
        import anthropic

        return anthropic.Anthropic(base_url=url, api_key="key").messages.create(**body)

    model = "claude-haiku-4-5"
    call = [{"type": "tool_use", "id": "c", "name": "weather", "input": CITY}]
    result = {"type": "tool_result", "tool_use_id": "c", "content": RESULT}
    usage = {"input_tokens": 100, "output_tokens": 50, "cache_read_input_tokens": 600}
    usage |= {"cache_creation_input_tokens": 300, "service_tier": "standard"}
    usage["cache_creation"] = {"ephemeral_1h_input_tokens": 300, "ephemeral_5m_input_tokens": 0}
    head = {"type": "message", "role": "assistant", "model": model, "usage": usage}
    tools = [{"name": "weather", "input_schema": SCHEMA}]
    return Conversation(
        model,
        {"model": model, "max_tokens": 99, "system": SYSTEM, "tools": tools},
        "messages",
        [
            {"role": "user", "content": QUESTION},
            {"role": "assistant", "content": call},
            {"role": "user", "content": [result]},
        ],
        [
            head | {"content": call, "stop_reason": "tool_use"},
            head | {"content": [{"type": "text", "text": ANSWER}], "stop_reason": "end_turn"},
        ],
        send,
    )


def gemini():
    def send(url, body):
        from google import genai

        client = genai.Client(api_key="key", http_options={"base_url": url})
        config = {"system_instruction": SYSTEM, "tools": body["tools"]}
        return client.models.generate_content(model=model, contents=body["contents"], config=config)

    model = "gemini-2.5-flash"
    call = {"role": "model", "parts": [{"functionCall": {"name": "weather", "args": CITY}}]}
    result = {"functionResponse": {"name": "weather", "response": {"result": RESULT}}}
    usage = {"promptTokenCount": 1000, "cachedContentTokenCount": 600}
    usage |= {"candidatesTokenCount": 30, "thoughtsTokenCount": 20}
    head = {"modelVersion": model, "usageMetadata": usage}
    words = {"role": "model", "parts": [{"text": "It is "}, {"text": "cold."}]}
    return Conversation(
        model,
        {
            "systemInstruction": {"parts": [{"text": SYSTEM}]},
            "tools": [{"functionDeclarations": [FUNCTION]}],
        },
        "contents",
        [
            {"role": "user", "parts": [{"text": QUESTION}]},
            call,
            {"role": "user", "parts": [result]},
        ],
        [head | {"candidates": [{"content": c, "finishReason": "STOP"}]} for c in (call, words)],
        send,
    )


def bedrock():
    model = "us.amazon.nova-pro-v1:0"
    use = {"toolUse": {"toolUseId": "c", "name": "weather", "input": CITY}}
    call = {"role": "assistant", "content": [use]}
    result = {"toolResult": {"toolUseId": "c", "content": [{"text": RESULT}]}}
    usage = {"inputTokens": 400, "outputTokens": 50, "cacheReadInputTokens": 600}
    words = {"role": "assistant", "content": [{"text": ANSWER}]}
    tools = [{"toolSpec": {"name": "weather", "inputSchema": {"json": SCHEMA}}}]
    return Conversation(
        model,
        {"modelId": model, "system": [{"text": SYSTEM}], "toolConfig": {"tools": tools}},
        "messages",
        [
            {"role": "user", "content": [{"text": QUESTION}]},
            call,
            {"role": "user", "content": [result]},
        ],
        [
            {"output": {"message": message}, "stopReason": why, "usage": usage}
            for message, why in ((call, "tool_use"), (words, "end_turn"))
        ],
        lambda url, body: bedrock_client(url).converse(**body),
    )


def ollama():
    function = {"name": "weather", "arguments": CITY}
    call = {"role": "assistant", "content": "", "tool_calls": [{"function": function}]}
    head = {"model": "mistral-nemo", "done": True, "done_reason": "stop"}
    head |= {"prompt_eval_count": 1000, "eval_count": 50}
    return Conversation(
        "mistral-nemo",
        {"model": "mistral-nemo", "tools": [{"type": "function", "function": FUNCTION}]},
        "messages",
        [
            {"role": "system", "content": SYSTEM},
            {"role": "user", "content": QUESTION},
            call,
            {"role": "tool", "tool_name": "weather", "content": RESULT},
        ],
        [head | {"message": m} for m in (call, {"role": "assistant", "content": ANSWER})],
        post("/api/chat"),
    )


ALL = {each.__name__: each for each in (chat, responses, anthropic, gemini, bedrock, ollama)}
