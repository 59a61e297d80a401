"""The providers' formats, told by path and shape on any host. Add one with a file and a line."""

from collections.abc import Callable
from urllib.parse import urlsplit

from runreel.schemas.events import Step
from runreel.schemas.providers import anthropic, bedrock, gemini, openai_chat, openai_responses
from runreel.schemas.providers.calls import Dialect

_DIALECTS: tuple[Dialect, ...] = (openai_chat, openai_responses, anthropic, gemini, bedrock)


def dialect_of(step: Step, request: Callable[[], bytes]) -> Dialect | None:
    """None unless the step is a model call."""
    if step.format == "chat":
        return openai_chat
    if step.http is None or step.http.method != "POST":
        return None
    try:
        path = urlsplit(step.http.url).path
    except ValueError:
        return None
    return next((each for each in _DIALECTS if each.recognises(path, request)), None)
