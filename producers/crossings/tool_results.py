"""Notices tools that the model asked for and the agent ran with no step, so a replay runs them too.

A reply that asks for tools stays open until steps account for each of them. That is the usual case,
and takes one search of the reply for names: nothing is parsed. Only if a later prompt comes first
are the reply and that prompt read, to see whose results it holds.

Doubt means silence. A step of another name, or a model call that may be a sub-agent's, is put down
to the calls whose arguments or result it shares. If it shares none it could be any, and none is
named. Nor is a tool whose result is an error, since a framework's refusal looks the same.
"""

import json
import re
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from runreel.schemas import providers
from runreel.schemas.events import Step
from runreel.schemas.providers import messages
from runreel.schemas.providers.messages import Message
from runreel.schemas.providers.provider import Provider, pick
from runreel.schemas.readings import ANY_TOOL

_MOST_REPLIES = 16
_MOST_STEPS = 64  # that a reply waits through
_MOST_BYTES = 16 << 20
_MOST_NAMES = 1000
_LONGEST_NAME = 200
_MOST_UNFINISHED = 1000
_EXCERPT = 4096  # bytes of a tool step's arguments and result

_NOT_RUN = re.compile(
    "|".join(
        [
            r"^\W*(an )?(error|exception)\b",
            r"\b(unknown|invalid|no such|unsupported) (tool|function|argument|parameter|json)",
            r"\b(tool|function) (\S+ )?(is |was )?(not (found|available)|does not exist)",
            r"not a valid tool|validation (error|failed)",
            # The OpenAI Agents SDK: hand-offs and approvals.
            r'^\{"assistant": ?"[^"]*"\}$|^multiple handoffs|^tool execution was not approved',
            # Pydantic AI: retries, output tools and approvals.
            r"fix the errors and try again|^final result processed|^output (tool )?not used",
            r"^tool not executed|^the tool call was (denied|interrupted)",
            # LangChain: output tools and approvals.
            r"^returning structured response|^user rejected the tool call",
        ]
    ),
    re.IGNORECASE,
)


class _Call(NamedTuple):
    id: str | None
    name: str
    arguments: Any
    """Parsed, or None if they are not JSON."""


class _Result(NamedTuple):
    id: str | None
    name: str | None
    text: str
    failed: bool = False
    arguments: Any = None


class _Cover(NamedTuple):
    """A step that may stand for a call, although its name does not say so."""

    seq: int
    name: str
    request: bytes
    response: bytes


class _Prompt(NamedTuple):
    step: Step
    provider: Provider


@dataclass
class _Reply:
    step: Step
    provider: Provider
    names: set[bytes]
    """Found without parsing, so some may be no tool's."""
    missing: set[bytes]
    size: int
    waited: int = 0
    covered: set[bytes] = field(default_factory=set)
    covers: list[_Cover] = field(default_factory=list)
    prompts: list[_Prompt] = field(default_factory=list)
    calls: list[_Call] | None = None


class UnrecordedTools:
    """Finds one run's unrecorded tools from its steps alone. Not thread-safe."""

    def __init__(self) -> None:
        self._replies: list[_Reply] = []
        self._settled: set[bytes] = set()
        """Tools that have had a step of their own name, or have been named."""
        self._highest = 0
        self._unfinished: set[int] = set()
        self._early: deque[_Cover] = deque(maxlen=_MOST_STEPS)
        """Tools that finished while an earlier step, perhaps the reply's stream, was open."""

    def see(self, step: Step) -> list[str]:
        """The tools that this step shows to have run unrecorded, each once a run. Never raises.

        Give it every step as it finishes, those inside tools too: a `seq` that has not come is
        taken for a call under way, which may be the tool, and the answer waits for it.
        """
        try:
            self._count(step.seq)
            if step.parent_seq is None:
                if step.http is None:
                    self._tool(step)
                elif step.http.method == "POST" and (provider := _provider_at(step.http.url)):
                    self._model(step, provider)
            return self._judge() if self._replies else []
        except Exception:  # a body in a shape of its own
            self._replies.clear()
            return []

    def _count(self, seq: int) -> None:
        if seq <= self._highest:
            self._unfinished.discard(seq)
            return
        if seq > self._highest + 1:
            self._unfinished.update(range(max(self._highest + 1, seq - _MOST_UNFINISHED), seq))
            if len(self._unfinished) > _MOST_UNFINISHED:
                self._unfinished = set(sorted(self._unfinished)[-_MOST_UNFINISHED // 2 :])
        self._highest = seq

    def _settle(self, name: bytes) -> None:
        if len(self._settled) < _MOST_NAMES and len(name) <= _LONGEST_NAME:
            self._settled.add(name)

    def _tool(self, step: Step) -> None:
        name = step.name.encode()
        self._settle(name)
        if not (self._replies or self._unfinished):
            return
        if any(name in reply.names for reply in self._replies):
            for reply in self._replies:
                reply.missing.discard(name)
            return
        request, response = (step.request or b"")[:_EXCERPT], (step.response or b"")[:_EXCERPT]
        cover = _Cover(step.seq, step.name, request, response)
        if self._unfinished:
            self._early.append(cover)
        for reply in self._replies:
            _offer(reply, cover, step.request or b"")

    def _model(self, step: Step, provider: Provider) -> None:
        size = len(step.request or b"") + len(step.response or b"")
        for reply in self._replies:
            if step.seq > reply.step.seq and (step.started_us or 0) >= (reply.step.ended_us or 0):
                reply.prompts.append(_Prompt(step, provider))
                reply.size += size
                reply.waited += 1
        names = set(provider.tool_names.findall(step.response or b""))
        if (missing := names - self._settled) and max(len(names), len(self._settled)) < _MOST_NAMES:
            reply = _Reply(step, provider, names, missing, size)
            for cover in self._early:
                if cover.name.encode() not in names:
                    _offer(reply, cover, cover.request)
            self._replies.append(reply)

    def _judge(self) -> list[str]:
        found: list[str] = []
        kept: list[_Reply] = []
        size = 0
        for reply in self._replies:
            if not reply.missing or reply.waited > _MOST_STEPS:
                continue
            if reply.prompts and (names := self._unrecorded(reply)) is not None:
                found += names
            else:
                kept.append(reply)
                size += reply.size
        while size > _MOST_BYTES or len(kept) > _MOST_REPLIES:
            size -= kept.pop(0).size
        self._replies = kept
        return found

    def _unrecorded(self, reply: _Reply) -> list[str] | None:
        """None while the reply still waits for a prompt with its results."""
        while reply.prompts:
            later = reply.prompts[0]
            prompt = later.step
            if any(reply.step.seq < seq < prompt.seq for seq in self._unfinished):
                return None
            if reply.calls is None:
                reply.calls = _asked_for(reply)
            known = self._settled | reply.covered
            calls = [call for call in reply.calls if call.name.encode() not in known]
            if not calls:
                return []
            if results := _answers(calls, reply, later):
                covers = [cover for cover in reply.covers if cover.seq < prompt.seq]
                offered = _offered(reply)
                ran = [result for result in results if _was_run(result, offered)]
                names = [name for name in _uncovered(ran, covers) if name.encode() not in known]
                for name in names:
                    self._settle(name.encode())
                return names
            del reply.prompts[0]
            if _may_be_sub_agent(later, calls):
                bodies = prompt.request or b"", prompt.response or b""
                reply.covers.append(_Cover(prompt.seq, "", *bodies))
        return None


def _provider_at(url: str) -> Provider | None:
    """None unless the address is that of a model which can ask for tools."""
    provider = providers.provider_at(url)
    return None if provider is None or provider.embeds else provider


def _offer(reply: _Reply, cover: _Cover, request: bytes) -> None:
    """Count a tool step of another name towards the reply's calls."""
    if cover.seq < reply.step.seq:
        return
    method = cover.name.rpartition(".")[2].encode()
    if named := {name for name in reply.names if name == method or b'"%s"' % name in request}:
        reply.covered |= named
        reply.missing -= named
        return
    reply.covers.append(cover)
    reply.waited += 1
    if len({each.name for each in reply.covers if each.name}) >= len(reply.missing):
        reply.missing.clear()


def _may_be_sub_agent(later: _Prompt, calls: list[_Call]) -> bool:
    """False for the next turn of another conversation with the same tools."""
    prompt = later.step.request or b""
    same_tools = all(json.dumps(call.name).encode() in prompt for call in calls)
    return not (same_tools and _results(*later))


def _uncovered(results: list[_Result], covers: list[_Cover]) -> list[str]:
    names = dict.fromkeys(result.name for result in results)
    for cover in covers:
        owners = [r for r in results if _same_result(r, cover)] or [
            r for r in results if _same_arguments(r, cover)
        ]
        if not owners:
            return []
        for result in owners:
            names.pop(result.name, None)
    return [name for name in names if name]


def _same_result(result: _Result, cover: _Cover) -> bool:
    return _holds(cover.response, _leaves(_parsed(result.text) or result.text))


def _same_arguments(result: _Result, cover: _Cover) -> bool:
    return _holds(cover.request, _leaves(result.arguments))


def _holds(body: bytes, leaves: Iterator[object]) -> bool:
    """Whether there are values, and this JSON has them all."""
    spellings = [
        [json.dumps(leaf, ensure_ascii=escaped).strip('"') for escaped in (True, False)]
        for leaf in leaves
    ]
    text = body.decode(errors="replace")
    return bool(spellings) and all(one in text or other in text for one, other in spellings)


def _leaves(tree: Any) -> Iterator[object]:
    if isinstance(tree, dict | list):
        for each in tree.values() if isinstance(tree, dict) else tree:
            yield from _leaves(each)
    elif tree not in (None, ""):
        yield tree


def _was_run(result: _Result, offered: dict[str, list[str]]) -> bool:
    """False for what a framework or the agent's loop says in a tool's place."""
    if result.failed or (offered and offered.keys().isdisjoint((result.name, ANY_TOOL))):
        return False
    given = result.arguments if isinstance(result.arguments, dict) else {}
    if any(name not in given for name in offered.get(result.name or "", ())):
        return False
    return not (_NOT_RUN.search(result.text[:300]) or _NOT_RUN.search(result.text[-100:]))


def _offered(reply: _Reply) -> dict[str, list[str]]:
    """The tools that the reply's prompt declared, each with the arguments that it requires."""
    declared = messages.declared_tools(
        reply.provider.tools(json.loads(reply.step.request or b"{}"))
    )
    schemas = messages.schemas_by_name(declared)
    return {name: pick(schema, "required") or [] for name, schema in schemas.items()}


def _asked_for(reply: _Reply) -> list[_Call]:
    """The reply's calls, less those that the provider ran and answered in it."""
    read = reply.provider.read_reply(providers.bodies(reply.step, _parsed), reply.step.http)
    parts = list(_parts(read.messages))
    answered = {part.id for part in parts if isinstance(part, _Result) and part.id}
    return [part for part in parts if isinstance(part, _Call) and part.id not in answered]


def _answers(calls: list[_Call], asking: _Reply, later: _Prompt) -> list[_Result]:
    """The results of these calls that the later prompt has, and the asking one did not."""
    prompt = later.step.request or b""
    if not any(json.dumps(call.id or call.name).encode() in prompt for call in calls):
        return []
    results = _results(*later)
    for old in _results(asking.step, asking.provider) if results else ():
        if old in results:
            results.remove(old)
    return [
        result._replace(name=result.name or call.name, arguments=result.arguments or call.arguments)
        for call in calls
        for result in results
        if _is_answer(result, call)
    ]


def _is_answer(result: _Result, call: _Call) -> bool:
    """Ids alone are not enough: Gemini has none, and some servers number theirs from 0."""
    if call.arguments and result.arguments and call.arguments != result.arguments:
        return False
    if call.id and result.id:
        return call.id == result.id and result.name in (None, call.name)
    return call.name == result.name


def _results(step: Step, provider: Provider) -> list[_Result]:
    """A prompt's results, each with the name and arguments of its call if that is there too."""
    request = _parsed(step.request)
    if not isinstance(request, dict):
        return []
    results: list[_Result] = []
    waiting: list[_Call] = []
    for part in _parts(provider.prompt(request)):
        if isinstance(part, _Call):
            waiting.append(part)
            continue
        by_id = [call for call in waiting if part.id and call.id == part.id]
        by_order = [c for c in waiting if not (part.id and c.id) and part.name in (None, c.name)]
        for call in by_id[-1:] or by_order[:1]:
            waiting.remove(call)
            part = part._replace(name=call.name, arguments=call.arguments)
        results.append(part)
    return results


def _parts(sent: Iterable[Any]) -> Iterator[_Call | _Result]:
    """The calls and results in a provider's messages, in order."""
    for message in (each for raw in sent for each in messages.to_chat(raw, as_sent=True) or ()):
        if message["role"] == "tool":
            yield _result(message)
        for call in message.get("tool_calls", ()):
            function = call["function"]
            yield _Call(call["id"], function["name"], _parsed(function.get("arguments")))


def _result(message: Message) -> _Result:
    content = message["content"]
    failed = bool(message.get("is_error") or pick(content, "error"))
    # Where it must be an object, clients wrap a tool's own value under a key of their choice.
    if isinstance(content, dict) and len(content) == 1:
        [content] = content.values()
    text = messages.content_text(content)
    return _Result(message.get("tool_call_id"), message.get("name"), text, failed)


def _parsed(text: Any) -> Any:
    try:
        return json.loads(text) if isinstance(text, str | bytes) else text
    except ValueError:
        return None
