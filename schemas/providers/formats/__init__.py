"""One reader for each format. To add a provider, write its file and give it a line below."""

from runreel.schemas.providers.formats import (
    anthropic,
    bedrock,
    bedrock_invoke,
    embeddings,
    frameworks,
    gemini,
    ollama,
    openai_chat,
    openai_responses,
)
from runreel.schemas.providers.provider import Provider

PROVIDERS: list[Provider] = [
    embeddings.Embeddings(),
    bedrock.Converse(),
    anthropic.Messages(),
    openai_chat.ChatCompletions(),
    openai_responses.Responses(),
    gemini.GenerateContent(),
    bedrock_invoke.InvokeModel(),
    ollama.Ollama(),
    frameworks.Frameworks(),
]
"""The first that recognises a path or a shape reads it."""
