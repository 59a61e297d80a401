"""Puts a judge's question to a model, through OpenAI's Chat Completions API."""

import json
import os
import re
from dataclasses import dataclass, replace
from typing import Any
from urllib.parse import urlsplit

import requests
from requests.adapters import HTTPAdapter
from urllib3.exceptions import MaxRetryError
from urllib3.util import Retry

from runreel.errors import RunreelError
from runreel.producers.context import unrecorded
from runreel.schemas.events import Http, Step, Usage
from runreel.schemas.providers.prices import cost_usd
from runreel.schemas.readings import Reading
from runreel.schemas.trajectory import Trajectory
from runreel.settings import Settings
from runreel.stream import derive
from runreel.warehouse.judging import prompts
from runreel.warehouse.judging.judges import Answer, Judge, Unanswered

_OPENAI = "https://api.openai.com/v1"
_CONNECT_SECONDS, _REPLY_SECONDS = 10, 300
# A request that got no answer may have been billed, so only refusals are sent again.
_RETRY = Retry(
    total=6,
    connect=1,
    read=False,
    allowed_methods=["POST"],
    status_forcelist=[429, 500, 502, 503, 529],
    backoff_factor=1,
    backoff_jitter=1,
    raise_on_status=False,
)
_OPTIONAL = ("temperature", "response_format", "max_tokens")
_PASSING = (400, 408, 422, 429)  # with the 500s, the statuses that another run may not meet
_PAST_THE_CONTEXT = re.compile(
    r"context[ _](length|size|window)|too (long|large)|token count|too many tokens", re.IGNORECASE
)
_SMALLEST_CONTEXT = 1_000  # tokens. A count below it is not that of a prompt cut to fit
_TEMPLATE_TOKENS = 100  # what a server adds around the messages
_QUOTED = 300


@dataclass(frozen=True)
class Question:
    """One run, ready to be sent."""

    run_id: str
    messages: list[dict[str, str]]
    most_usd: float | None
    """What the call can cost at most. None if the model has no price."""


class JudgeClient:
    """Asks one judge about runs. Thread-safe, and its calls are never recorded.

    Raises RunreelError if no model is named, or the address or the key is malformed.
    """

    def __init__(self, judge: Judge, settings: Settings) -> None:
        self.judge, self._prices = judge, settings.prices
        self.model = judge.model or settings.judge_model or ""
        if not self.model:
            raise RunreelError(
                "name the judge's model: --judge-model, or the setting `judge_model`"
            )
        self._key, base = settings.judge_api_key, judge.url or settings.judge_url
        with unrecorded():
            usual = os.environ.get("OPENAI_BASE_URL") or _OPENAI
            if (base or usual).rstrip("/") == usual.rstrip("/"):  # no other server gets that key
                self._key = self._key or os.environ.get("OPENAI_API_KEY")
        if self._key and not re.fullmatch(r"[ -~]+", self._key):
            raise RunreelError("the judge's API key holds a line break or a character beyond ASCII")
        self._url, self._host = _endpoint(base or usual)
        self._refused: frozenset[str] = frozenset()

    @property
    def has_price(self) -> bool:
        """Whether a cap in dollars can hold for this model."""
        return self._cost(Usage(input_tokens=1, output_tokens=1)) is not None

    @property
    def no_price(self) -> RunreelError:
        """The error for a model without one, which says how to go on."""
        return RunreelError(
            f"the judge {self.model} has no known price, so no cap in dollars can hold; give it "
            "one in the setting `prices` (0 for your own server), or give --max-calls"
        )

    def question(self, run: Trajectory) -> Question:
        """Write the prompt for a run. Raises Unanswered if the judge cannot be shown all of it."""
        messages = prompts.messages(self.judge, run)
        size = sum(len(each["content"].encode(errors="replace")) for each in messages)
        # No token is shorter than a byte.
        most = Usage(input_tokens=size + _TEMPLATE_TOKENS, output_tokens=self.judge.max_tokens)
        return Question(run.run_id, messages, self._cost(most))

    def ask(self, question: Question) -> Answer:
        """Make the call, and block until it ends. Rate limits and overload are waited out.

        Raises RunreelError for what every run would meet, such as a wrong key or address.
        """
        cost: float | None = 0.0
        try:
            with unrecorded():
                status, body = self._post(question)
            reading = self._read(status, body)
            if status != 200:
                raise self._refusal(status, reading, body)
            cost = self._cost(reading.usage, reading.model) if reading.usage else None
            self._check_whole(question, reading)
            if reading.answer is None:
                said = reading.error or _text(body)
                raise Unanswered("no reply", f"no chat completion came back: {said!r:.{_QUOTED}}")
            answer, reason = prompts.read_reply(reading.answer)
        except requests.RequestException as error:
            reason = f"the call to {self._host} ended in {type(error).__name__}"
            return Answer(question.run_id, None, reason, "no reply", None)
        except Unanswered as unanswered:
            return unanswered.about(question.run_id, cost)
        return Answer(question.run_id, answer, reason, None, cost)

    def _post(self, question: Question) -> tuple[int, bytes]:
        """Servers differ in the options that they take, so one refused by name is dropped."""
        with requests.Session() as session:
            for scheme in ("http://", "https://"):
                session.mount(scheme, HTTPAdapter(max_retries=_RETRY))
            while True:
                options = self._options()
                response = self._send(session, {"messages": question.messages, **options})
                said = _text(response.content) if response.status_code in (400, 422) else ""
                named = {name for name in _OPTIONAL if name in options and name in said}
                if not named or _PAST_THE_CONTEXT.search(said):
                    return response.status_code, response.content
                self._refused |= named

    def _options(self) -> dict[str, Any]:
        schema = {"name": "judgement", "strict": True, "schema": prompts.REPLY_SCHEMA}
        limit = "max_completion_tokens" if "max_tokens" in self._refused else "max_tokens"
        options = {
            "temperature": 0,
            "response_format": {"type": "json_schema", "json_schema": schema},
            limit: self.judge.max_tokens,
        }
        return {name: value for name, value in options.items() if name not in self._refused}

    def _send(self, session: requests.Session, body: dict[str, Any]) -> requests.Response:
        try:
            return session.post(
                self._url,
                json={"model": self.model, **body},
                auth=self._authorize if self._key else None,
                timeout=(_CONNECT_SECONDS, _REPLY_SECONDS),
                allow_redirects=False,
            )
        except requests.ConnectionError as error:
            if not (error.args and isinstance(error.args[0], MaxRetryError)):
                raise  # it was connected, so this call alone is lost
            raise RunreelError(
                f"cannot reach the judge at {self._host}: {error.args[0].reason}"
            ) from error

    def _authorize(self, request: requests.PreparedRequest) -> requests.PreparedRequest:
        request.headers["Authorization"] = f"Bearer {self._key}"
        return request

    def _read(self, status: int, body: bytes) -> Reading:
        request = json.dumps({"model": self.model, "messages": []}).encode()
        step = replace(self._step(status), request=request, response=body)
        return derive.trajectory("", [step]).steps[0].reading

    def _step(self, status: int | None = None) -> Step:
        http = Http(method="POST", url=self._url, status=status)
        return Step(source="", seq=1, kind="http", name="judge", format="http", http=http)

    def _cost(self, usage: Usage, answered_by: str | None = None) -> float | None:
        """By the name that was asked for, which the cap was held against, or else the reply's."""
        if usage.cost_usd is not None:
            return usage.cost_usd
        costs = (
            cost_usd(usage, model, self._step(), self._prices)
            for model in filter(None, (self.model, answered_by))
        )
        return next((cost for cost in costs if cost is not None), None)

    def _refusal(self, status: int, reading: Reading, body: bytes) -> Exception:
        said = reading.error if reading.error and ":" in reading.error else None
        said = said or f"HTTP {status} {_text(body)}".strip()
        said = (said.replace(self._key, "…") if self._key else said)[:_QUOTED]
        if status == 413 or (status != 429 and _PAST_THE_CONTEXT.search(_text(body))):
            return Unanswered("too long", f"the model cannot take it: {said}")
        if status in _PASSING or status >= 500:
            return Unanswered("no reply", said)
        hint = "the setting `judge_api_key`" if status in (401, 403) else "its address and model"
        return RunreelError(f"the judge at {self._host} answered {said}; check {hint}")

    def _check_whole(self, question: Question, reading: Reading) -> None:
        """Some servers cut a prompt to fit, and only their count of its tokens shows it."""
        read = reading.usage.input_tokens or 0 if reading.usage else 0
        words = sum(len(re.findall(r"\w+", each["content"])) for each in question.messages)
        if _SMALLEST_CONTEXT <= read < words:
            raise Unanswered(
                "too long", f"the server cut it, and read {read:,} tokens of {words:,} words"
            )
        if reading.finish_reason == "length":
            raise Unanswered(
                "malformed",
                f"the reply was cut off at its limit of {self.judge.max_tokens:,} tokens",
            )


def _endpoint(base: str) -> tuple[str, str]:
    """The address to post to, and its host, which alone is safe to show."""
    try:
        parts = urlsplit(base)
        is_valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        is_valid = False
    if not is_valid:
        raise RunreelError("the judge's address must be like https://host/v1")
    path = f"{parts.path.rstrip('/').removesuffix('/chat/completions')}/chat/completions"
    return parts._replace(path=path).geturl(), parts.netloc.rpartition("@")[2]


def _text(body: bytes) -> str:
    return body.decode(errors="replace")
